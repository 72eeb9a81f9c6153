#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "steppe/core/tensor.h"

namespace steppe {

// As in `zeros({2, 3}, {.dtype = DType::Float64, .requires_grad = true})`. What is left out comes
// from the model tensor, the value or the defaults.
struct TensorOptions {
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
  MemoryFormat format = MemoryFormat::Preserve;
};

Tensor empty(IntList sizes, const TensorOptions& options = {});
Tensor zeros(IntList sizes, const TensorOptions& options = {});
Tensor ones(IntList sizes, const TensorOptions& options = {});
Tensor full(IntList sizes, Scalar value, const TensorOptions& options = {});

Tensor empty_strided(IntList sizes, IntList strides, const TensorOptions& options = {});
// Dense, with the dimensions in this order in memory, the outermost first.
Tensor empty_permuted(IntList sizes, IntList order, const TensorOptions& options = {});

Tensor empty_like(const Tensor& model, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& model, const TensorOptions& options = {});
Tensor ones_like(const Tensor& model, const TensorOptions& options = {});
Tensor full_like(const Tensor& model, Scalar value, const TensorOptions& options = {});

Tensor arange(Scalar start, Scalar end, Scalar step = 1, const TensorOptions& options = {});
Tensor linspace(Scalar start, Scalar end, std::int64_t steps, const TensorOptions& options = {});
// `base` to the powers that linspace gives.
Tensor logspace(double start, double end, std::int64_t steps, double base = 10,
                const TensorOptions& options = {});
Tensor eye(std::int64_t rows, std::int64_t columns, const TensorOptions& options = {});

// Copies row-major host values.
Tensor from_values(const void* values, std::int64_t count, DType dtype, IntList sizes);
template <std::ranges::contiguous_range Values>
Tensor tensor(const Values& values, IntList sizes) {
  return from_values(std::ranges::data(values), std::ranges::ssize(values),
                     detail::dtype_of<std::ranges::range_value_t<Values>>, sizes);
}

// Views the caller's memory. `release` runs when the last tensor that uses it is gone.
Tensor from_memory(void* data, IntList sizes, IntList strides, DType dtype, Device device = {},
                   std::function<void()> release = {});

namespace detail {

// Sets `requires_grad` on a factory's finished result.
Tensor finish_factory(Tensor result, const TensorOptions& options);

}  // namespace detail
}  // namespace steppe
