#pragma once

#include <cstdint>
#include <utility>

#include "steppe/core/tensor.h"

namespace steppe {

struct MultiHeadWeights {
  // The projections of queries, keys and values: in one (3E, E) matrix, or else apart.
  Tensor in_proj_weight = {}, q_proj_weight = {}, k_proj_weight = {}, v_proj_weight = {};
  Tensor in_proj_bias = {};
  Tensor bias_k = {}, bias_v = {};  // one more key and value for every sequence
  Tensor out_proj_weight = {}, out_proj_bias = {};
};

struct MultiHeadOptions {
  // Added to the scores; or bool, and true where a key is hidden.
  Tensor key_padding_mask = {};         // (N, S)
  Tensor attn_mask = {};                // (L, S) or (N * heads, L, S)
  bool is_causal = false;               // promises that attn_mask is the causal mask
  Tensor static_k = {}, static_v = {};  // (N * heads, S, E / heads), in place of the projected ones
  bool add_zero_attn = false;           // one more key and value, of zeros
  double dropout_p = 0;
  bool need_weights = false;
  bool average_weights = true;  // over the heads
  bool batch_first = false;
};

// Projects a query of shape (L, N, E), and keys and values of length S, lets each head attend, and
// projects the result. The batch N may be absent. Also gives the attention weights, if asked.
std::pair<Tensor, Tensor> multi_head_attention(const Tensor& query, const Tensor& key,
                                               const Tensor& value, std::int64_t heads,
                                               const MultiHeadWeights& weights,
                                               const MultiHeadOptions& options = {});

}  // namespace steppe
