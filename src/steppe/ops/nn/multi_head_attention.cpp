#include "steppe/ops/nn/multi_head_attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/nn/activation/softmax.h"
#include "steppe/ops/nn/attention.h"
#include "steppe/ops/nn/dropout.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

constexpr const char* kMultiHead = "multi_head_attention_forward";

// One call. Projections keep the layout of their input, and heads are views of them with the shape
// (N, heads, length, E / heads), so nothing is copied around the attention kernel.
class MultiHeadCall {
 public:
  MultiHeadCall(const std::array<Tensor, 3>& inputs, int64_t heads, const MultiHeadWeights& weights,
                const MultiHeadOptions& options)
      : inputs_(inputs),
        weights_(weights),
        options_(options),
        is_batched_(inputs[0].dim() == 3),
        time_(is_batched_ && options.batch_first ? 1 : 0),
        heads_(heads) {
    check_inputs();
    batch_ = is_batched_ ? inputs[0].size(1 - time_) : 1;
    width_ = inputs[0].size(-1);
  }

  std::pair<Tensor, Tensor> run() const {
    auto [query, key, value] = projections();
    key = completed("static_k", key, options_.static_k, weights_.bias_k);
    value = completed("static_v", value, options_.static_v, weights_.bias_v);
    const Tensor mask = joined_masks(query, key.size(2));
    if (!options_.need_weights) {
      const bool is_causal = options_.is_causal && !options_.key_padding_mask.defined();
      const AttentionOptions how{is_causal ? Tensor() : mask, options_.dropout_p, is_causal};
      return {merged(scaled_dot_product_attention(query, key, value, how)), {}};
    }
    const double scale = 1 / std::sqrt(static_cast<double>(query.size(3)));
    const Tensor scores = matmul(query * scale, transpose(key, 2, 3));
    const Tensor chances = softmax(mask.defined() ? scores + mask : scores, -1);
    const Tensor shares = dropout(to(chances, query.dtype()), options_.dropout_p);
    const Tensor shown = options_.average_weights ? mean(shares, {1}) : shares;
    return {merged(matmul(shares, value)), is_batched_ ? shown : squeeze(shown, {0})};
  }

 private:
  static const Tensor& shaped(const char* name, const Tensor& x, IntList sizes) {
    if (!x.defined()) fail(kMultiHead, ": expected ", name, ", but got none");
    if (!std::ranges::equal(x.sizes(), sizes)) {
      fail(kMultiHead, ": expected ", name, " of shape ", sizes, ", but got ", x.sizes());
    }
    return x;
  }

  void check_inputs() const {
    const auto& [query, key, value] = inputs_;
    const int dim = query.dim();
    if ((dim != 2 && dim != 3) || key.dim() != dim || value.dim() != dim ||
        !std::ranges::equal(key.sizes().first(dim - 1), value.sizes().first(dim - 1)) ||
        (is_batched_ && key.size(1 - time_) != query.size(1 - time_))) {
      fail(kMultiHead,
           ": expected a query, key and value that are all 2-d or all 3-d with one batch size, and "
           "as many keys as values, but got shapes ",
           query.sizes(), ", ", key.sizes(), " and ", value.sizes());
    }
    if (heads_ < 1 || query.size(-1) % heads_ != 0) {
      fail(kMultiHead, ": ", heads_, " heads cannot share ", query.size(-1), " features evenly");
    }
    if (weights_.bias_k.defined() != weights_.bias_v.defined()) {
      fail(kMultiHead, ": expected both bias_k and bias_v or neither, but got one");
    }
    if (options_.is_causal && !options_.attn_mask.defined()) {
      fail(kMultiHead,
           ": is_causal only describes attn_mask, which was not given. "
           "Transformer.generate_square_subsequent_mask makes one.");
    }
  }

  Tensor as_heads(const Tensor& features) const {
    const Tensor split = unflatten(features, -1, {heads_, width_ / heads_});
    if (!is_batched_) return unsqueeze(transpose(split, 0, 1), 0);
    return time_ == 1 ? transpose(split, 1, 2) : permute(split, {1, 2, 0, 3});
  }

  Tensor merged(const Tensor& heads) const {
    const Tensor ordered = time_ == 1 ? transpose(heads, 1, 2) : permute(heads, {2, 0, 1, 3});
    return linear(flatten(ordered, is_batched_ ? 2 : 1), weights_.out_proj_weight,
                  weights_.out_proj_bias);
  }

  // Neighbours that are the same tensor share one product.
  std::array<Tensor, 3> projections() const {
    const Tensor &joint = weights_.in_proj_weight, &bias = weights_.in_proj_bias;
    if (joint.defined()) shaped("in_proj_weight", joint, {3 * width_, width_});
    if (bias.defined()) shaped("in_proj_bias", bias, {3 * width_});
    const std::array names{"q_proj_weight", "k_proj_weight", "v_proj_weight"};
    const std::array apart{&weights_.q_proj_weight, &weights_.k_proj_weight,
                           &weights_.v_proj_weight};
    std::array<Tensor, 3> result;
    for (int first = 0, end = 1; first < 3; first = end++) {
      const Tensor& input = inputs_[first];
      while (joint.defined() && end < 3 && inputs_[end].is_same(input)) ++end;
      const int64_t count = end - first;
      const auto part = [&](const Tensor& all) {
        return count == 3 || !all.defined() ? all : narrow(all, 0, first * width_, count * width_);
      };
      const Tensor weight = joint.defined()
                                ? part(joint)
                                : shaped(names[first], *apart[first], {width_, input.size(-1)});
      const Tensor projected = linear(input, weight, part(bias));
      for (int i = 0; i < count; ++i) {
        result[first + i] =
            as_heads(count == 1 ? projected : narrow(projected, -1, i * width_, width_));
      }
    }
    return result;
  }

  // Keys or values, with those that the options add or put in their place.
  Tensor completed(const char* name, Tensor heads, const Tensor& fixed, const Tensor& bias) const {
    const int64_t size = width_ / heads_;
    if (fixed.defined()) {
      if (bias.defined()) fail(kMultiHead, ": expected ", name, " or a bias for it, but got both");
      shaped(name, fixed, {batch_ * heads_, fixed.dim() == 3 ? fixed.size(1) : 0, size});
      heads = unflatten(fixed, 0, {batch_, heads_});
    }
    std::vector<Tensor> parts{heads};
    const Dims one{batch_, heads_, 1, size};
    if (bias.defined()) {
      parts.push_back(expand(reshape(to(bias, heads.dtype()), {heads_, 1, size}), one));
    }
    if (options_.add_zero_attn) parts.push_back(zeros(one, {heads.dtype(), heads.device()}));
    return parts.size() == 1 ? heads : cat(parts, 2);
  }

  // What is added to the scores, if anything.
  Tensor joined_masks(const Tensor& query, int64_t all_keys) const {
    const int64_t added = (weights_.bias_k.defined() ? 1 : 0) + (options_.add_zero_attn ? 1 : 0);
    const int64_t keys = all_keys - added, queries = query.size(2);
    const TensorOptions like_query{query.dtype(), query.device()};
    Tensor total;
    const auto add = [&](const char* name, const Tensor& mask, IntList given, IntList as_scores) {
      if (mask.dtype() != DType::Bool && !is_floating(mask.dtype())) {
        fail(kMultiHead, ": expected a bool or floating ", name, ", but got ", mask.dtype());
      }
      Tensor term = reshape(shaped(name, mask, given), as_scores);
      if (mask.dtype() == DType::Bool) {
        term = where(term, -std::numeric_limits<double>::infinity(), zeros({}, like_query));
      }
      total = total.defined() ? total + term : term;
    };
    if (const Tensor& mask = options_.attn_mask; mask.defined() && mask.dim() == 3) {
      add("attn_mask", mask, {batch_ * heads_, queries, keys}, {batch_, heads_, queries, keys});
    } else if (mask.defined()) {
      add("attn_mask", mask, {queries, keys}, {queries, keys});
    }
    if (const Tensor& mask = options_.key_padding_mask; mask.defined()) {
      add("key_padding_mask", mask, is_batched_ ? Dims{batch_, keys} : Dims{keys},
          {batch_, 1, 1, keys});
    }
    if (!total.defined() || added == 0) return total;
    Dims visible(total.sizes());
    visible.back() = added;
    return cat({total, zeros(visible, {total.dtype(), total.device()})}, -1);
  }

  const std::array<Tensor, 3>& inputs_;
  const MultiHeadWeights& weights_;
  const MultiHeadOptions& options_;
  bool is_batched_;
  int time_;  // the dimension along the sequences
  int64_t heads_, batch_ = 0, width_ = 0;
};

}  // namespace

std::pair<Tensor, Tensor> multi_head_attention(const Tensor& query, const Tensor& key,
                                               const Tensor& value, int64_t heads,
                                               const MultiHeadWeights& weights,
                                               const MultiHeadOptions& options) {
  if (!weights.out_proj_weight.defined()) fail(kMultiHead, ": expected out_proj_weight");
  const std::array inputs{query, key, value};
  return MultiHeadCall(inputs, heads, weights, options).run();
}

}  // namespace steppe
