#pragma once

#include "bindings/runtime/tensor_object.h"

namespace steppe::python {

// The tensor's grad_fn, or None.
nb::object grad_fn_object(const Tensor& tensor);

}  // namespace steppe::python
