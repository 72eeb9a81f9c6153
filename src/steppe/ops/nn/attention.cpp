#include "steppe/ops/nn/attention.h"

#include <cmath>
#include <limits>

#include "steppe/backend/calls/attention.h"
#include "steppe/backend/calls/random.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/nn/activation/softmax.h"
#include "steppe/ops/random/random.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr const char* kAttention = "scaled_dot_product_attention";
constexpr Op kAttentionOp{kAttention, "ScaledDotProductFlashAttentionForCpuBackward0"};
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

std::int64_t head_count(const Tensor& x) { return x.dim() > 2 ? x.size(-3) : 1; }

// Repeats each head for those that it serves.
Tensor with_heads(const Tensor& shared, std::int64_t heads) {
  const std::int64_t own = head_count(shared);
  if (own == heads || own == 1) return shared;
  const Tensor single = unsqueeze(shared, -3);
  Dims sizes(single.sizes());
  sizes[sizes.size() - 3] = heads / own;
  return flatten(expand(single, sizes), -4, -3);
}

// The operands of one call, which have been checked.
struct Attention {
  AttentionParams params;
  Tensor query, key, value, mask;
  Tensor state;  // of the generator, if there is dropout
  Dims leading;  // the result's sizes, up to its heads

  std::int64_t heads() const { return leading.empty() ? 1 : leading.back(); }
  std::int64_t key_heads() const { return std::max(head_count(key), head_count(value)); }

  Dims sizes_ending(std::int64_t rows, std::int64_t columns) const {
    Dims sizes = leading;
    sizes.push_back(rows);
    sizes.push_back(columns);
    return sizes;
  }
};

// The result's sizes up to its heads. Throws unless the operands broadcast.
Dims attention_batch(const Tensor& query, const Tensor& key, const Tensor& value,
                     const AttentionOptions& options) {
  const auto leading = [](const Tensor& x) { return Dims(x.sizes().first(x.dim() - 2)); };
  Dims sizes = leading(query);
  const auto include = [&](const Tensor& shared) {
    Dims own = leading(shared);
    if (options.enable_gqa) {
      const std::int64_t heads = query.size(-3), count = shared.size(-3);
      if (count != heads && (count == 0 || heads % count != 0)) {
        fail(kAttention, ": ", count, " heads cannot serve ", heads, " evenly");
      }
      own.back() = heads;
    }
    broadcast_into(kAttention, sizes, own);
  };
  include(key);
  if (options.mask.defined()) {
    Dims scores = sizes;
    scores.push_back(query.size(-2));
    scores.push_back(key.size(-2));
    if (!broadcasts_to(options.mask.sizes(), scores)) {
      fail(kAttention, ": a mask of shape ", options.mask.sizes(), " does not broadcast to ",
           IntList(scores));
    }
  }
  include(value);
  return sizes;
}

// The kernels' arithmetic in ordinary ops, which holds all the scores: for devices that lack the
// kernels, and for higher derivatives.
class ComposedAttention {
 public:
  explicit ComposedAttention(const Attention& a)
      : a_(a),
        query_(widened(a.query) * a.params.scale),
        key_(with_heads(widened(a.key), a.heads())),
        value_(with_heads(widened(a.value), a.heads())),
        weights_(weigh(matmul(query_, transpose(key_, -1, -2)))) {
    if (a.state.defined()) factors_ = dropout_factors();
  }

  Tensor forward() const { return unless_blind(matmul(dropped(weights_), value_)); }

  void backward(Backward& b) const {
    const Tensor grad = unless_blind(widened(b.grad()));
    const auto for_keys = [&](const Tensor& weights, const Tensor& rows) {
      const Tensor each = matmul(transpose(weights, -1, -2), rows);
      if (a_.key_heads() == a_.heads()) return each;
      return sum(unflatten(each, -3, {a_.key_heads(), -1}), {-3});
    };
    const Tensor slopes = dropped(matmul(grad, transpose(value_, -1, -2)));
    const Tensor scores = weights_ * (slopes - sum(slopes * weights_, {-1}, true));
    if (b.wants(0)) b.give(0, matmul(scores, key_) * a_.params.scale);
    if (b.wants(1)) b.give(1, for_keys(scores, query_));
    if (b.wants(2)) b.give(2, for_keys(dropped(weights_), grad));
    b.give(3, scores);
  }

 private:
  Tensor weigh(const Tensor& scores) {
    const auto bias_of = [&](const Tensor& mask) {
      if (mask.dtype() != DType::Bool) return mask;
      return where(mask, zeros({}, {scores.dtype(), scores.device()}), kHidden);
    };
    if (a_.params.is_causal) {
      const auto places = [&](int dim) {
        return arange(0, scores.size(dim), 1, {.device = scores.device()});
      };
      return softmax(scores + bias_of(unsqueeze(places(-2), 1) >= places(-1)), -1);
    }
    if (!a_.mask.defined()) return softmax(scores, -1);
    // A row of hidden keys would make NaN, in the gradient too.
    const Tensor bias = bias_of(a_.mask);
    blind_ = all(bias == kHidden, {-1}, true);
    return softmax(scores + where(blind_, 0, bias), -1);
  }

  Tensor dropout_factors() const {
    const double chance = a_.params.dropout_p;
    const std::int64_t keys = key_.size(-2);
    const Tensor draws = allocate(a_.sizes_ending(query_.size(-2), dropout_row(keys)),
                                  DType::Float32, query_.device());
    launch<kernel::Random>({Distribution::Uniform, 0, 1, 0, 0}, {draws}, {a_.state});
    return where(narrow(draws, -1, 0, keys) < chance, zeros({}, {query_.dtype(), query_.device()}),
                 chance < 1 ? 1 / (1 - chance) : 0.0);
  }

  Tensor dropped(const Tensor& x) const { return factors_.defined() ? x * factors_ : x; }
  Tensor unless_blind(const Tensor& x) const {
    return blind_.defined() ? masked_fill(x, blind_, 0) : x;
  }

  const Attention& a_;
  Tensor blind_;  // the queries that see no key
  Tensor query_, key_, value_, weights_, factors_;
};

void attention_backward(const Attention& a, Backward& b) {
  const Tensor statistics = b.saved(6);
  Tensor grads[4];
  const auto make_grad = [&](int i, const Tensor& input, std::int64_t heads) {
    if (!b.wants(i)) return;
    Dims sizes = a.sizes_ending(input.size(-2), input.size(-1));
    if (!a.leading.empty()) sizes[sizes.size() - 3] = heads;
    // What is still to be summed keeps its digits.
    grads[i] = input.sizes() == sizes ? allocate_like(input)
                                      : allocate(sizes, statistics.dtype(), input.device());
  };
  make_grad(0, a.query, a.heads());
  make_grad(1, a.key, a.key_heads());
  make_grad(2, a.value, a.key_heads());
  if (b.wants(3)) {
    grads[3] = allocate(a.sizes_ending(a.mask.dim() > 1 ? a.mask.size(-2) : 1, a.key.size(-2)),
                        statistics.dtype(), statistics.device());
  }
  launch<kernel::AttentionBackward>(
      a.params, {grads[0], grads[1], grads[2], grads[3]},
      {b.grad(), a.query, a.key, a.value, a.mask, a.state, b.saved(5), statistics});
  for (int i = 0; i < 4; ++i) b.give(i, std::move(grads[i]));
}

// Whether PyTorch would run its own fused kernel. The result is then laid out as the query is, and
// otherwise it is contiguous.
bool follows_query(const Attention& a, IntList sizes) {
  const int dim = a.query.dim();
  const auto fits = [&](const Tensor& x) {
    return x.dim() == dim && (dim == 3 || x.size(0) == sizes[0]) && x.strides().back() == 1;
  };
  if (a.mask.defined() && (a.mask.requires_grad() || (a.mask.dim() != 2 && a.mask.dim() != dim))) {
    return false;
  }
  return (dim == 3 || dim == 4) && a.query.sizes() == sizes && !a.state.defined() &&
         fits(a.query) && fits(a.key) && fits(a.value) && head_count(a.key) == head_count(a.value);
}

Tensor fused_attention(const Attention& a) {
  const Dims sizes = a.sizes_ending(a.query.size(-2), a.value.size(-1));
  const DType dtype = a.query.dtype(), wide = compute_type(dtype);
  const Device device = a.query.device();
  const bool is_like_query = follows_query(a, sizes);
  Tensor output = is_like_query ? allocate_like(a.query) : allocate(sizes, dtype, device);
  const auto run = [&](const Tensor& result, const Tensor& statistics) {
    launch<kernel::AttentionForward>(a.params, {result, statistics},
                                     {a.query, a.key, a.value, a.mask, a.state});
  };
  if (!wants_grad(a.query, a.key, a.value, a.mask)) {
    run(output, {});
    return output;
  }
  // The gradient needs the result with all its digits. It also has its own copy wherever PyTorch
  // lets the result be changed in place.
  const bool is_shared = is_like_query && dtype == wide;
  const Tensor saved = is_shared ? output : allocate_like(output, wide);
  const Tensor statistics = allocate(a.sizes_ending(a.query.size(-2), 2), wide, device);
  run(saved, statistics);
  if (!is_shared) copy_(output, saved);
  // A compiled function's next replay overwrites the draw, perhaps before this one's backward.
  // A copy is an ordinary CPU tensor, which a kernel on meta would refuse.
  const Tensor state = a.state.defined() && device.is_cpu() ? clone(a.state) : a.state;
  record(kAttentionOp.node_name, {output}, {a.query, a.key, a.value, a.mask},
         {a.query, a.key, a.value, a.mask, state, saved, statistics},
         [params = a.params, leading = a.leading](Backward& b) {
           const Attention again{params,     b.saved(0), b.saved(1), b.saved(2),
                                 b.saved(3), b.saved(4), leading};
           if (!is_grad_enabled()) return attention_backward(again, b);
           ComposedAttention(again).backward(b);
         });
  return output;
}

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
              AttentionOptions options) {
  if (has_op_mode()) return call_in_mode(kAttentionOp, attend, query, key, value, mask, options);
  options.mask = mask;
  check_attention(query, key, value, options);
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  Attention a{{scale, options.dropout_p, options.is_causal}, query, key, value, mask, {},
              attention_batch(query, key, value, options)};
  // The kernels take one size of group. The repeats' gradients are summed before they are rounded.
  if (std::min(head_count(key), head_count(value)) > 1 && head_count(key) != head_count(value)) {
    a.query = widened(query);
    a.key = with_heads(widened(key), a.heads());
    a.value = with_heads(widened(value), a.heads());
  }
  if (options.dropout_p > 0) a.state = default_generator().next_draw();
  const bool is_empty = query.numel() == 0 || key.numel() == 0 || value.numel() == 0;
  const bool fuses = !is_empty && has_kernel<kernel::AttentionForward>(query);
  return to(fuses ? fused_attention(a) : ComposedAttention(a).forward(), query.dtype());
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  return attend(query, key, value, options.mask, options);
}

}  // namespace steppe
