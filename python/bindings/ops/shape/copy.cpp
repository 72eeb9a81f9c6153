#include "steppe/ops/shape/copy.h"

#include "bindings/io/data.h"
#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

// `non_blocking` only permits a copy to return early, so it never changes a result.
Tensor convert(const Tensor& self, std::optional<Device> device, std::optional<DType> dtype,
               bool /*non_blocking*/, bool copy, std::optional<MemoryFormat> format) {
  const DType type = dtype.value_or(self.dtype());
  if (loses_imaginary_part(self, type)) {
    return convert(real_with_warning(self), device, dtype, false, true, format);
  }
  return to(self, device.value_or(self.device()), type, format.value_or(MemoryFormat::Preserve),
            copy);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  using Format = std::optional<MemoryFormat>;
  bind.method(
      "copy_",
      [](const Tensor& self, const TensorOrScalar& source, bool /*non_blocking*/) {
        const Tensor& values = source.tensor();
        if (loses_imaginary_part(values, self.dtype()))
          return copy_(self, real_with_warning(values));
        return copy_(self, values);
      },
      "self"_a, "src"_a, "non_blocking"_a = false,
      "Copies `src` into this tensor, broadcast and converted.");
  bind.method("fill_", fill_, "self"_a, "value"_a, "Sets every element to `value`.");
  bind.function_and_method("zero_", zero_, "Sets every element to zero.");
  bind.as(OpKind::Computes)
      .function_and_method("clone", clone, "input"_a, nb::kw_only(),
                           "memory_format"_a = MemoryFormat::Preserve,
                           "A copy that keeps its history.");
  bind.kind = OpKind::MaybeView;
  bind.method("contiguous", contiguous, "self"_a, nb::kw_only(),
              "memory_format"_a = MemoryFormat::Contiguous,
              "This tensor if it is packed in the format's order, else a copy that is.");

  bind.method("to", convert, "self"_a, "device"_a = nb::none(), "dtype"_a = nb::none(),
              "non_blocking"_a = false, "copy"_a = false, nb::kw_only(),
              "memory_format"_a = nb::none(),
              "This tensor if it has the device, dtype and format already, else a copy that does.");
  bind.method(
      "to",
      [](const Tensor& self, DType dtype, bool non_blocking, bool copy, Format format) {
        return convert(self, {}, dtype, non_blocking, copy, format);
      },
      "self"_a, "dtype"_a, "non_blocking"_a = false, "copy"_a = false, nb::kw_only(),
      "memory_format"_a = nb::none());
  bind.method(
      "to",
      [](const Tensor& self, const Tensor& other, bool non_blocking, bool copy, Format format) {
        return convert(self, other.device(), other.dtype(), non_blocking, copy, format);
      },
      "self"_a, "other"_a, "non_blocking"_a = false, "copy"_a = false, nb::kw_only(),
      "memory_format"_a = nb::none());
  bind.method(
      "type_as",
      [](const Tensor& self, const Tensor& other) {
        return convert(self, other.device(), other.dtype(), false, false, {});
      },
      "self"_a, "other"_a, "`to` the device and dtype of `other`.");
  bind.as(OpKind::Other)
      .method(
          "cuda",
          [](const Tensor& self, std::optional<Device> device, bool non_blocking, Format format) {
            if (device && !device->is_cuda()) {
              detail::fail("cuda: expected a CUDA device, but got ", *device);
            }
            return convert(self, device.value_or(Device{DeviceType::Cuda}), {}, non_blocking, false,
                           format);
          },
          "self"_a, "device"_a = nb::none(), "non_blocking"_a = false,
          "memory_format"_a = nb::none(), "`to` a GPU.");

  const auto shorthand = [&](const char* name, std::optional<Device> device,
                             std::optional<DType> dtype) {
    const std::string doc = dtype ? detail::join({"`to(steppe.", *dtype, ")`."}) : "`to(\"cpu\")`.";
    bind.method(
        name,
        [device, dtype](const Tensor& self, Format format) {
          return convert(self, device, dtype, false, false, format);
        },
        "self"_a, nb::kw_only(), "memory_format"_a = nb::none(), doc.c_str());
  };
  shorthand("cpu", Device{}, {});
  for (const detail::DTypeInfo& info : detail::kDTypes) {
    if (*info.method) shorthand(info.method, {}, info.dtype);
  }
}

}  // namespace steppe::python
