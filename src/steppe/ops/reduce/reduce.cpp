#include "steppe/ops/reduce/reduce.h"

#include <algorithm>

#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/reduced_dims.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kSum{"sum", "SumBackward0"};
constexpr Op kMean{"mean", "MeanBackward0"};
constexpr Op kProd{"prod", "ProdBackward0"};
constexpr Op kNansum{"nansum", "NansumBackward0"};
constexpr Op kAny{"any"};
constexpr Op kAll{"all"};

// The kernel converts each term to the accumulator's type, which would truncate 0.5 to false.
Tensor accumulate(Reduction reduction, const Tensor& input, ReducedDims over,
                  std::optional<DType> dtype) {
  if (dtype == DType::Bool) return over.reduce(reduction, to(input, DType::Bool), DType::Bool);
  if (is_wide_unsigned(input.dtype()) || (dtype && is_wide_unsigned(*dtype))) [[unlikely]] {
    const DType type = dtype.value_or(DType::Int64);
    const DType wide = is_integer(type) ? DType::Int64 : type;
    return to(over.reduce(reduction, to(input, wide), wide), type);
  }
  const DType natural = is_differentiable(input.dtype()) ? input.dtype() : DType::Int64;
  return over.reduce(reduction, input, dtype.value_or(natural));
}

Tensor sum_over(const Tensor& input, ReducedDims over, std::optional<DType> dtype) {
  Tensor result = accumulate(Reduction::Sum, input, over, dtype);
  if (wants_grad(input)) {
    record(kSum.node_name, {result}, {input}, {},
           [over](Backward& b) { b.give(0, over.spread(b.grad(), b.input_sizes(0))); });
  }
  return result;
}

Tensor sum_of_numbers(const Tensor& input, ReducedDims over, DType dtype) {
  Tensor result = over.reduce(Reduction::NanSum, input, dtype);
  if (wants_grad(input)) {
    record(kNansum.node_name, {result}, {input}, {input}, [over](Backward& b) {
      const Tensor x = b.saved(0);
      b.give(0, where(isnan(x), 0, over.restore(b.grad(), x.sizes())));
    });
  }
  return result;
}

// For each element, the product of the others in its group. Zeros are set aside, not divided by.
Tensor product_of_others(const Tensor& x, IntList dims) {
  const Tensor is_zero = eq(x, 0);
  const Tensor factors = where(is_zero, 1, x);
  if (!wants_grad(x)) {
    const Tensor product = prod(factors, dims, true), zeros = sum(is_zero, dims, true, x.dtype());
    return div_(where(is_zero, product * (zeros == 1), product * (zeros == 0)), factors);
  }
  const Tensor without_zeros = prod(factors, dims, true) / factors;
  const Tensor other_zero_count = sum(is_zero, dims, true) - to(is_zero, DType::Int64);
  // Its value is zero, but it carries the second derivative with respect to a lone other zero.
  const Tensor zeros = where(is_zero, x, 0);
  const Tensor other_zero = sum(zeros, dims, true) - zeros;
  return without_zeros *
         where(other_zero_count == 0, 1, where(other_zero_count == 1, other_zero, 0));
}

// Halves are multiplied until one element is left. The gradient is that of the products.
Tensor complex_product_over(const Tensor& input, ReducedDims over) {
  const Dims dims = over.list(), sizes = over.result_sizes(input.sizes());
  const int64_t count = over.term_count(input.sizes());
  if (count <= 1) return view(sum_over(input, over, {}) + (1 - count), sizes);
  Dims order = dims, stacked{count};
  for (int d = 0; d < input.dim(); ++d) {
    if (!over.contains(d)) order.push_back(d);
  }
  stacked.append(sizes);
  Tensor factors = reshape(permute(input, order), stacked), odd;
  for (int64_t left = count; left > 1; left /= 2) {
    if (left % 2 != 0) odd = odd.defined() ? odd * select(factors, 0, -1) : select(factors, 0, -1);
    factors = narrow(factors, 0, 0, left / 2) * narrow(factors, 0, left / 2, left / 2);
  }
  return contiguous(odd.defined() ? select(factors, 0, 0) * odd : select(factors, 0, 0));
}

Tensor reduce_truth(const char* op, Reduction reduction, const Tensor& input, IntList dims,
                    bool keepdim) {
  const auto over = ReducedDims::of(op, input, dims, keepdim);
  const DType dtype = input.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  if (input.numel() == 0) {
    return full(over.result_sizes(input.sizes()), reduction == Reduction::Min,
                {.dtype = dtype, .device = input.device()});
  }
  // The extremes of bytes are zero exactly when those of their truth values are.
  const Tensor bytes = input.dtype() == dtype ? input : to(input, DType::Bool);
  const Tensor extreme = over.reduce(reduction, bytes, dtype);
  return dtype == DType::Bool ? extreme : minimum(extreme, 1);
}

}  // namespace

Tensor sum(const Tensor& input, IntList dims, bool keepdim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kSum, sum, input, dims, keepdim, dtype);
  return sum_over(input, ReducedDims::of("sum", input, dims, keepdim), dtype);
}

Tensor sum_to_size(const Tensor& input, IntList sizes) {
  // As in PyTorch, an empty size always sums, which makes integers int64.
  if (input.sizes() == sizes && (!sizes.empty() || is_differentiable(input.dtype()))) return input;
  if (!broadcasts_to(sizes, input.sizes())) {
    fail("sum_to_size: expected sizes that broadcast to the input's shape ", input.sizes(),
         ", but got ", sizes);
  }
  const std::size_t leading = input.sizes().size() - sizes.size();
  ReducedDims over = {(std::uint64_t{1} << leading) - 1, false};
  for (std::size_t dim = leading; dim < input.sizes().size(); ++dim) {
    if (sizes[dim - leading] == input.sizes()[dim]) continue;
    over.mask |= std::uint64_t{1} << dim;
    over.keepdim = true;
  }
  Tensor result = sum_over(input, over, {});
  return over.keepdim && leading > 0 ? view(result, sizes) : result;
}

Tensor mean(const Tensor& input, IntList dims, bool keepdim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kMean, mean, input, dims, keepdim, dtype);
  const DType type = dtype.value_or(input.dtype());
  if (!is_differentiable(type)) fail("mean: expected a floating or complex dtype, but got ", type);
  const auto over = ReducedDims::of("mean", input, dims, keepdim);
  const auto count = static_cast<double>(over.term_count(input.sizes()));
  Tensor result = over.reduce(Reduction::Sum, input, type, count);
  if (wants_grad(input)) {
    record(kMean.node_name, {result}, {input}, {}, [over, count](Backward& b) {
      b.give(0, over.spread(b.grad() / std::max(count, 1.0), b.input_sizes(0)));
    });
  }
  return result;
}

Tensor prod(const Tensor& input, IntList dims, bool keepdim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kProd, prod, input, dims, keepdim, dtype);
  const auto over = ReducedDims::of("prod", input, dims, keepdim);
  if (const DType type = dtype.value_or(input.dtype()); is_complex(type)) {
    return complex_product_over(to(input, type), over);
  }
  Tensor result = accumulate(Reduction::Product, input, over, dtype);
  if (wants_grad(input)) {
    record(kProd.node_name, {result}, {input}, {input}, [over](Backward& b) {
      const Tensor x = to(b.saved(0), compute_type(b.grad().dtype()));
      b.give(0, over.restore(b.grad(), x.sizes()) * product_of_others(x, over.list()));
    });
  }
  return result;
}

Tensor nansum(const Tensor& input, IntList dims, bool keepdim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kNansum, nansum, input, dims, keepdim, dtype);
  if (!is_differentiable(input.dtype())) return sum(input, dims, keepdim, dtype);
  const DType type = dtype.value_or(input.dtype());
  if (!is_floating(type) || is_complex(input.dtype()))
    return sum(where(isnan(input), 0, input), dims, keepdim, type);
  return sum_of_numbers(input, ReducedDims::of("nansum", input, dims, keepdim), type);
}

Tensor nanmean(const Tensor& input, IntList dims, bool keepdim, std::optional<DType> dtype) {
  const DType type = dtype.value_or(input.dtype());
  if (is_complex(type) && is_differentiable(input.dtype())) {
    return nansum(input, dims, keepdim, type) / sum(logical_not(isnan(input)), dims, keepdim);
  }
  if (!is_floating(input.dtype()) || !is_floating(type)) {
    fail("nanmean: expected floating dtypes, but got ", input.dtype(), " and ", type);
  }
  const Tensor present = input == input;  // NOLINT(misc-redundant-expression): false at NaN
  const auto over = ReducedDims::of("nanmean", input, dims, keepdim);
  const DType wide = compute_type(type);
  return to(sum_of_numbers(input, over, wide) / over.reduce(Reduction::Sum, present, wide), type);
}

Tensor any(const Tensor& input, IntList dims, bool keepdim) {
  if (has_op_mode()) return call_in_mode(kAny, any, input, dims, keepdim);
  return reduce_truth("any", Reduction::Max, input, dims, keepdim);
}

Tensor all(const Tensor& input, IntList dims, bool keepdim) {
  if (has_op_mode()) return call_in_mode(kAll, all, input, dims, keepdim);
  return reduce_truth("all", Reduction::Min, input, dims, keepdim);
}

bool equal(const Tensor& input, const Tensor& other) {
  return input.sizes() == other.sizes() && item(all(eq(input, other))).to_bool();
}

bool allclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan) {
  const NoGrad no_grad;
  return item(all(isclose(input, other, rtol, atol, equal_nan))).to_bool();
}

}  // namespace steppe
