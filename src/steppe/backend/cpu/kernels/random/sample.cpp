#include "steppe/backend/calls/sample.h"

#include <algorithm>
#include <cstring>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/random/samplers.h"
#include "steppe/backend/cpu/kernels/simd/vec_exp.h"
#include "steppe/backend/cpu/kernels/simd/vec_log.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace sampling {
namespace {

constexpr int64_t kChunk = kUniformChunk;

// One chunk of a parameter at a time, in whole vectors of T.
template <class T>
class Parameter {
 public:
  Parameter(const Operand& operand, int64_t total) : operand_(operand) {
    if (!operand.present() || operand.numel != 1) return;
    convert(values_, dtype_of<T>, 1, operand.data, operand.dtype, 0,
            std::min(kChunk, round_up(total, kLanes<T>)));
  }

  void stage(int64_t first, int64_t count) {
    if (!operand_.present() || operand_.numel == 1) return;
    Vec<T>(0).store(values_ + (count - 1) / kLanes<T> * kLanes<T>);
    const std::byte* source = operand_.as<std::byte>() + first * element_size(operand_.dtype);
    convert(values_, dtype_of<T>, source, operand_.dtype, count);
  }

  HWY_INLINE Vec<T> at(int64_t i) const { return Vec<T>::load(values_ + i); }

  // Throws unless the vector lies in [0, highest].
  HWY_INLINE Vec<T> checked_at(int64_t i, T highest, const char* expected) const {
    const Vec<T> value = at(i);
    if (!all((value >= 0) & (value <= highest))) [[unlikely]]
      refuse(i, highest, expected);
    return value;
  }

 private:
  [[noreturn, gnu::noinline]] void refuse(int64_t i, T highest, const char* expected) const {
    while (values_[i] >= 0 && values_[i] <= highest) ++i;
    fail(expected, ", but got ", values_[i]);
  }

  const Operand& operand_;
  alignas(64) T values_[kChunk];
};

// Calls fill(first, count, a, b, out) for each chunk of the result, with the parameters staged.
template <class T, class Fill>
void for_each_chunk(const CallOf<kernel::Sample>& call, int64_t cost, const Fill& fill) {
  const Operand& result = call.out.result;
  const auto fill_range = [&](int64_t begin, int64_t end) {
    Parameter<T> a(call.in.first, result.numel), b(call.in.second, result.numel);
    alignas(64) T staged[kChunk];
    for (int64_t first = begin * kChunk; first < end * kChunk; first += kChunk) {
      const int64_t count = std::min(kChunk, result.numel - first);
      a.stage(first, count);
      b.stage(first, count);
      void* target = result.as<std::byte>() + first * element_size(result.dtype);
      const bool direct = result.dtype == dtype_of<T> && count == kChunk;
      fill(first, count, a, b, direct ? static_cast<T*>(target) : staged);
      if (!direct) convert(target, result.dtype, staged, dtype_of<T>, count);
    }
  };
  parallel_for(ceil_div(result.numel, kChunk), grain_for(kChunk * cost), fill_range);
}

template <class T>
void draw_bernoulli(const CallOf<kernel::Sample>& call, T value) {
  const RandomStream stream(call.in.state);
  const auto fill = [&](int64_t first, int64_t count, const auto& chance, const auto&, T* out) {
    fill_uniform(stream, first, count, out);
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const Vec<T> p = chance.checked_at(i, 1, "bernoulli: expected probabilities from 0 to 1");
      select(Vec<T>::load(out + i) < p, value, 0).store(out + i);
    }
  };
  for_each_chunk<T>(call, sizeof(T), fill);
}

using RealParameter = Parameter<double>;

Reals draw_vector(const SampleParams& params, const Attempts& attempts, const RealParameter& a,
                  const RealParameter& b, int64_t i) {
  switch (params.sampler) {
    case Sampler::Poisson:
      return draw_poisson(attempts,
                          a.checked_at(i, kInfinity<double>, "poisson: expected rates >= 0"));
    case Sampler::Binomial: {
      const Reals count = a.checked_at(i, std::numeric_limits<double>::max(),
                                       "binomial: expected finite counts >= 0");
      return draw_binomial(attempts, count,
                           b.checked_at(i, 1, "binomial: expected probabilities from 0 to 1"));
    }
    case Sampler::Gamma: return max_or_nan(draw_gamma(attempts, a.at(i), false), params.value);
    default: return draw_gamma(attempts, a.at(i), true);
  }
}

void draw_elements(const CallOf<kernel::Sample>& call, const SampleParams& params) {
  const RandomStream stream(call.in.state);
  const auto fill = [&](int64_t first, int64_t count, const auto& a, const auto& b, double* out) {
    for (int64_t i = 0; i < count; i += kStep) {
      draw_vector(params, {stream, first + i}, a, b, i).store(out + i);
    }
  };
  for_each_chunk<double>(call, 64, fill);
}

void gamma_slopes(const CallOf<kernel::Sample>& call, bool of_logarithm) {
  const auto fill = [&](int64_t, int64_t count, const auto& a, const auto& draws, double* out) {
    for (int64_t i = 0; i < count; i += kStep) {
      const Reals x = draws.at(i);
      const Reals slope = of_logarithm ? log_gamma_slope(a.at(i), exp(x), x)
                                       : select(x == 0, 0, x * log_gamma_slope(a.at(i), x, log(x)));
      slope.store(out + i);
    }
  };
  for_each_chunk<double>(call, 64, fill);
}

}  // namespace
}  // namespace sampling

void sample(const CallOf<kernel::Sample>& call) {
  using namespace sampling;
  const auto& params = call.params;
  switch (params.sampler) {
    case Sampler::Bernoulli:
      return params.wide ? draw_bernoulli(call, params.value)
                         : draw_bernoulli(call, static_cast<float>(params.value));
    case Sampler::Poisson:
    case Sampler::Binomial:
    case Sampler::Gamma:
    case Sampler::LogGamma: return draw_elements(call, params);
    case Sampler::GammaSlope: return gamma_slopes(call, false);
    case Sampler::LogGammaSlope: return gamma_slopes(call, true);
    case Sampler::Categories: return draw_categories(call, false);
    case Sampler::DistinctCategories: return draw_categories(call, true);
  }
}

void require(const CallOf<kernel::Require>& call) {
  const Operand& conditions = call.in.conditions;
  if (conditions.numel > 0 && std::memchr(conditions.data, 0, conditions.numel)) {
    throw_error(call.params.error, {call.params.message});
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
