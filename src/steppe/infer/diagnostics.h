#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

// The diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), arXiv 1903.08008.
// `draws` is (chains, draws, ...), and a result is float64 with the remaining sizes. It is NaN for
// an entry that has a NaN, and for chains of fewer than four draws.
namespace steppe::infer {

// The larger of the split R-hats of the ranks, and of the ranks of the distance from the median. It
// is NaN for one chain, and for a constant.
Tensor rhat(const Tensor& draws);

// What the draws are counted for: the ranks, the worse of the 5% and 95% quantiles, or a moment.
enum class EssMethod : std::uint8_t { Bulk, Tail, Mean, Sd };
// The effective sample size. That of a constant is the number of draws.
Tensor ess(const Tensor& draws, EssMethod method = EssMethod::Bulk);

enum class McseMethod : std::uint8_t { Mean, Sd };
// The Monte Carlo standard error of the draws' mean or standard deviation.
Tensor mcse(const Tensor& draws, McseMethod method = McseMethod::Mean);

struct Mixing {
  Tensor rhat, ess_bulk, ess_tail;
};
// All three, for the price of one sort.
Mixing mixing(const Tensor& draws);

}  // namespace steppe::infer
