#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/tensor.h"

// Views that read their input's memory anew. The elements of one may overlap.
namespace steppe {

// Windows of `size` elements along `dim`, `step` apart. A new last dimension runs through each.
Tensor unfold(const Tensor& input, std::int64_t dim, std::int64_t size, std::int64_t step);

// Any geometry that stays inside the input's storage. The offset counts from the storage's start,
// and is the input's unless given.
Tensor as_strided(const Tensor& input, IntList sizes, IntList strides,
                  std::optional<std::int64_t> storage_offset = {});

// The same bytes as another dtype, with no grad_fn. For another element size, the last dimension
// must be contiguous, and its size changes.
Tensor view_as_dtype(const Tensor& input, DType dtype);

}  // namespace steppe
