#pragma once

#include "bindings/runtime/tensor_object.h"
#include "steppe/ops/shape/factory.h"

namespace steppe::python {

// Shares the memory of a NumPy array.
Tensor tensor_from_array(nb::handle array);

// From a tensor, an array, a number or nested sequences. Without `copy`, it shares where it can.
Tensor tensor_from_data(nb::handle data, const TensorOptions& options, bool copy);

// A conversion from complex to real is an error in C++, and in Python a warning, as in PyTorch.
inline bool loses_imaginary_part(const Tensor& source, DType dtype) {
  return is_complex(source.dtype()) && !is_complex(dtype) && dtype != DType::Bool;
}
Tensor real_with_warning(const Tensor& source);

}  // namespace steppe::python
