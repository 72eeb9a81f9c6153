#pragma once

#include <cstdint>
#include <span>

#include "steppe/core/tensor.h"

// Python's `x[...]` and `x[...] = value`.
namespace steppe::detail {

struct Subscript {
  enum class Kind : std::uint8_t { Integer, Slice, NewDim, Ellipsis, Indices };

  Kind kind = Kind::Integer;
  std::int64_t start = 0;  // or the integer
  std::int64_t stop = 0;
  std::int64_t step = 1;
  Tensor indices = {};
};

// Indices hold integers, or are a mask over as many dimensions as they have.
// A view, unless a subscript is a tensor.
Tensor get_item(const Tensor& input, std::span<const Subscript> subscripts);
void set_item(const Tensor& target, std::span<const Subscript> subscripts, const Tensor& value,
              bool accumulates = false);

}  // namespace steppe::detail
