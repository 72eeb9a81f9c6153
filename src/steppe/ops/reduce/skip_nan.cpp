#include "steppe/ops/reduce/summary.h"

#include "steppe/graph/graph.h"
#include "steppe/ops/detail/reduced_dims.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

using namespace detail;

namespace {

Tensor sum_of_numbers(const Tensor& input, ReducedDims over, DType dtype) {
  Tensor result = over.reduce(Reduction::NanSum, input, dtype);
  if (wants_grad(input)) {
    record("NansumBackward0", {result}, {input}, {input}, [over](Backward& b) {
      const Tensor x = b.saved(0);
      b.give(0, where(isnan(x), 0, over.restore(b.grad(), x.sizes())));
    });
  }
  return result;
}

}  // namespace

std::pair<Tensor, Tensor> var_mean(const Tensor& input, IntList dims, double correction,
                                   bool keepdim) {
  return {var(input, dims, correction, keepdim), mean(input, dims, keepdim)};
}

std::pair<Tensor, Tensor> std_mean(const Tensor& input, IntList dims, double correction,
                                   bool keepdim) {
  return {std_dev(input, dims, correction, keepdim), mean(input, dims, keepdim)};
}

std::pair<Tensor, Tensor> aminmax(const Tensor& input, IntList dims, bool keepdim) {
  return {amin(input, dims, keepdim), amax(input, dims, keepdim)};
}

Tensor nansum(const Tensor& input, IntList dims, bool keepdim, std::optional<DType> dtype) {
  if (!is_floating(input.dtype())) return sum(input, dims, keepdim, dtype);
  const DType type = dtype.value_or(input.dtype());
  if (!is_floating(type)) return sum(where(isnan(input), 0, input), dims, keepdim, type);
  return sum_of_numbers(input, ReducedDims::of("nansum", input, dims, keepdim), type);
}

Tensor nanmean(const Tensor& input, IntList dims, bool keepdim, std::optional<DType> dtype) {
  const DType type = dtype.value_or(input.dtype());
  if (!is_floating(input.dtype()) || !is_floating(type)) {
    fail("nanmean: expected floating dtypes, but got ", input.dtype(), " and ", type);
  }
  const Tensor present = input == input;  // NOLINT(misc-redundant-expression): false at NaN
  const auto over = ReducedDims::of("nanmean", input, dims, keepdim);
  const DType wide = compute_type(type);
  return to(sum_of_numbers(input, over, wide) / over.reduce(Reduction::Sum, present, wide), type);
}

}  // namespace steppe
