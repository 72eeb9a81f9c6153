#include <atomic>
#include <cmath>

#include "steppe/backend/cpu/kernels/pool/paths.h"
#include "steppe/backend/cpu/kernels/simd/vec_pow.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Lp pooling runs the average's paths on a few planes at a time, so that the powers before and
// after them never leave the cache. Planes whose powers leave float32's range are done again in
// float64. A window that leaves that range too is done by itself, in units of its own size.
namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

constexpr int64_t kBytesPerPart = 1 << 18;

// target[i] = formula(a[i], b[i])
template <class T, class Formula>
void transform(T* target, const T* a, const T* b, int64_t count, const Formula& shared) {
  parallel_for(ceil_div(count, kLanes<T>), grain_for(kLanes<T>), [&](int64_t begin, int64_t end) {
    const Formula formula = shared;  // so that no store can change it
    T* to = target + begin * kLanes<T>;
    const T* x = a + begin * kLanes<T>;
    const T* y = b + begin * kLanes<T>;
    int64_t left = std::min(end * kLanes<T>, count) - begin * kLanes<T>;
    for (; left >= kLanes<T>; left -= kLanes<T>, to += kLanes<T>, x += kLanes<T>, y += kLanes<T>) {
      formula(Vec<T>::load(x), Vec<T>::load(y)).store(to);
    }
    if (left == 0) return;
    formula(Vec<T>::load_first(x, left), Vec<T>::load_first(y, left)).store_first(to, left);
  });
}

template <class T>
HWY_NOINLINE Vec<T> general_power(Vec<T> x, T exponent) {
  return pow(x, Vec<T>(exponent));
}

// x to a positive power, by a few products or a square root where they will do.
template <class T>
class Power {
 public:
  explicit Power(double exponent)
      : exponent_(static_cast<T>(exponent)),
        halves_(exponent <= kMostByProducts && 2 * exponent == std::floor(2 * exponent)
                    ? static_cast<int>(2 * exponent)
                    : 0) {}

  HWY_INLINE Vec<T> operator()(Vec<T> x) const {
    if (halves_ == 0) return general_power(x, exponent_);
    Vec<T> product = halves_ % 2 == 0 ? x : sqrt(x);
    for (int left = halves_; left > 2; left -= 2) product = product * x;
    return product;
  }

 private:
  static constexpr double kMostByProducts = 16;

  T exponent_;
  int halves_;  // twice the exponent, or 0 if it takes the general way
};

// The powers of the Euclidean norm, which is the common one, with no tests in their loops.
template <int kHalves>
struct FixedPower {
  explicit FixedPower(double /*exponent*/) {}

  template <class T>
  HWY_INLINE Vec<T> operator()(Vec<T> x) const {
    if constexpr (kHalves == 1) return sqrt(x);
    return kHalves == 2 ? x : x * x;
  }
};

template <class T, bool kEuclidean, int kHalves>
using PowerOf = std::conditional_t<kEuclidean, FixedPower<kHalves>, Power<T>>;

// The memory of a part, if it is one span that the cache can hold.
std::span<const std::byte> bytes_if_cached(const Grid& part) {
  const int64_t bytes = (part.last_offset() + 1) * element_size(part.dtype);
  if (bytes > kBytesPerPart) return {};
  return {static_cast<const std::byte*>(part.data), static_cast<std::size_t>(bytes)};
}

// Calls body(part) for groups of whole planes.
void for_each_part(const Problem& problem, FunctionRef<void(const Problem&)> body) {
  const Grid& input = problem.input;
  const int64_t budget = kBytesPerPart / element_size(input.dtype);
  Extents extent = input.size;
  extent[kBatch] = 1;
  // Images that share cache lines are gathered together.
  constexpr int64_t kImagesInLine = 16;
  if (input.has_batch_last() || problem.saved_input.has_batch_last()) {
    extent[kBatch] = input.size[kBatch] < 2 * kImagesInLine ? input.size[kBatch] : kImagesInLine;
  }
  if (!input.has_channels_last()) extent[kChannel] = 1;
  const int64_t count = std::max<int64_t>(budget / volume(extent), 1);
  if (!input.has_channels_last()) extent[kChannel] = std::min(count, input.size[kChannel]);
  const int64_t repeats = std::max<int64_t>(budget / volume(extent), 1);
  extent[kBatch] = std::min(extent[kBatch] * repeats, input.size[kBatch]);
  const Tiling parts(input.size, extent);
  // Parts too large for a cache take turns, and share the threads among their own rows.
  const int64_t grain = volume(extent) > 4 * budget ? parts.count() : grain_for(volume(extent));
  parallel_for(parts.count(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Region inputs = parts[index];
      Region outputs = inputs;
      for (int a = kDepth; a <= kWidth; ++a) outputs.size[a] = problem.output.size[a];
      Problem part = problem;
      part.input = input.part(inputs);
      part.output = problem.output.part(outputs);
      if (problem.saved_input.data) {
        part.saved_input = problem.saved_input.part(inputs);
        part.saved_output = problem.saved_output.part(outputs);
        part.upcoming = bytes_if_cached(part.saved_input);
      } else if (index + 1 < end) {
        part.upcoming = bytes_if_cached(input.part(parts[index + 1]));
      }
      body(part);
    }
  });
}

// An operand's elements as a dense array: its own memory if it can be, and else a buffer.
template <class T>
class DenseView {
 public:
  DenseView(const Grid& operand, bool channels_last)
      : operand_(operand),
        borrowed_(operand.dtype == dtype_of<T> && operand.is_dense(channels_last)),
        buffer_(borrowed_ ? 0 : volume(operand.size)),
        grid_(Grid::dense(borrowed_ ? operand.data : buffer_.data(), dtype_of<T>, operand.size,
                          channels_last)) {}

  const Grid& grid() const { return grid_; }
  T* data() const { return static_cast<T*>(grid_.data); }
  const T* read() const {
    if (!borrowed_) copy_grid(grid_, operand_);
    return data();
  }
  void write() const {
    if (!borrowed_) copy_grid(operand_, grid_);
  }

 private:
  Grid operand_;
  bool borrowed_;
  Scratch<T, 64> buffer_;
  Grid grid_;
};

// Sums of powers keep their digits between this and its inverse.
template <class T>
constexpr T kLargestTerm = static_cast<T>(sizeof(T) == 4 ? 0x1p96 : 0x1p960);
// The same for the powers that divide a gradient, which needs some of the range too.
template <class T>
constexpr T kLargestDivisor = static_cast<T>(sizeof(T) == 4 ? 0x1p64 : 0x1p512);

// Whether `wanted` holds of any value.
template <class T, class Wanted>
bool any_of(const T* values, int64_t count, Wanted wanted) {
  Mask<T> found = wanted(Vec<T>(values[0]));
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) found = found | wanted(Vec<T>::load(values + i));
  for (; i < count; ++i) found = found | wanted(Vec<T>(values[i]));
  return any(found);
}

// Calls body(i) for each i where `wanted` holds of values[i].
template <class T, class Wanted, class Body>
void for_each_where(const T* values, int64_t count, const Wanted& wanted, const Body& body) {
  for (int64_t first = 0; first < count; first += kLanes<T>) {
    const int64_t length = std::min<int64_t>(count - first, kLanes<T>);
    const Mask<T> chosen = wanted(Vec<T>::load_first(values + first, length));
    if (!any(chosen)) continue;
    T flags[kLanes<T>];
    select(chosen, 1, 0).store(flags);
    for (int64_t lane = 0; lane < length; ++lane) {
      if (flags[lane] != 0) body(first + lane);
    }
  }
}

// The window of one element of a part's dense output.
class WindowTaps {
 public:
  WindowTaps(const Problem& part, int64_t output) : strides_(part.input.stride) {
    for (int a = 0; a < kAxes; ++a) {
      const int64_t index = output / part.output.stride[a] % part.output.size[a];
      ranges_[a] = a < kDepth ? Range{index, 1} : part.axis(a).window(index);
      if (a >= kDepth) divisor_ *= static_cast<double>(part.axis(a).divisor(index));
    }
  }

  double divisor() const { return divisor_; }

  // Calls body(offset) for each of its inputs.
  template <class Body>
  void for_each(const Body& body) const {
    const int64_t plane =
        ranges_[kBatch].first * strides_[kBatch] + ranges_[kChannel].first * strides_[kChannel];
    for (int64_t z = ranges_[kDepth].first; z < ranges_[kDepth].end(); ++z) {
      for (int64_t y = ranges_[kHeight].first; y < ranges_[kHeight].end(); ++y) {
        const int64_t row = plane + z * strides_[kDepth] + y * strides_[kHeight];
        for (int64_t x = ranges_[kWidth].first; x < ranges_[kWidth].end(); ++x) {
          body(row + x * strides_[kWidth]);
        }
      }
    }
  }

 private:
  Extents strides_;
  Range ranges_[kAxes];
  double divisor_ = 1;
};

double scalar_power(double x, double p) {
  if (p == 1) return x;
  if (p == 0.5) return std::sqrt(x);
  return p == 2 ? x * x : std::pow(x, p);
}

template <class T>
void rescale_result(const WindowTaps& window, const PoolParams& params, const T* x, T& y) {
  double peak = 0, sum = 0;
  window.for_each([&](int64_t i) { peak = std::max<double>(peak, std::abs(x[i])); });
  if (peak == 0 || std::isinf(peak)) return;
  window.for_each([&](int64_t i) {
    sum += scalar_power((params.absolute ? std::abs(x[i]) : x[i]) / peak, params.power);
  });
  y = static_cast<T>(peak * scalar_power(sum * params.scale / window.divisor(), 1 / params.power));
}

template <class T>
void add_rescaled_gradient(const WindowTaps& window, const PoolParams& params, const T* x, double y,
                           double grad, T* result) {
  const double share = grad * params.scale / window.divisor();
  window.for_each([&](int64_t i) {
    const bool flips = params.absolute && x[i] < 0;
    const double slope = scalar_power((flips ? -x[i] : x[i]) / y, params.power - 1);
    result[i] += static_cast<T>(share * (flips ? -slope : slope));
  });
}

template <class T, bool kEuclidean>
void forward(const Problem& given, const PoolParams& params, bool channels_last) {
  Problem part = given;
  const T scale = static_cast<T>(params.scale);
  const T dropped = params.absolute ? T{-0.0} : T{0};
  const int64_t inputs = volume(part.input.size), outputs = volume(part.output.size);
  const DenseView<T> input(part.input, channels_last);
  const DenseView<T> output(part.output, channels_last);
  const Scratch<T> terms(inputs);
  const T* x = input.read();
  T* y = output.data();
  const PowerOf<T, kEuclidean, 4> power(params.power);
  clear_subnormal_flags();
  transform(terms.data(), x, x, inputs, [dropped, power](Vec<T> value, Vec<T> /*same*/) {
    return power(value ^ (value & dropped));
  });
  part.input = Grid::dense(terms.data(), dtype_of<T>, part.input.size, channels_last);
  part.output = output.grid();
  run_forward(part);

  // A window of zeros is common and looks the same as one that underflowed, so the inputs decide.
  // A square that underflows raises a flag, which spares most Euclidean norms that search.
  const bool may_have_underflowed = !kEuclidean || met_subnormals();
  const auto least = static_cast<T>(std::pow(kLargestTerm<T>, -1 / params.power));
  const auto is_suspect = [floor = may_have_underflowed ? least : -1](Vec<T> root) {
    return (root <= floor) | !isfinite(root);
  };
  const auto is_extreme = [least, most = 1 / least](Vec<T> value) {
    return ((abs(value) <= least) & (value != 0)) | (abs(value) >= most);
  };
  const PowerOf<T, kEuclidean, 1> root_of(1 / params.power);
  std::atomic<bool> has_suspects = false;
  transform(y, y, y, outputs, [=, &has_suspects](Vec<T> mean, Vec<T> /*same*/) {
    const Vec<T> root = root_of(mean * scale);
    if (any(is_suspect(root))) has_suspects.store(true, std::memory_order_relaxed);
    return root;
  });
  if (has_suspects && any_of(x, inputs, is_extreme)) {
    if (std::is_same_v<T, float>) return forward<double, kEuclidean>(given, params, channels_last);
    for_each_where(y, outputs, is_suspect,
                   [&](int64_t i) { rescale_result(WindowTaps(part, i), params, x, y[i]); });
  }
  output.write();
}

template <class T, bool kEuclidean>
void backward(Problem part, const PoolParams& params, bool channels_last) {
  const T scale = static_cast<T>(params.scale);
  const T dropped = params.absolute ? T{-0.0} : T{0};
  const PowerOf<T, kEuclidean, 2> power(params.power - 1);
  const int64_t outputs = volume(part.output.size);
  const DenseView<T> output_grad(part.output, channels_last);
  const DenseView<T> output(part.saved_output, channels_last);
  const T* grad = output_grad.read();
  const T* y = output.read();
  const Scratch<T> shares(outputs);
  const auto is_extreme = [](Vec<T> root, Vec<T> divisor) {
    return ((divisor < 1 / kLargestDivisor<T>)&(root != 0)) | (divisor > kLargestDivisor<T>);
  };
  std::atomic<bool> has_extremes = false;
  transform(shares.data(), grad, y, outputs, [=, &has_extremes](Vec<T> given, Vec<T> root) {
    const Vec<T> divisor = power(root), share = given * scale / divisor;
    const Mask<T> left_out = is_extreme(root, divisor);
    if (!any(left_out)) [[likely]]
      return select(root == 0, 0, share);
    has_extremes.store(true, std::memory_order_relaxed);
    return select((root == 0) | left_out, 0, share);
  });
  if (has_extremes && std::is_same_v<T, float>) {
    return backward<double, kEuclidean>(part, params, channels_last);
  }
  const DenseView<T> result(part.input, channels_last);
  part.input = result.grid();
  part.output = Grid::dense(shares.data(), dtype_of<T>, part.output.size, channels_last);
  run_average_backward(part);
  const DenseView<T> input(part.saved_input, channels_last);
  const T* x = input.read();
  transform(result.data(), result.data(), x, volume(part.input.size),
            [dropped, power](Vec<T> share, Vec<T> value) {
              const Vec<T> sign = value & dropped, slope = power(value ^ sign) ^ sign;
              return kEuclidean ? share * slope : math::weighted(share, slope);
            });
  if (has_extremes) {
    for_each_where(
        y, outputs, [=](Vec<T> root) { return is_extreme(root, power(root)); },
        [&](int64_t i) {
          add_rescaled_gradient(WindowTaps(part, i), params, x, y[i], grad[i], result.data());
        });
  }
  result.write();
}

}  // namespace

void lp_forward(const Problem& problem, const PoolParams& params) {
  const auto of_doubles = params.power == 2 ? forward<double, true> : forward<double, false>;
  const auto of_floats = params.power == 2 ? forward<float, true> : forward<float, false>;
  const auto run = problem.input.dtype == DType::Float64 ? of_doubles : of_floats;
  const bool channels_last = problem.input.has_channels_last();
  for_each_part(problem, [&](const Problem& part) { run(part, params, channels_last); });
}

void lp_backward(const Problem& problem, const PoolParams& params) {
  const auto of_doubles = params.power == 2 ? backward<double, true> : backward<double, false>;
  const auto of_floats = params.power == 2 ? backward<float, true> : backward<float, false>;
  const auto run = problem.input.dtype == DType::Float64 ? of_doubles : of_floats;
  const bool channels_last = problem.input.has_channels_last();
  for_each_part(problem, [&](const Problem& part) { run(part, params, channels_last); });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling
