#pragma once

#include <optional>

#include "steppe/core/tensor.h"

namespace steppe {

struct AttentionOptions {
  Tensor mask = {};  // added to the scores; or bool, and true where a query may see a key
  double dropout_p = 0;
  bool is_causal = false;            // query i sees keys 0 to i
  std::optional<double> scale = {};  // 1 / sqrt(E) if absent
  bool enable_gqa = false;  // each head of the keys and values serves several of the queries
};

// softmax(scale * query @ key^T + mask) @ value, for shapes (..., L, E), (..., S, E) and
// (..., S, V). A query that may see no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace steppe
