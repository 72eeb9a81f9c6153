#pragma once

#include "steppe/backend/calls/sample.h"
#include "steppe/backend/cpu/kernels/random/random_stream.h"

// The samplers with tensor parameters. They work in float64 whatever the dtype: each element takes
// a block of random bits for each attempt, and a vector of blocks has only that many lanes.
namespace steppe::detail::cpu::STEPPE_SIMD::sampling {

using Reals = Vec<double>;
using Lanes = Mask<double>;
inline constexpr int64_t kStep = kLanes<double>;

// The random bits of one vector of elements. Each has a sequence of its own, so what it draws does
// not depend on how often its neighbours were rejected.
struct Attempts {
  HWY_INLINE math::RandomBlock<Words> operator[](std::uint64_t attempt) const {
    return stream.blocks(RandomStream::counting_from(first) + (attempt << 48));
  }

  RandomStream stream;
  int64_t first;
};

// Each of these gives one vector of results from valid parameters.
Reals draw_poisson(const Attempts& attempts, Reals rate);
Reals draw_binomial(const Attempts& attempts, Reals count, Reals probability);
Reals draw_gamma(const Attempts& attempts, Reals concentration, bool as_logarithm);

// The derivative of log(x) by the concentration, at a fixed quantile of the gamma distribution.
Reals log_gamma_slope(Reals concentration, Reals x, Reals log_x);

// Sampler::Categories and Sampler::DistinctCategories.
void draw_categories(const CallOf<kernel::Sample>& call, bool distinct);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::sampling
