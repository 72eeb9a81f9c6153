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

enum class BagMode : std::uint8_t { Sum, Mean, Max };

struct BagOptions {
  BagMode mode = BagMode::Mean;
  Tensor per_sample_weights = {};    // for Sum: a factor for each index
  bool include_last_offset = false;  // the last offset ends a bag, and begins none
  EmbeddingOptions rows = {};        // the padding row is left out of its bag
};

// One row for each bag of rows of `weight`, and zeros for an empty bag. The bags are the rows of a
// 2-d input, or the parts of a vector that begin at `offsets`.
Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets = {},
                     const BagOptions& options = {});

}  // namespace steppe
