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

// Scales each negative element by a draw from [lower, upper), or outside training by their mean.
Tensor rrelu(const Tensor& input, double lower = 1.0 / 8, double upper = 1.0 / 3,
             bool training = false);
Tensor rrelu_(const Tensor& input, double lower = 1.0 / 8, double upper = 1.0 / 3,
              bool training = false);

// A relaxed draw of a class along `dim`. A `hard` one is one-hot, with the relaxed one's gradient.
Tensor gumbel_softmax(const Tensor& logits, double tau = 1, bool hard = false,
                      std::int64_t dim = -1);

}  // namespace steppe
