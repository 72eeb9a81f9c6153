#pragma once

#include "steppe/ops/random/random.h"

namespace steppe {

struct DropoutOptions {
  bool train = true;  // if not, the input itself is the result
  bool inplace = false;
  // Drops whole channels: all that share the first two indices.
  bool channels = false;
  // Sets what it drops to SELU's lower limit, then restores a mean of 0 and a variance of 1.
  bool alpha = false;
};

// Zeroes each element with probability `p`, and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& input, double p = 0.5, const DropoutOptions& options = {},
               const Generator& generator = default_generator());

}  // namespace steppe
