#include <cmath>

#include "bindings/io/data.h"
#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/user_warnings.h"

namespace steppe::python {
namespace {

#define STEPPE_OPTIONS \
  nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), "requires_grad"_a = false
#define STEPPE_FORMAT "memory_format"_a = MemoryFormat::Preserve

// zeros, zeros_like and new_zeros, for example.
void bind_uniform(Binder& bind, const char* name, Tensor (*make)(IntList, const TensorOptions&),
                  Tensor (*make_like)(const Tensor&, const TensorOptions&), const char* contents) {
  const std::string doc = detail::join({"A tensor of ", contents, "."});
  bind.function(
      name,
      [make](IntList size, OptionalDType dtype, OptionalDevice device, bool requires_grad,
             MemoryFormat format) {
        return make(size, tensor_options(dtype, device, requires_grad, format));
      },
      "size"_a, STEPPE_OPTIONS, STEPPE_FORMAT, doc.c_str());
  bind.function(
      name,
      [make](const nb::args& size, OptionalDType dtype, OptionalDevice device, bool requires_grad,
             MemoryFormat format) {
        return make(sizes_from(size), tensor_options(dtype, device, requires_grad, format));
      },
      "size"_a, STEPPE_OPTIONS, STEPPE_FORMAT);
  bind.function(
      detail::join({name, "_like"}).c_str(),
      [make_like](const Tensor& input, OptionalDType dtype, OptionalDevice device,
                  bool requires_grad, MemoryFormat format) {
        return make_like(input, options_like(input, dtype, device, requires_grad, format));
      },
      "input"_a, STEPPE_OPTIONS, STEPPE_FORMAT,
      detail::join({doc, " It has the input's shape, layout, dtype and device."}).c_str());
  const std::string method = detail::join({"new_", name});
  bind.method(
      method.c_str(),
      [make](const Tensor& self, IntList size, OptionalDType dtype, OptionalDevice device,
             bool requires_grad) {
        return make(size, options_like(self, dtype, device, requires_grad));
      },
      "self"_a, "size"_a, STEPPE_OPTIONS,
      detail::join({doc, " It has this one's dtype and device."}).c_str());
  bind.make_variadic(method.c_str());
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root().def("_default_device",
                  [] { return detail::thread_default_device.value_or(Device{}); });
  bind.root().def(
      "_set_default_device", [](OptionalDevice device) { detail::thread_default_device = device; },
      "device"_a.none());

  bind_uniform(bind, "empty", empty, empty_like, "unset elements");
  bind_uniform(bind, "zeros", zeros, zeros_like, "zeros");
  bind_uniform(bind, "ones", ones, ones_like, "ones");

  bind.function(
      "full",
      [](IntList size, Scalar value, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return full(size, value, tensor_options(dtype, device, requires_grad));
      },
      "size"_a, "fill_value"_a, STEPPE_OPTIONS, "A tensor filled with one value.");
  bind.function(
      "full_like",
      [](const Tensor& input, Scalar value, OptionalDType dtype, OptionalDevice device,
         bool requires_grad, MemoryFormat format) {
        return full_like(input, value, options_like(input, dtype, device, requires_grad, format));
      },
      "input"_a, "fill_value"_a, STEPPE_OPTIONS, STEPPE_FORMAT,
      "`full`, with the input's shape, layout, dtype and device.");
  bind.method(
      "new_full",
      [](const Tensor& self, IntList size, Scalar value, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return full(size, value, options_like(self, dtype, device, requires_grad));
      },
      "self"_a, "size"_a, "fill_value"_a, STEPPE_OPTIONS,
      "`full`, with this tensor's dtype and device.");
  bind.method(
      "new_tensor",
      [](const Tensor& self, nb::handle data, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return tensor_from_data(data, options_like(self, dtype, device, requires_grad), true);
      },
      "self"_a, "data"_a, STEPPE_OPTIONS, "`tensor`, with this tensor's dtype and device.");

  bind.function(
      "arange",
      [](Scalar end, OptionalDType dtype, OptionalDevice device, bool requires_grad) {
        return arange(0, end, 1, tensor_options(dtype, device, requires_grad));
      },
      "end"_a, STEPPE_OPTIONS,
      "The values from `start` (or 0) up to but not including `end`, `step` apart.");
  bind.function(
      "arange",
      [](Scalar start, Scalar end, Scalar step, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        if (dtype && detail::is_integer(*dtype) &&
            std::trunc(step.to_double()) != step.to_double()) {
          warn(detail::join({"arange: the step ", step, " loses its fraction in ", *dtype}));
        }
        return arange(start, end, step, tensor_options(dtype, device, requires_grad));
      },
      "start"_a, "end"_a, "step"_a = 1, STEPPE_OPTIONS);
  bind.function(
      "linspace",
      [](Scalar start, Scalar end, std::int64_t steps, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return linspace(start, end, steps, tensor_options(dtype, device, requires_grad));
      },
      "start"_a, "end"_a, "steps"_a, STEPPE_OPTIONS,
      "Evenly spaced values, with both ends included.");
  // An end that requires grad is no Scalar. It is read as `float` reads it, with a warning.
  bind.function(
      "linspace",
      [](double start, double end, std::int64_t steps, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return linspace(start, end, steps, tensor_options(dtype, device, requires_grad));
      },
      "start"_a, "end"_a, "steps"_a, STEPPE_OPTIONS);
  bind.function(
      "logspace",
      [](double start, double end, std::int64_t steps, double base, OptionalDType dtype,
         OptionalDevice device, bool requires_grad) {
        return logspace(start, end, steps, base, tensor_options(dtype, device, requires_grad));
      },
      "start"_a, "end"_a, "steps"_a, "base"_a = 10.0, STEPPE_OPTIONS,
      "`base` to the powers that `linspace` gives.");
  bind.function(
      "scalar_tensor",
      [](Scalar value, OptionalDType dtype, OptionalDevice device, bool requires_grad) {
        return full({}, value,
                    tensor_options(dtype.value_or(default_dtype()), device, requires_grad));
      },
      "s"_a, STEPPE_OPTIONS, "A 0-d tensor, of the default dtype whatever the number's.");
  bind.function(
      "empty_strided",
      [](IntList size, IntList stride, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return empty_strided(size, stride, tensor_options(dtype, device, requires_grad));
      },
      "size"_a, "stride"_a, STEPPE_OPTIONS, "`empty`, with these strides.");
  bind.method(
      "new_empty_strided",
      [](const Tensor& self, IntList size, IntList stride, OptionalDType dtype,
         OptionalDevice device, bool requires_grad) {
        return empty_strided(size, stride, options_like(self, dtype, device, requires_grad));
      },
      "self"_a, "size"_a, "stride"_a, STEPPE_OPTIONS,
      "`empty_strided`, with this tensor's dtype and device.");
  bind.function(
      "empty_permuted",
      [](IntList size, IntList order, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return empty_permuted(size, order, tensor_options(dtype, device, requires_grad));
      },
      "size"_a, "physical_layout"_a, STEPPE_OPTIONS,
      "`empty`, with the dimensions in this order in memory.");
  bind.function(
      "eye",
      [](std::int64_t rows, std::optional<std::int64_t> columns, OptionalDType dtype,
         OptionalDevice device, bool requires_grad) {
        return eye(rows, columns.value_or(rows), tensor_options(dtype, device, requires_grad));
      },
      "n"_a, "m"_a = nb::none(), STEPPE_OPTIONS,
      "A matrix with ones on its diagonal and zeros elsewhere.");
}

#undef STEPPE_OPTIONS
#undef STEPPE_FORMAT

}  // namespace steppe::python
