#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/tensor.h"

namespace steppe {

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = {};  // this row gets no gradient
  std::optional<double> max_norm = {};  // longer rows that are read are first shrunk, in place
  double norm_type = 2;
  bool scale_grad_by_freq = false;  // divides a row's gradient by how often it was read
};

// The rows of a 2-d `weight` that `input` names, shaped as `input` with one more dimension.
Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options = {});

}  // namespace steppe
