#pragma once

#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/observer.h"

namespace steppe::detail {

// The number to copy to every element of `target`. It must fit, except that PyTorch lets a lone
// half-precision element round to infinity, and masks are made that way.
inline Tensor fill_value_for(const char* op, Scalar value, const Tensor& target) {
  if (is_half(target.dtype()) && target.numel() == 1) return number(value);
  return number_as(op, value, target.dtype());
}

// A 0-d tensor must fit too. It is checked where that costs no wait for a GPU, and no plan.
inline void check_fill_tensor(const char* op, const Tensor& value, DType dtype) {
  if (value.dtype() == dtype || !value.device().is_cpu() || observer()) return;
  check_range(op, load_scalar(value.impl().data(), value.dtype()), dtype);
}

}  // namespace steppe::detail
