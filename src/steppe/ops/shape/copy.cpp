#include "steppe/ops/shape/copy.h"

#include "steppe/backend/calls/elementwise.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/fill_value.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

Tensor write(const char* op, const char* node_name, const Tensor& target, const Tensor& source) {
  const bool recording = wants_grad(target, source) && is_differentiable(target.dtype());
  check_writable(op, target, recording);
  if (!broadcasts_to(source.sizes(), target.sizes())) {
    fail(op, ": a source of shape ", source.sizes(), " does not broadcast to the target's shape ",
         target.sizes());
  }
  if (!may_overlap(target, source)) {
    launch<kernel::Copy>({target}, {source});
  } else if (!same_elements(target, source)) {
    launch<kernel::Copy>({target}, {clone(source)});
  }
  if (recording) {
    record(node_name, {target}, {target, source}, {}, [](Backward& b) {
      if (b.wants(0)) b.give(0, zero_gradient(b.input_type(0)));
      b.give(1, b.grad());
    });
    rewrite_grad_fn(target);
  }
  return target;
}

// Writing one value to a place many times is well defined, so a fill may take an expanded target.
Tensor fill(const char* op, const char* node_name, const Tensor& target, const Tensor& value) {
  if (target.is_contiguous() || wants_grad(target, value))
    return write(op, node_name, target, value);
  Tensor distinct = target;
  for (int d = 0; d < target.dim(); ++d) {
    if (target.strides()[d] == 0) distinct = narrow(distinct, d, 0, 1);
  }
  write(op, node_name, distinct, value);
  return target;
}

Tensor copied(const char* op, const char* node_name, const Tensor& input, Device device,
              DType dtype, MemoryFormat format) {
  Tensor result;
  if (format != MemoryFormat::Preserve) {
    result = allocate(input.sizes(), format_strides(op, input.sizes(), format), dtype, device);
  } else {
    result = allocate_like(input, dtype, device);
  }
  launch<kernel::Copy>({result}, {input});
  if (wants_grad(input) && is_differentiable(dtype)) {
    record(node_name, {result}, {input}, {}, [](Backward& b) { b.give(0, b.grad()); });
  }
  return result;
}

}  // namespace

Tensor copy_(const Tensor& target, const Tensor& source) {
  return write("copy_", "CopyBackwards", target, source);
}

Tensor fill_(const Tensor& target, const TensorOrScalar& value) {
  const Tensor& source = value.tensor();
  if (source.dim() != 0) {
    fail("fill_: expected a number or a 0-d tensor, but got a tensor of shape ", source.sizes());
  }
  if (!source.impl().is_number) return fill("fill_", "FillBackward1", target, source);
  const Tensor element = fill_value_for("fill_", item(source), target);
  return fill("fill_", "FillBackward0", target, element);
}

Tensor zero_(const Tensor& target) {
  return fill("zero_", "ZeroBackward0", target, number_as("zero_", 0, target.dtype()));
}

Tensor clone(const Tensor& input, MemoryFormat format) {
  return copied("clone", "CloneBackward0", input, input.device(), input.dtype(), format);
}

Tensor contiguous(const Tensor& input, MemoryFormat format) {
  if (input.is_contiguous(format)) return input;
  if (format == MemoryFormat::Preserve) fail("contiguous: preserve_format names no layout here");
  return copied("contiguous", "CloneBackward0", input, input.device(), input.dtype(), format);
}

Tensor to(const Tensor& input, DType dtype) { return to(input, input.device(), dtype); }

Tensor to(const Tensor& input, Device device) { return to(input, device, input.dtype()); }

Tensor to(const Tensor& input, Device device, DType dtype, MemoryFormat format, bool always_copy) {
  if (device.is_meta() || (device.index < 0 && !device.is_cpu())) {
    device.index = static_cast<std::int8_t>(backend_for(device.type).current_device());
  }
  const bool last = suggests_channels_last(input.sizes(), input.strides());
  const MemoryFormat current = !last              ? MemoryFormat::Contiguous
                               : input.dim() == 4 ? MemoryFormat::ChannelsLast
                                                  : MemoryFormat::ChannelsLast3d;
  if (!always_copy && device == input.device() && dtype == input.dtype() &&
      (format == MemoryFormat::Preserve || format == current)) {
    return input;
  }
  return copied("to", "ToCopyBackward0", input, device, dtype, format);
}

Scalar item(const Tensor& input) {
  if (input.numel() != 1) {
    fail("item: a tensor with ", input.numel(), " elements cannot be converted to a scalar");
  }
  note_read(input);
  if (input.device().is_cpu()) return load_scalar(input.impl().data(), input.dtype());
  if (input.device().is_meta()) fail("item: a meta tensor has no values to read");
  return item(to(alias(input), Device{}));
}

}  // namespace steppe
