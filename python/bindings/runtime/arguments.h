#pragma once

#include <optional>

#include "bindings/runtime/casters.h"
#include "steppe/dispatch/modes.h"
#include "steppe/ops/shape/factory.h"

// Argument and result forms that several families share.
namespace steppe::python {

using OptionalInt = std::optional<std::int64_t>;
using OptionalDType = std::optional<DType>;
using OptionalDevice = std::optional<Device>;

// For a factory, which follows the default device.
inline TensorOptions tensor_options(std::optional<DType> dtype, std::optional<Device> device,
                                    bool requires_grad,
                                    MemoryFormat format = MemoryFormat::Preserve) {
  return {dtype, device ? device : detail::thread_default_device, requires_grad, format};
}

// For a factory that takes what is left out from a model tensor.
inline TensorOptions options_like(const Tensor& model, OptionalDType dtype, OptionalDevice device,
                                  bool requires_grad,
                                  MemoryFormat format = MemoryFormat::Preserve) {
  return {dtype.value_or(model.dtype()), device.value_or(model.device()), requires_grad, format};
}

// Sizes given as `f(2, 3)` or as `f((2, 3))`.
detail::Dims sizes_from(const nb::args& args);

// Tensors given as `f(a, b)` or as `f([a, b])`.
std::vector<Tensor> tensors_from(const char* op, const nb::args& args);

// A named tuple, whose class is in steppe._tuples.
nb::object named_tuple(const char* type, const nb::tuple& items);

// The named tuple (values, indices).
nb::object named_pair(const Tensor& values, const Tensor& indices);

}  // namespace steppe::python
