#include "steppe/ops/index/scatter_reduce.h"

#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/cpu_only.h"
#include "steppe/ops/detail/overwrite.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/reduce/sort.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kScatterReduce{"scatter_reduce", "ScatterReduceBackward0"};
constexpr Op kIndexReduce{"index_reduce", "IndexReduceBackward0"};

// Where each element of a source goes in a target.
struct Placement {
  const Op* op;
  std::int64_t dim;

  bool per_element() const { return op == &kScatterReduce; }

  Tensor read(const Tensor& target, const Tensor& index) const {
    return per_element() ? gather(target, dim, index) : index_select(target, dim, index);
  }
  Tensor write(IndexWrite how, const Tensor& target, const Tensor& index,
               const Tensor& source) const {
    return write_indexed(op->name, how, per_element(), target, dim, index, source);
  }
  Tensor add(const Tensor& target, const Tensor& index, const Tensor& source) const {
    return write(IndexWrite::Add, clone(target), index, source);
  }
};

Tensor fold_placed(const Placement& at, IndexWrite how, const Tensor& start, const Tensor& index,
                   const Tensor& source);

// The values that equal the extreme share its gradient.
void give_extreme_gradients(Backward& b, const Placement& at) {
  const Tensor index = b.saved(2), result = b.saved(3);
  const Tensor start_wins = to(b.saved(0) == result, result.dtype());
  const Tensor source_wins = to(b.saved(1) == at.read(result, index), result.dtype());
  const Tensor share = b.grad() / at.add(start_wins, index, source_wins);
  if (b.wants(0)) b.give(0, share * start_wins);
  if (b.wants(1)) b.give(1, at.read(share, index) * source_wins);
}

// A factor's slope is the product of the others. For a zero that takes the product of those that
// are not zero, and the one other zero, if any, through which a second derivative passes.
void give_product_gradients(Backward& b, const Placement& at) {
  const Tensor start = b.saved(0), source = b.saved(1), index = b.saved(2), result = b.saved(3);
  const Tensor start_is_zero = start == 0, source_is_zero = source == 0;
  const Tensor start_factor = where(start_is_zero, 1, start);
  const Tensor source_factor = where(source_is_zero, 1, source);
  const Tensor rest = fold_placed(at, IndexWrite::Multiply, start_factor, index, source_factor);
  const Tensor zero_count =
      at.add(to(start_is_zero, result.dtype()), index, to(source_is_zero, result.dtype()));
  const Tensor lone = where(zero_count == 1, b.grad() * rest, 0), whole = b.grad() * result;
  Tensor start_slope = where(start_is_zero, lone, whole / start_factor);
  Tensor source_slope =
      where(source_is_zero, at.read(lone, index), at.read(whole, index) / source_factor);
  if (is_grad_enabled()) {
    const Tensor paired = where(zero_count == 2, b.grad() * rest, 0);
    const Tensor both =
        at.add(where(start_is_zero, start, 0), index, where(source_is_zero, source, 0));
    const Tensor partner = at.read(both, index) - source;
    start_slope = start_slope + where(start_is_zero, paired * (both - start), 0);
    source_slope = source_slope + where(source_is_zero, at.read(paired, index) * partner, 0);
  }
  b.give(0, start_slope);
  b.give(1, source_slope);
}

// For each element of the source, the extreme of all those that go to its place. They are sorted by
// place and then by value, with NaN last, so the extreme ends its run.
Tensor extreme_of_rivals(const Placement& at, bool is_max, Tensor index, const Tensor& source) {
  if (source.dim() == 0) return source;
  const Tensor values = transpose(source, at.dim, -1);
  index = at.per_element() ? transpose(reshape(index, source.sizes()), at.dim, -1)
                           : expand(index, values.sizes());
  index = to(index, source.device(), DType::Int64);
  const Tensor by_value = argsort(is_max                        ? values
                                  : is_floating(values.dtype()) ? -values
                                                                : ~values);
  const auto [places, by_place] = sort(gather(index, -1, by_value));
  const Tensor last = searchsorted(places, index, true) - 1;
  return transpose(gather(values, -1, gather(by_value, -1, gather(by_place, -1, last))), at.dim,
                   -1);
}

Tensor fold_placed(const Placement& at, IndexWrite how, const Tensor& start, const Tensor& index,
                   const Tensor& source) {
  Tensor result = clone(detach(start), MemoryFormat::Contiguous);
  if (result.device().is_cuda()) {  // whose kernels only assign and add
    const bool is_max = how == IndexWrite::Maximum;
    at.write(IndexWrite::Assign, result, index, detach(source));  // for its checks
    at.write(IndexWrite::Assign, result, index,
             extreme_of_rivals(at, is_max, index, detach(source)));
    result = is_max ? maximum(result, detach(start)) : minimum(result, detach(start));
  } else {
    at.write(how, result, index, detach(source));
  }
  if (wants_grad(start, source)) {
    record(at.op->node_name, {result}, {start, source}, {start, source, index, result},
           [at, how](Backward& b) {
             if (how == IndexWrite::Multiply) return give_product_gradients(b, at);
             give_extreme_gradients(b, at);
           });
  }
  return result;
}

Scalar identity_of(ScatterReduction reduction, DType dtype) {
  if (reduction == ScatterReduction::Amax) {
    return is_floating(dtype) ? Scalar(-kInfinity) : Scalar(INT64_MIN);
  }
  if (reduction == ScatterReduction::Amin) {
    return is_floating(dtype) ? Scalar(kInfinity) : Scalar(INT64_MAX);
  }
  return reduction == ScatterReduction::Prod ? 1 : 0;
}

Tensor divide_by_counts(const Placement& at, const Tensor& sums, const Tensor& index,
                        const Tensor& source, bool include_self) {
  // Where the index is the same along a dimension, so are the counts.
  const bool per_element = at.per_element();
  Dims sizes(sums.sizes()), terms(per_element ? index.sizes() : source.sizes());
  Tensor distinct = index;
  for (int d = 0; d < sums.dim() && d < std::ssize(terms); ++d) {
    if (d == wrap_dim(at.op->name, at.dim, sums.dim()) || sizes[d] < 2) continue;
    if (per_element && (index.stride(d) != 0 || terms[d] != sizes[d])) continue;
    sizes[d] = terms[d] = 1;
    if (per_element) distinct = narrow(distinct, d, 0, 1);
  }
  const TensorOptions options{.dtype = DType::Int64, .device = sums.device()};
  const Tensor counts = at.write(IndexWrite::Add, full(sizes, include_self ? 1 : 0, options),
                                 distinct, expand(ones({}, options), terms));
  const Tensor divisor = include_self ? counts : maximum(counts, 1);
  return is_integer(sums.dtype()) ? floor_divide(sums, divisor) : sums / divisor;
}

Tensor reduce_placed(const Placement& at, const Tensor& input, const Tensor& index, Tensor source,
                     ScatterReduction reduction, bool include_self) {
  const char* op = at.op->name;
  if (source.dtype() != input.dtype()) {
    fail(op, ": expected a source of the input's dtype ", input.dtype(), ", but got ",
         source.dtype());
  }
  const DType dtype = compute_type(input.dtype());
  const bool adds = reduction == ScatterReduction::Sum || reduction == ScatterReduction::Mean;
  if (reduction == ScatterReduction::Prod) check_on_cpu(op, input, "the reduction 'prod'");
  if (!adds && !is_float32_or_64(dtype) && dtype != DType::Int64) {
    fail<ErrorKind::NotImplemented>(op, ": prod, amax and amin take real tensors, but got ",
                                    input.dtype());
  }
  if (reduction == ScatterReduction::Mean && input.dtype() == DType::Bool) {
    fail<ErrorKind::NotImplemented>(op, ": mean is not defined for bool tensors");
  }
  for (int d = 0; at.per_element() && source.dim() == index.dim() && d < index.dim(); ++d) {
    if (source.size(d) > index.size(d)) source = narrow(source, d, 0, index.size(d));
  }
  source = to(source, dtype);
  const bool only_adds = adds || index.numel() == 0;
  Tensor result =
      to(input, input.device(), dtype, MemoryFormat::Contiguous, only_adds || !include_self);
  if (!include_self) {
    const Tensor identity =
        full({}, identity_of(reduction, dtype), {.dtype = dtype, .device = input.device()});
    at.write(IndexWrite::Assign, result, index, expand(identity, source.sizes()));
  }
  const IndexWrite how = reduction == ScatterReduction::Prod   ? IndexWrite::Multiply
                         : reduction == ScatterReduction::Amax ? IndexWrite::Maximum
                                                               : IndexWrite::Minimum;
  result = only_adds ? at.write(IndexWrite::Add, result, index, source)
                     : fold_placed(at, how, result, index, source);
  if (reduction == ScatterReduction::Mean && index.numel() > 0) {
    result = divide_by_counts(at, result, index, source, include_self);
  }
  return to(result, input.dtype());
}

}  // namespace

Tensor scatter_reduce(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src,
                      ScatterReduction reduction, bool include_self) {
  if (has_op_mode()) {
    return call_in_mode(kScatterReduce, scatter_reduce, input, dim, index, src, reduction,
                        include_self);
  }
  return reduce_placed({&kScatterReduce, dim}, input, index, src, reduction, include_self);
}

Tensor scatter_reduce_(const Tensor& input, std::int64_t dim, const Tensor& index,
                       const Tensor& src, ScatterReduction reduction, bool include_self) {
  return overwrite("scatter_reduce_", input, {src}, [&](const Tensor& x) {
    return reduce_placed({&kScatterReduce, dim}, x, index, src, reduction, include_self);
  });
}

Tensor index_reduce(const Tensor& input, std::int64_t dim, const Tensor& index,
                    const Tensor& source, ScatterReduction reduction, bool include_self) {
  if (has_op_mode()) {
    return call_in_mode(kIndexReduce, index_reduce, input, dim, index, source, reduction,
                        include_self);
  }
  return reduce_placed({&kIndexReduce, dim}, input, index, source, reduction, include_self);
}

Tensor index_reduce_(const Tensor& input, std::int64_t dim, const Tensor& index,
                     const Tensor& source, ScatterReduction reduction, bool include_self) {
  return overwrite("index_reduce_", input, {source}, [&](const Tensor& x) {
    return reduce_placed({&kIndexReduce, dim}, x, index, source, reduction, include_self);
  });
}

}  // namespace steppe
