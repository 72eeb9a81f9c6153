#include "steppe/ops/nn/attention.h"

#include "bindings/runtime/binder.h"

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
}

}  // namespace steppe::python
