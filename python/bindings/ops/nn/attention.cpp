#include "steppe/ops/nn/attention.h"

#include "bindings/runtime/binder.h"
#include "steppe/ops/nn/multi_head_attention.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.functional(
      "scaled_dot_product_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
         double dropout_p, bool is_causal, std::optional<double> scale, bool enable_gqa) {
        return scaled_dot_product_attention(query, key, value,
                                            {mask, dropout_p, is_causal, scale, enable_gqa});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0,
      "is_causal"_a = false, nb::kw_only(), "scale"_a = nb::none(), "enable_gqa"_a = false,
      "softmax(scale * query @ key.mT + attn_mask) @ value. A bool mask is true where a query may "
      "see a key.");
  bind.functional(
      "multi_head_attention_forward",
      [](const Tensor& query, const Tensor& key, const Tensor& value, std::int64_t width,
         std::int64_t heads, const Tensor& in_proj_weight, const Tensor& in_proj_bias,
         const Tensor& bias_k, const Tensor& bias_v, bool add_zero_attn, double dropout_p,
         const Tensor& out_proj_weight, const Tensor& out_proj_bias, bool training,
         const Tensor& key_padding_mask, bool need_weights, const Tensor& attn_mask, bool is_apart,
         const Tensor& q_proj_weight, const Tensor& k_proj_weight, const Tensor& v_proj_weight,
         const Tensor& static_k, const Tensor& static_v, bool average_weights, bool is_causal,
         bool batch_first) {
        if (query.dim() > 0 && query.size(-1) != width) {
          detail::fail("multi_head_attention_forward: expected a query with ", width,
                       " features, but got shape ", query.sizes());
        }
        if (!is_apart && !in_proj_weight.defined()) {
          detail::fail("multi_head_attention_forward: expected in_proj_weight, but got none");
        }
        const auto [output, weights] = multi_head_attention(
            query, key, value, heads,
            {is_apart ? Tensor() : in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight,
             in_proj_bias, bias_k, bias_v, out_proj_weight, out_proj_bias},
            {key_padding_mask, attn_mask, is_causal, static_k, static_v, add_zero_attn,
             training ? dropout_p : 0, need_weights, average_weights, batch_first});
        return std::pair(output, need_weights ? std::optional(weights) : std::nullopt);
      },
      "query"_a, "key"_a, "value"_a, "embed_dim_to_check"_a, "num_heads"_a,
      "in_proj_weight"_a.none(), "in_proj_bias"_a.none(), "bias_k"_a.none(), "bias_v"_a.none(),
      "add_zero_attn"_a, "dropout_p"_a, "out_proj_weight"_a, "out_proj_bias"_a.none(),
      "training"_a = true, "key_padding_mask"_a = nb::none(), "need_weights"_a = true,
      "attn_mask"_a = nb::none(), "use_separate_proj_weight"_a = false,
      "q_proj_weight"_a = nb::none(), "k_proj_weight"_a = nb::none(),
      "v_proj_weight"_a = nb::none(), "static_k"_a = nb::none(), "static_v"_a = nb::none(),
      "average_attn_weights"_a = true, "is_causal"_a = false, nb::kw_only(),
      "batch_first"_a = false,
      "What nn.MultiheadAttention computes: the result, and the weights or None. A bool mask is "
      "true where a key is hidden.");
}

}  // namespace steppe::python
