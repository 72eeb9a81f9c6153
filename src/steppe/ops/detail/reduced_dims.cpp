#include "steppe/ops/detail/reduced_dims.h"

#include "steppe/backend/calls/reduce.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {

ReducedDims ReducedDims::of(const char* op, const Tensor& input, IntList dims, bool keepdim) {
  const std::uint64_t every = (std::uint64_t{1} << input.dim()) - 1;
  return {dims.empty() ? every : dim_mask(op, dims, input.dim()) & every, keepdim};
}

Dims ReducedDims::list() const {
  Dims dims;
  for (int dim = 0; mask >> dim != 0; ++dim) {
    if (contains(dim)) dims.push_back(dim);
  }
  return dims;
}

std::int64_t ReducedDims::term_count(IntList sizes) const {
  std::int64_t count = 1;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    if (contains(dim)) count *= sizes[dim];
  }
  return count;
}

Dims ReducedDims::result_sizes(IntList sizes) const {
  Dims result;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    if (!contains(dim)) {
      result.push_back(sizes[dim]);
    } else if (keepdim) {
      result.push_back(1);
    }
  }
  return result;
}

Tensor ReducedDims::reduce(Reduction reduction, const Tensor& input, DType dtype, double divisor,
                           const Tensor& centre) const {
  Tensor result = allocate(result_sizes(input.sizes()), dtype, input.device());
  launch<kernel::Reduce>(params(reduction, divisor), {.values = result, .positions = Tensor()},
                         {.source = input, .centre = centre});
  return result;
}

Tensor ReducedDims::restore(const Tensor& result, IntList sizes) const {
  return keepdim ? result : reshape(result, keeping().result_sizes(sizes));
}

Tensor ReducedDims::spread(const Tensor& result, IntList sizes) const {
  if (wants_grad(result)) return expand(restore(result, sizes), sizes);
  // With no grad_fn to keep, one alias does the work of both views.
  Dims strides;
  const std::int64_t* next = result.strides().data();
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    strides.push_back(contains(dim) ? 0 : *next);
    if (keepdim || !contains(dim)) ++next;
  }
  return alias(result, sizes, strides, result.storage_offset());
}

}  // namespace steppe::detail
