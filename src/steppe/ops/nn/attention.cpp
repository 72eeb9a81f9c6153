#include "steppe/ops/nn/attention.h"

#include <cmath>
#include <limits>

#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/nn/activation/softmax.h"
#include "steppe/ops/nn/dropout.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr const char* kAttention = "scaled_dot_product_attention";
constexpr double kHidden = -std::numeric_limits<double>::infinity();

void check_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                     const AttentionOptions& options) {
  const DType dtype = query.dtype();
  if (!is_floating(dtype) || key.dtype() != dtype || value.dtype() != dtype) {
    fail(kAttention, ": expected one floating dtype, but got ", dtype, ", ", key.dtype(), " and ",
         value.dtype());
  }
  if (std::min({query.dim(), key.dim(), value.dim()}) < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    fail(kAttention, ": expected shapes (..., L, E), (..., S, E) and (..., S, V), but got ",
         query.sizes(), ", ", key.sizes(), " and ", value.sizes());
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail(kAttention, ": expected dropout_p from 0 to 1, but got ", options.dropout_p);
  }
  if (!options.mask.defined()) return;
  if (options.is_causal) fail(kAttention, ": expected a mask or is_causal, but got both");
  if (const DType own = options.mask.dtype();
      own != DType::Bool && own != DType::Float32 && own != dtype) {
    fail(kAttention, ": expected a mask of bool, float32 or the query's dtype, but got ", own);
  }
}

Tensor with_heads_of(const Tensor& query, const Tensor& shared) {
  const std::int64_t heads = query.size(-3), own = shared.size(-3);
  if (own == heads) return shared;
  if (own == 0 || heads % own != 0)
    fail(kAttention, ": ", own, " heads cannot serve ", heads, " evenly");
  const Tensor single = unsqueeze(shared, -3);
  Dims sizes(single.sizes());
  sizes[sizes.size() - 3] = heads / own;
  return flatten(expand(single, sizes), -4, -3);
}

// What the mask adds to the scores.
Tensor bias_of(const Tensor& mask, const Tensor& scores) {
  if (mask.dtype() != DType::Bool) return mask;
  return where(mask, zeros({}, {scores.dtype(), scores.device()}), kHidden);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  check_attention(query, key, value, options);
  const DType dtype = compute_type(query.dtype());
  const auto per_query_head = [&](const Tensor& x) {
    return options.enable_gqa ? with_heads_of(query, to(x, dtype)) : to(x, dtype);
  };
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  Tensor scores = matmul(to(query, dtype) * scale, transpose(per_query_head(key), -1, -2));

  Tensor fully_masked;
  if (options.is_causal) {
    const auto places = [&](int dim) {
      return arange(0, scores.size(dim), 1, {.device = query.device()});
    };
    scores = scores + bias_of(unsqueeze(places(-2), 1) >= places(-1), scores);
  } else if (options.mask.defined()) {
    if (!broadcasts_to(options.mask.sizes(), scores.sizes())) {
      fail(kAttention, ": a mask of shape ", options.mask.sizes(), " does not broadcast to ",
           scores.sizes());
    }
    // A row of hidden keys would make NaN, in the gradient too.
    const Tensor bias = bias_of(options.mask, scores);
    fully_masked = all(bias == kHidden, {-1}, true);
    scores = scores + where(fully_masked, 0, bias);
  }
  Tensor weights = softmax(scores, -1);
  if (options.dropout_p > 0) weights = dropout(weights, options.dropout_p);
  const Tensor result = matmul(weights, per_query_head(value));
  return to(fully_masked.defined() ? masked_fill(result, fully_masked, 0) : result, query.dtype());
}

}  // namespace steppe
