#include "steppe/ops/reduce/sort.h"

#include <limits>

#include "steppe/backend/calls/sort.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/advanced.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/index/mask.h"
#include "steppe/ops/random/sample.h"
#include "steppe/ops/reduce/scan.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/rearrange.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kSort{"sort", "SortBackward0"};
constexpr Op kArgsort{"argsort"};
constexpr Op kTopk{"topk", "TopkBackward0"};
constexpr Op kKthvalue{"kthvalue", "KthvalueBackward0"};
constexpr Op kMedian{"median", "MedianBackward1"};
constexpr Op kMedianOfAll{"median", "MedianBackward0"};
constexpr Op kSearchsorted{"searchsorted"};
constexpr Op kBucketize{"bucketize"};

std::int64_t length_along(const Tensor& input, int dim) {
  return input.dim() > 0 ? input.sizes()[dim] : 1;
}

// As the kernel takes it: with `dim` last.
Tensor as_lines(const Tensor& tensor, int dim) {
  if (!tensor.defined() || dim == tensor.dim() - 1) return tensor;
  return tensor.dim() == 0 ? unsqueeze(detach(tensor), 0) : transpose(detach(tensor), dim, -1);
}

void launch_sort(const Tensor& input, int dim, bool descending, std::int64_t first,
                 const ValuesAndIndices& result) {
  launch<kernel::Sort>(
      {descending, first},
      {.values = as_lines(result.values, dim), .positions = as_lines(result.indices, dim)},
      {as_lines(input, dim)});
}

void record_ranking(const char* node_name, const ValuesAndIndices& result, const Tensor& input,
                    int dim) {
  if (!wants_grad(input)) return;
  record(node_name, {result.values}, {input}, {result.indices}, [dim](Backward& b) {
    const TensorType& type = b.input_type(0);
    b.give(0, scatter_(zeros(type.sizes, {.dtype = type.dtype, .device = type.device}), dim,
                       b.saved(0), b.grad()));
  });
}

// `count` places of the order, from `first`.
ValuesAndIndices ranked(const char* node_name, const Tensor& input, int dim, bool descending,
                        std::int64_t first, std::int64_t count) {
  Dims sizes(input.sizes());
  if (input.dim() > 0) sizes[dim] = count;
  ValuesAndIndices result{allocate(sizes, input.dtype(), input.device()),
                          allocate(sizes, DType::Int64, input.device())};
  launch_sort(input, dim, descending, first, result);
  record_ranking(node_name, result, input, dim);
  return result;
}

ValuesAndIndices finish_reduction(ValuesAndIndices kept, int dim, bool keepdim) {
  if (keepdim) return kept;
  return {squeeze(kept.values, {dim}), squeeze(kept.indices, {dim})};
}

int nonempty_dim(const char* op, const Tensor& input, std::int64_t dim) {
  const int d = wrap_dim(op, dim, input.dim());
  if (length_along(input, d) > 0) return d;
  fail<ErrorKind::Index>(op, ": expected dimension ", d,
                         " not to be empty, but the input has shape ", input.sizes());
}

Tensor checked_fractions(const Tensor& input, const Tensor& q) {
  if (q.impl().is_number) {
    const double fraction = item(q).to_double();
    if (!(fraction >= 0 && fraction <= 1))
      fail("quantile: expected q in [0, 1], but got ", fraction);
    return full({}, fraction, {.dtype = input.dtype(), .device = input.device()});
  }
  if (q.dim() > 1 || q.dtype() != input.dtype()) {
    fail("quantile: expected q to be a 0-d or 1-d ", input.dtype(), " tensor, but got a ",
         q.dtype(), " one of shape ", q.sizes());
  }
  require((q >= 0) & (q <= 1), ErrorKind::Runtime, "quantile: expected every q in [0, 1]");
  return q;
}

Tensor interpolate_ranks(const Tensor& ordered, const Tensor& ranks, QuantileMethod method) {
  const auto at = [&](const Tensor& places) {
    // A long line's last rank may round up in float32.
    const Tensor whole = clamp(to(places, DType::Int64), {}, ordered.size(-1) - 1);
    return whole.dim() == 1 ? index_select(ordered, -1, whole) : gather(ordered, -1, whole);
  };
  if (method == QuantileMethod::Nearest) return at(round(ranks));
  if (method == QuantileMethod::Higher) return at(ceil(ranks));
  const Tensor below = floor(detach(ranks));
  Tensor lower = at(below);
  if (method == QuantileMethod::Lower) return lower;
  const Tensor gap = at(ceil(ranks)) - lower;
  return lower + (method == QuantileMethod::Midpoint ? gap * 0.5 : gap * (ranks - below));
}

Tensor count_numbers(const Tensor& input, int dim) { return sum(eq(input, input), {dim}, true); }

Tensor find_quantiles(const Tensor& input, const Tensor& q, std::optional<std::int64_t> dim,
                      bool keepdim, QuantileMethod method, bool skips_nan) {
  if (input.numel() == 0 || !is_float32_or_64(input.dtype())) {
    fail("quantile: expected some float32 or float64 elements, but got a ", input.dtype(),
         " tensor of shape ", input.sizes());
  }
  const int d = wrap_dim("quantile", dim.value_or(0), input.dim());
  const Tensor lines = dim && input.dim() > 0 ? movedim(input, {d}, {-1}) : flatten(input);
  const Tensor ordered = sort(lines).values, last = narrow(ordered, -1, -1, 1);
  const Tensor fractions = checked_fractions(input, q);
  const Tensor ranks = skips_nan ? flatten(fractions) * maximum(count_numbers(lines, -1) - 1, 0)
                                 : flatten(fractions) * (ordered.size(-1) - 1);
  Tensor found = interpolate_ranks(ordered, ranks, method);
  if (!skips_nan) found = where(isnan(last), last, found);
  Dims sizes(fractions.sizes());
  for (int i = 0; i < input.dim(); ++i) {
    const bool reduced = !dim || i == d;
    if (keepdim || !reduced) sizes.push_back(reduced ? 1 : input.size(i));
  }
  return view(movedim(contiguous(found), {-1}, {0}), sizes);
}

Tensor search(const Op& op, const Tensor& boundaries, const Tensor& values, bool right,
              bool out_int32) {
  if (has_op_mode()) return call_in_mode(op, search, op, boundaries, values, right, out_int32);
  const int rank = boundaries.dim();
  if (rank == 0 ||
      (rank > 1 && (values.dim() != rank || IntList(values.sizes().first(rank - 1)) !=
                                                IntList(boundaries.sizes().first(rank - 1))))) {
    fail(op.name,
         ": expected 1-d boundaries, or one line of them for each line of the values, but got ",
         "shapes ", boundaries.sizes(), " and ", values.sizes());
  }
  if (out_int32 && boundaries.size(-1) > INT32_MAX) {
    fail(op.name, ": int32 cannot count ", boundaries.size(-1), " boundaries");
  }
  const NoGrad no_grad;
  const DType dtype = result_type(boundaries, values);
  Tensor result =
      allocate(values.sizes(), out_int32 ? DType::Int32 : DType::Int64, boundaries.device());
  const Device home =
      values.dim() == 0 && values.device().is_cpu() ? result.device() : values.device();
  launch<kernel::SearchSorted>(
      {right}, {atleast_1d(result)},
      {.boundaries = to(boundaries, dtype), .values = atleast_1d(to(values, home, dtype))});
  return result;
}

}  // namespace

ValuesAndIndices sort(const Tensor& input, std::int64_t dim, bool descending) {
  if (has_op_mode()) return call_in_mode(kSort, sort, input, dim, descending);
  const int d = wrap_dim("sort", dim, input.dim());
  ValuesAndIndices result{allocate_like(input), allocate_like(input, DType::Int64)};
  launch_sort(input, d, descending, 0, result);
  record_ranking(kSort.node_name, result, input, d);
  return result;
}

Tensor argsort(const Tensor& input, std::int64_t dim, bool descending) {
  if (has_op_mode()) return call_in_mode(kArgsort, argsort, input, dim, descending);
  Tensor indices = allocate_like(input, DType::Int64);
  launch_sort(input, wrap_dim("argsort", dim, input.dim()), descending, 0, {{}, indices});
  return indices;
}

ValuesAndIndices topk(const Tensor& input, std::int64_t k, std::int64_t dim, bool largest) {
  if (has_op_mode()) return call_in_mode(kTopk, topk, input, k, dim, largest);
  const int d = wrap_dim("topk", dim, input.dim());
  if (k < 0 || k > length_along(input, d)) {
    fail("topk: expected k from 0 to ", length_along(input, d), ", but got ", k);
  }
  if (k == 1 && largest) return max(input, d, true);
  return ranked(kTopk.node_name, input, d, largest, 0, k);
}

ValuesAndIndices kthvalue(const Tensor& input, std::int64_t k, std::int64_t dim, bool keepdim) {
  if (has_op_mode()) return call_in_mode(kKthvalue, kthvalue, input, k, dim, keepdim);
  const int d = nonempty_dim("kthvalue", input, dim);
  if (k < 1 || k > length_along(input, d)) {
    fail("kthvalue: expected k from 1 to ", length_along(input, d), ", but got ", k);
  }
  return finish_reduction(ranked(kKthvalue.node_name, input, d, false, k - 1, 1), d, keepdim);
}

ValuesAndIndices median(const Tensor& input, std::int64_t dim, bool keepdim) {
  if (has_op_mode()) {
    ValuesAndIndices (*along)(const Tensor&, std::int64_t, bool) = median;
    return call_in_mode(kMedian, along, input, dim, keepdim);
  }
  const int d = nonempty_dim("median", input, dim);
  const Tensor x = detach(input);
  ValuesAndIndices result = ranked(nullptr, x, d, false, (length_along(x, d) - 1) / 2, 1);
  if (is_floating(x.dtype())) {
    const ValuesAndIndices peak = max(x, d, true);
    const Tensor has_nan = isnan(peak.values);
    result = {where(has_nan, peak.values, result.values),
              where(has_nan, peak.indices, result.indices)};
  }
  record_ranking(kMedian.node_name, result, input, d);
  return finish_reduction(result, d, keepdim);
}

Tensor median(const Tensor& input) {
  if (has_op_mode()) {
    return call_in_mode(
        kMedianOfAll, +[](const Tensor& x) { return median(x); }, input);
  }
  if (input.numel() == 0) {
    if (!is_floating(input.dtype())) fail("median: an empty ", input.dtype(), " tensor has none");
    return sum(input) + std::numeric_limits<double>::quiet_NaN();
  }
  Tensor result = detach(median(flatten(detach(input)), 0).values);
  if (wants_grad(input)) {
    record(kMedianOfAll.node_name, {result}, {input}, {input, result}, [](Backward& b) {
      const Tensor x = b.saved(0);
      const Tensor ties = (x == b.saved(1)) | isnan(x);
      b.give(0, where(ties, b.grad() / sum(ties), 0));
    });
  }
  return result;
}

Tensor quantile(const Tensor& input, const TensorOrScalar& q, std::optional<std::int64_t> dim,
                bool keepdim, QuantileMethod method) {
  if (has_op_mode()) {
    const auto again = [&](TensorRefs operands) {
      return quantile(operands[0], *operands[1], dim, keepdim, method);
    };
    return call_in_mode({"quantile"}, again, {input, q.tensor()});
  }
  return find_quantiles(input, q.tensor(), dim, keepdim, method, false);
}

Tensor nanquantile(const Tensor& input, const TensorOrScalar& q, std::optional<std::int64_t> dim,
                   bool keepdim, QuantileMethod method) {
  if (has_op_mode()) {
    const auto again = [&](TensorRefs operands) {
      return nanquantile(operands[0], *operands[1], dim, keepdim, method);
    };
    return call_in_mode({"nanquantile"}, again, {input, q.tensor()});
  }
  return find_quantiles(input, q.tensor(), dim, keepdim, method, true);
}

Tensor nanmedian(const Tensor& input) {
  return median(is_floating(input.dtype()) ? masked_select(input, eq(input, input)) : input);
}

ValuesAndIndices nanmedian(const Tensor& input, std::int64_t dim, bool keepdim) {
  const int d = nonempty_dim("nanmedian", input, dim);
  if (!is_floating(input.dtype()) || input.dim() == 0) return median(input, d, keepdim);
  const Tensor count = count_numbers(input, d);
  const Tensor rank = where(count == 0, input.size(d) - 1, bitwise_right_shift(count - 1, 1));
  const Tensor indices = gather(argsort(input, d), d, rank);
  return finish_reduction({gather(input, d, indices), indices}, d, keepdim);
}

ValuesAndIndices mode(const Tensor& input, std::int64_t dim, bool keepdim) {
  const int d = nonempty_dim("mode", input, dim);
  if (input.dim() == 0) return median(input, d, keepdim);
  const ValuesAndIndices ordered = sort(transpose(detach(input), d, -1));
  const Tensor places = arange(0, input.size(d), 1, {.device = input.device()});
  const Tensor starts = where(ordered.values != roll(ordered.values, {1}, {-1}), places, 0);
  const Tensor end_of_longest = argmax(places - cummax(starts, -1).values, -1, true);
  const Tensor indices = contiguous(transpose(gather(ordered.indices, -1, end_of_longest), d, -1));
  return finish_reduction({gather(input, d, indices), indices}, d, keepdim);
}

Tensor isin(const TensorOrScalar& elements, const TensorOrScalar& test_elements, bool invert) {
  constexpr std::int64_t kFewTests = 16;
  const Tensor &x = elements.tensor(), &given = test_elements.tensor();
  if (given.dim() == 0) return contiguous(invert ? x != given : x == given);
  const NoGrad no_grad;
  const Tensor tests = flatten(given);
  Tensor found;
  if (x.dim() == 0) {
    found = any(tests == x);
  } else if (tests.numel() <= kFewTests) {
    found = view(any(unsqueeze(tests, 1) == flatten(x), {0}), x.sizes());
  } else {
    const Tensor ordered = sort(to(tests, result_type(x, tests))).values;
    found = take(ordered, searchsorted(slice(ordered, 0, 0, -1), x)) == x;
  }
  return invert ? logical_not(found) : found;
}

Tensor searchsorted(const Tensor& boundaries, const TensorOrScalar& values, bool right,
                    bool out_int32) {
  return search(kSearchsorted, boundaries, values.tensor(), right, out_int32);
}

Tensor bucketize(const TensorOrScalar& values, const Tensor& boundaries, bool right,
                 bool out_int32) {
  if (boundaries.dim() != 1) {
    fail("bucketize: expected 1-d boundaries, but got shape ", boundaries.sizes());
  }
  return search(kBucketize, boundaries, values.tensor(), right, out_int32);
}

}  // namespace steppe
