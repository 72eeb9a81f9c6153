#pragma once

#include "bindings/runtime/tensor_object.h"
#include "steppe/ops/shape/factory.h"

namespace steppe::python {

// Shares the memory of a NumPy array.
Tensor tensor_from_array(nb::handle array);

// From a tensor, an array, a number or nested sequences. Without `copy`, it shares where it can.
Tensor tensor_from_data(nb::handle data, const TensorOptions& options, bool copy);

}  // namespace steppe::python
