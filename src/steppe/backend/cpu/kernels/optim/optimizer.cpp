// The parameters of a call are one range of elements, which threads share whatever their sizes.

#include <algorithm>
#include <cmath>
#include <optional>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/kernels/optim/optimizer_loop.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/backend/math/optimizer_steps.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// An element costs about as much as this many of a memory-bound pass.
constexpr int64_t kCost = 2;
// Threads share whole pairs, since the lanes of one take the same path.
constexpr int64_t kUnit = Pair<float>::kSize;

// The operands of one parameter: its grad, itself, then its state.
struct Arrays {
  const Operand* operands[kMaxArrays];
  int count;

  const Operand& parameter() const { return *operands[1]; }
};

// A flush changes a value by less than the least normal number. This says how far that carries.
struct Sensitivity {
  double lr;
  bool weight_decay;
  double momentum;            // the old value's share in the running direction
  double eps = 0;             // what the divisor has besides the root of the squares
  double retention = 1;       // the old value's share in the running squares
  unsigned squares = 0;       // a bit for each array of squares
  unsigned never_hidden = 0;  // a bit for each array whose flush no eps can hide
};

// How many steps' worth of an error a running value gathers, if it keeps this share of itself.
double memory_of(double share) { return 1 / std::max(1 - std::abs(share), 1e-7); }

template <class T>
Floors<T> floors_for(const Sensitivity& rule) {
  constexpr double kLeast = std::numeric_limits<T>::min();
  constexpr double kRounding = std::numeric_limits<T>::epsilon();
  constexpr double kFloor = kLeast / kRounding;
  // A plain sum of squares gathers too, but the root of its error grows slowly.
  const double memory = rule.retention == 1 ? 1 : memory_of(rule.retention);
  const bool eps_hides = rule.eps * kRounding >= std::sqrt(kLeast * memory);
  const unsigned watched = rule.never_hidden | (eps_hides ? 0 : rule.squares);
  const double least_divisor = !rule.squares ? 1 : std::max(rule.eps, std::sqrt(kFloor));
  const double gain = rule.lr * memory_of(rule.momentum) / least_divisor;

  Floors<T> floors{.watch_state = watched != 0, .weight_decay = rule.weight_decay};
  floors.of[1] = static_cast<T>(kFloor * std::max(gain, 1.0));
  for (int k = 2; k < kMaxArrays; ++k) {
    if (watched >> k & 1) floors.of[k] = static_cast<T>(kFloor);
  }
  floors.highest = std::ranges::max(floors.of);
  return floors;
}

// Whether flushing would turn a setting, such as an eps of 1e-40, into 0.
bool has_tiny_setting(const Operand& settings) {
  constexpr auto kLimit = std::bit_cast<std::uint64_t>(4.0 * std::numeric_limits<float>::min());
  return std::any_of(settings.as<double>(), settings.as<double>() + settings.numel, [](double x) {
    const auto magnitude = std::bit_cast<std::uint64_t>(std::abs(x));
    return magnitude != 0 && magnitude < kLimit;
  });
}

// Of the outputs for a parameter, the first kArrays are shaped as it is,
// and the last kOptional of those may be absent.
class Sgd {
 public:
  using Call = CallOf<kernel::SgdStep>;
  static constexpr int kArrays = 2, kOptional = 1;

  explicit Sgd(const Call& call) : call_(call) {}

  Sensitivity sensitivity() const {
    const auto& settings = settings_of(call_);
    return {.lr = settings.lr,
            .weight_decay = settings.weight_decay != 0,
            .momentum = 0,
            .never_hidden = settings.momentum != 0 ? 1U << 2 : 0};
  }

  template <class T>
  auto formula(std::size_t /*parameter*/) const {
    const math::SgdStep<T> step(call_.params, settings_of(call_));
    return [step](auto* v, int arrays) { step.apply(v[1], v[0], v[2], arrays > kArrays); };
  }

 private:
  const Call& call_;
};

class Adam {
 public:
  using Call = CallOf<kernel::AdamStep>;
  static constexpr int kArrays = 4, kOptional = 1;

  explicit Adam(const Call& call) : call_(call) {}

  Sensitivity sensitivity() const {
    const auto& settings = settings_of(call_);
    return {.lr = settings.lr,
            .weight_decay = settings.weight_decay != 0 && !call_.params.decoupled_weight_decay,
            .momentum = settings.beta1,
            .eps = settings.eps,
            .retention = settings.beta2,
            .squares = 1U << 3};
  }

  template <class T>
  auto formula(std::size_t parameter) {
    // The bias corrections take as long as a small parameter, and most share their count.
    auto& [progress, step] = std::get<Latest<T>>(latest_);
    if (progress != math::progress_of(call_, parameter)) {
      progress = math::progress_of(call_, parameter);
      step = {call_.params, settings_of(call_), *progress};
    }
    return [step = step](auto* v, int arrays) {
      step.apply(v[1], v[0], v[2], v[3], v[4], arrays > kArrays);
    };
  }

 private:
  template <class T>
  using Latest = std::pair<std::optional<math::AdamProgress>, math::AdamStep<T>>;

  const Call& call_;
  std::pair<Latest<float>, Latest<double>> latest_;
};

class Adaptive {
 public:
  using Call = CallOf<kernel::AdaptiveStep>;
  static constexpr int kArrays = Adam::kArrays, kOptional = 2;

  explicit Adaptive(const Call& call) : call_(call) {}

  Sensitivity sensitivity() const {
    const auto& params = call_.params;
    const auto& settings = settings_of(call_);
    return {.lr = settings.lr,
            .weight_decay = settings.weight_decay != 0,
            .momentum = settings.momentum,
            .eps = settings.eps,
            .retention = params.rule == AdaptiveRule::Adagrad ? 1 : settings.smoothing,
            .squares = params.rule == AdaptiveRule::Adadelta ? 3U << 2 : 1U << 2,
            // Flushed squares would leave a negative variance.
            .never_hidden = params.centered ? 1U << 2 : 0};
  }

  template <class T>
  auto formula(std::size_t parameter) const {
    const math::AdaptiveStep<T> step(call_.params, settings_of(call_),
                                     step_count(call_, parameter));
    return [step](auto* v, int /*arrays*/) { step.apply(v[1], v[0], v[2], v[3], v[4]); };
  }

 private:
  const Call& call_;
};

template <class T>
using Update = FunctionRef<void(T* const*, int64_t)>;

// The grad and the parameter are converted. The state is float32 already.
void update_halves(const Arrays& arrays, int64_t begin, int64_t end, Update<float> update) {
  constexpr int64_t kBlock = 1024;
  const DType dtype = arrays.parameter().dtype;
  alignas(64) float blocks[2][kBlock];
  float* data[kMaxArrays] = {blocks[0], blocks[1]};
  for (int64_t i = begin; i < end; i += kBlock) {
    const int64_t length = std::min(kBlock, end - i);
    const auto stored = [&](int k) { return arrays.operands[k]->as<std::uint16_t>() + i; };
    for (int k = 0; k < 2; ++k) convert(data[k], DType::Float32, 1, stored(k), dtype, 1, length);
    for (int k = 2; k < arrays.count; ++k) data[k] = arrays.operands[k]->as<float>() + i;
    update(data, length);
    convert(stored(1), dtype, 1, data[1], DType::Float32, 1, length);
  }
}

// One thread's part of a call.
template <class Rule>
class Worker {
 public:
  Worker(const typename Rule::Call& call, bool hides_flushes)
      : rule_(call), hides_flushes_(hides_flushes) {}

  // Units `first` to `last`, in memory order, of arrays that share one dense layout.
  void update(std::size_t parameter, const Arrays& arrays, int64_t first, int64_t last) {
    const int64_t end = std::min(last * kUnit, arrays.parameter().numel);
    if (arrays.parameter().dtype == DType::Float64) {
      update_as<double>(parameter, arrays, first * kUnit, end);
    } else {
      update_as<float>(parameter, arrays, first * kUnit, end);
    }
  }

 private:
  template <class T>
  void update_as(std::size_t parameter, const Arrays& arrays, int64_t begin, int64_t end) {
    auto& floors = std::get<std::optional<Floors<T>>>(floors_);
    if (!floors) floors = hides_flushes_ ? floors_for<T>(rule_.sensitivity()) : Floors<T>{};
    const Floors<T>& limits = *floors;
    const auto formula = rule_.template formula<T>(parameter);
    const auto make_wide = [&] { return rule_.template formula<double>(parameter); };
    const auto update = [&](T* const* data, int64_t length) {
      const auto run = [&]<int kCount>(std::integral_constant<int, kCount>) {
        update_vectors<kCount>(data, length, limits, formula, make_wide);
      };
      if (arrays.count > Rule::kArrays) {
        return run(std::integral_constant<int, Rule::kArrays + 1>());
      }
      if constexpr (Rule::kOptional == 2) {
        if (arrays.count < Rule::kArrays) {
          return run(std::integral_constant<int, Rule::kArrays - 1>());
        }
      }
      run(std::integral_constant<int, Rule::kArrays>());
    };
    if constexpr (std::is_same_v<T, float>) {
      if (is_half(arrays.parameter().dtype)) return update_halves(arrays, begin, end, update);
    }
    T* data[kMaxArrays];
    for (int k = 0; k < arrays.count; ++k) data[k] = arrays.operands[k]->as<T>() + begin;
    update(data, end - begin);
  }

  Rule rule_;
  bool hides_flushes_;
  std::pair<std::optional<Floors<float>>, std::optional<Floors<double>>> floors_;
};

bool has_strides(const Operand& operand, const int64_t* strides) {
  for (int d = 0; d < operand.ndim; ++d) {
    if (operand.strides[d] != strides[d] && operand.sizes[d] != 1) return false;
  }
  return true;
}

bool is_dense(const Operand& operand) {
  return is_row_major(operand) || detail::is_dense(operand.size_list(), operand.stride_list());
}

bool share_dense_layout(const Arrays& arrays) {
  for (int k = 0; k < arrays.count; ++k) {
    if (!has_strides(*arrays.operands[k], arrays.parameter().strides)) return false;
  }
  return is_dense(arrays.parameter());
}

// Runs `body` on the arrays, with copies in place of those that are laid out unlike the rest.
void with_one_layout(Arrays arrays, FunctionRef<void(const Arrays&)> body) {
  const Operand& parameter = arrays.parameter();
  const Dims strides = is_dense(parameter) ? Dims(parameter.stride_list())
                                           : contiguous_strides(parameter.size_list());
  std::optional<DenseCopy> copies[kMaxArrays];
  for (int k = 0; k < arrays.count; ++k) {
    const Operand& operand = *arrays.operands[k];
    if (has_strides(operand, strides.data())) continue;
    arrays.operands[k] = &copies[k].emplace(operand, operand.dtype, strides).read();
  }
  body(arrays);
  for (int k = 1; k < arrays.count; ++k) {
    if (copies[k]) copies[k]->write_back();
  }
}

template <class Rule>
Arrays arrays_of(const typename Rule::Call& call, std::size_t parameter) {
  Arrays arrays{{&call.in.grads[parameter]}, 1};
  for (const Operand& output : updated_with(call, parameter).first(Rule::kArrays)) {
    if (output.present()) arrays.operands[arrays.count++] = &output;
  }
  return arrays;
}

template <class Rule>
void update_all(const typename Rule::Call& call) {
  // Flushes must not show, unless the user asked for them.
  const bool hides_flushes = flushes_subnormals() && !elementwise_flushes();
  std::optional<FlushScope> unflushed;
  if (hides_flushes && has_tiny_setting(call.in.settings)) unflushed.emplace(false);
  constexpr int64_t kGrain = grain_for(kCost * kUnit);
  // Parameter i has the units from starts[i] to starts[i + 1]: none if it is updated apart.
  const std::size_t parameters = call.in.grads.size();
  const Scratch<int64_t> starts(static_cast<int64_t>(parameters) + 1);
  int64_t total = 0;
  for (std::size_t i = 0; i < parameters; ++i) {
    const Arrays arrays = arrays_of<Rule>(call, i);
    const int64_t units = ceil_div(arrays.parameter().numel, kUnit);
    starts.data()[i] = total;
    if (units == 0 || share_dense_layout(arrays)) {
      total += units;
      continue;
    }
    with_one_layout(arrays, [&](const Arrays& dense) {
      parallel_for(units, kGrain, [&](int64_t begin, int64_t end) {
        Worker<Rule>(call, hides_flushes).update(i, dense, begin, end);
      });
    });
  }
  starts.data()[parameters] = total;

  parallel_for(total, kGrain, [&](int64_t begin, int64_t end) {
    Worker<Rule> worker(call, hides_flushes);
    for (std::size_t i = 0; i < parameters; ++i) {
      const int64_t start = starts.data()[i], first = std::max(begin, start),
                    last = std::min(end, starts.data()[i + 1]);
      if (first < last) worker.update(i, arrays_of<Rule>(call, i), first - start, last - start);
    }
  });
}

}  // namespace

void sgd_step(const CallOf<kernel::SgdStep>& call) { update_all<Sgd>(call); }

void adam_step(const CallOf<kernel::AdamStep>& call) {
  math::advance(call);
  update_all<Adam>(call);
}

void adaptive_step(const CallOf<kernel::AdaptiveStep>& call) {
  count_step(call);
  update_all<Adaptive>(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
