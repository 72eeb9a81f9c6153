#include "steppe/dispatch/lowering.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "steppe/backend/calls/complex.h"
#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/index.h"
#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/calls/remap.h"
#include "steppe/backend/calls/scan.h"
#include "steppe/dispatch/allocate.h"

namespace steppe::detail {
namespace {

template <class K>
typename K::Params unpacked(std::span<const std::byte> bytes) {
  typename K::Params params;
  std::memcpy(&params, bytes.data(), sizeof(params));
  return params;
}

// The same bits as signed integers, for a dtype of up to 8 bytes that the kernels lack.
Tensor as_signed(const Tensor& tensor) {
  if (!needs_lowering(tensor.dtype())) return tensor;
  Tensor bits = alias(tensor);
  const std::int64_t bytes = element_size(tensor.dtype());
  bits.impl().dtype = bytes == 2 ? DType::Int16 : bytes == 4 ? DType::Int32 : DType::Int64;
  return bits;
}

// What a kernel that only moves elements can take in the tensor's place. A GPU needs more alignment
// for an int64 than a complex64 has.
Tensor movable(const Tensor& tensor, bool is_cpu) {
  const bool fits = tensor.dtype() == DType::Complex64 ? is_cpu : !is_complex(tensor.dtype());
  return fits ? as_signed(tensor) : parts_of(tensor);
}

Tensor converted_copy(const Tensor& source, DType dtype, Device device) {
  Tensor result = allocate_like(source, dtype, device);
  launch<kernel::Copy>({result}, {source});
  return result;
}
Tensor converted_copy(const Tensor& source, DType dtype) {
  return dtype == source.dtype() ? source : converted_copy(source, dtype, source.device());
}

Tensor apply_formula(Formula formula, DType dtype, TensorRefs arguments, Tensor result = {}) {
  if (!result.defined()) result = allocate_like(arguments[0], dtype);
  launch<kernel::Elementwise>({formula, dtype}, {result}, {arguments});
  return result;
}

void copy_from_unsigned(const Tensor& target, const Tensor& source) {
  using enum DType;
  const Tensor bits = as_signed(source);
  if (source.dtype() != UInt64) {
    const Tensor mask = number(source.dtype() == UInt16 ? UINT16_MAX : UINT32_MAX);
    apply_formula(Formula::bitwise_and, Int64, {bits, mask}, as_signed(target));
  } else if (is_floating(target.dtype())) {
    // Each half is exact in float64, so their sum is rounded once.
    const Tensor mask = number(UINT32_MAX);
    const Tensor high = apply_formula(Formula::right_shift, Int64, {bits, number(32)});
    apply_formula(Formula::add_scaled, Float64,
                  {apply_formula(Formula::bitwise_and, Int64, {bits, mask}),
                   apply_formula(Formula::bitwise_and, Int64, {high, mask}), number(0x1p32)},
                  target);
  } else {
    launch<kernel::Copy>({as_signed(target)}, {bits});
  }
}

void copy_to_unsigned(const Tensor& target, const Tensor& source) {
  if (!is_floating(source.dtype()) || target.dtype() == DType::UInt16) {
    return launch<kernel::Copy>({as_signed(target)}, {source});
  }
  if (target.dtype() == DType::UInt32) {
    return launch<kernel::Copy>({as_signed(target)}, {converted_copy(source, DType::Int64)});
  }
  const Tensor wraps = apply_formula(Formula::ge, DType::Float64, {source, number(0x1p63)});
  apply_formula(Formula::add_scaled, DType::Float64, {source, wraps, number(-0x1p64)},
                as_signed(target));
}

void copy_from_complex(const Tensor& target, const Tensor& source) {
  if (target.dtype() == DType::Bool) {
    const Tensor real = converted_copy(part_of(source, 0), DType::Bool);
    const Tensor imag = converted_copy(part_of(source, 1), DType::Bool);
    apply_formula(Formula::bitwise_or, DType::Bool, {real, imag}, target);
    return;
  }
  // An op that was written for real numbers ends here, and not with half of an answer.
  if (!is_complex(target.dtype())) {
    fail<ErrorKind::NotImplemented>(
        "copy: not implemented for ", source.dtype(), " as ", target.dtype(),
        ", which would discard the imaginary part. Use real() or abs().");
  }
  launch<kernel::Copy>({parts_of(target)}, {parts_of(source)});
}

bool is_complex_zero(const Tensor& tensor) {
  return is_complex(tensor.dtype()) && tensor.impl().is_number &&
         std::all_of(tensor.impl().data(), tensor.impl().data() + element_size(tensor.dtype()),
                     [](std::byte byte) { return byte == std::byte{0}; });
}

void lower_copy(const Tensor& target, const Tensor& source) {
  const bool is_cpu = target.device().is_cpu() && source.device().is_cpu();
  if (is_complex(target.dtype()) && is_complex_zero(source)) {
    launch<kernel::Copy>({parts_of(target)}, {number_as("copy", 0, to_real(target.dtype()))});
  } else if (target.dtype() == source.dtype()) {
    launch<kernel::Copy>({movable(target, is_cpu)}, {movable(source, is_cpu)});
  } else if (target.device() != source.device()) {
    lower_copy(target, converted_copy(source, source.dtype(), target.device()));
  } else if (is_complex(source.dtype())) {
    copy_from_complex(target, source);
  } else if (is_complex(target.dtype()) && is_cpu) {
    launch<kernel::ComplexElementwise>({ComplexFormula::pair, target.dtype()}, {target},
                                       {TensorRefs{source, number(0)}});
  } else if (is_complex(target.dtype())) {
    launch<kernel::Copy>({part_of(target, 0)}, {source});
    launch<kernel::Copy>({part_of(target, 1)}, {number(0)});
  } else {
    (is_wide_unsigned(source.dtype()) ? copy_from_unsigned : copy_to_unsigned)(target, source);
  }
}

// A call of either elementwise kernel, with unsigned operands. It computes in `dtype`.
void launch_signed(Kernel kernel, std::span<const std::byte> params, DType dtype,
                   const Tensor& result, TensorRefs arguments) {
  Tensor widened[kMaxArity];
  SmallVector<TensorRef, kMaxArity> inputs;
  for (const Tensor& argument : arguments) {
    Tensor& input = widened[inputs.size()];
    input = is_wide_unsigned(argument.dtype()) ? converted_copy(argument, dtype) : argument;
    inputs.emplace_back(input);
  }
  launch_bytes(kernel, params, {is_complex(result.dtype()) ? result : as_signed(result)}, inputs);
}

void lower_elementwise(ElementwiseParams params, const Tensor& result, TensorRefs arguments) {
  for (const Tensor& argument : arguments) {
    if (is_complex(argument.dtype())) refuse_dtype("elementwise", argument.dtype());
  }
  if (is_complex(params.dtype)) refuse_dtype("elementwise", params.dtype);
  if (is_complex(result.dtype())) refuse_dtype("elementwise", result.dtype());
  if (is_wide_unsigned(params.dtype)) params.dtype = DType::Int64;
  launch_signed(Kernel::elementwise, std::as_bytes(std::span(&params, 1)),
                compute_type(params.dtype), result, arguments);
}

// For a kernel that moves or adds up whole elements, from its first input to its first output.
void launch_on_parts(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                     TensorRefs inputs, bool adds) {
  const bool moves_whole = !adds && outputs[0]->device().is_cpu();
  const Tensor target = movable(outputs[0], moves_whole);
  const Tensor source = movable(converted_copy(inputs[0], outputs[0]->dtype()), moves_whole);
  SmallVector<TensorRef, 2> written(outputs), read(inputs);
  written[0] = target;
  read[0] = source;
  Tensor index;
  if ((kernel == Kernel::gather || kernel == Kernel::scatter) && target.dim() > outputs[0]->dim()) {
    Dims sizes(inputs[1]->sizes()), strides(inputs[1]->strides());
    sizes.push_back(2);
    strides.push_back(0);
    index = alias(inputs[1], sizes, strides, inputs[1]->storage_offset());
    read[1] = index;
  }
  launch_bytes(kernel, params, written, read);
}

// An optimizer treats each part as a parameter of its own, as in PyTorch.
void launch_step_on_parts(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                          TensorRefs inputs) {
  std::vector<Tensor> tensors;
  for (const TensorRefs list : {outputs, inputs}) {
    for (const Tensor& tensor : list) {
      if (tensor.defined() && is_wide_unsigned(tensor.dtype()))
        refuse_dtype("step", tensor.dtype());
      tensors.push_back(tensor.defined() && is_complex(tensor.dtype()) ? parts_of(tensor) : tensor);
    }
  }
  const std::vector<TensorRef> all(tensors.begin(), tensors.end());
  launch_bytes(kernel, params, {all.data(), outputs.size()},
               {all.data() + outputs.size(), inputs.size()});
}

}  // namespace

void refuse_dtype(const char* op, DType dtype) {
  fail<ErrorKind::NotImplemented>(op, ": not implemented for ", dtype, " tensors");
}

Tensor parts_of(const Tensor& tensor) {
  Dims sizes(tensor.sizes()), strides;
  for (const std::int64_t stride : tensor.strides()) strides.push_back(2 * stride);
  sizes.push_back(2);
  strides.push_back(1);
  checked_numel("view_as_real", sizes);
  Tensor parts = alias(tensor, sizes, strides, 2 * tensor.storage_offset());
  parts.impl().dtype = to_real(tensor.dtype());
  return parts;
}

Tensor part_of(const Tensor& tensor, int which) {
  const Tensor parts = parts_of(tensor);
  Tensor part = alias(parts, tensor.sizes(), parts.strides().first(tensor.dim()),
                      parts.storage_offset() + which);
  part.impl().is_number = tensor.impl().is_number;
  return part;
}

void launch_lowered(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                    TensorRefs inputs) {
  const auto sums_to_complex = [&](bool is_sum) {
    return is_sum && is_complex(outputs[0]->dtype());
  };
  switch (kernel) {
    case Kernel::copy: return lower_copy(outputs[0], inputs[0]);
    case Kernel::elementwise:
      return lower_elementwise(unpacked<kernel::Elementwise>(params), outputs[0], inputs);
    case Kernel::complex_elementwise: {
      const DType dtype = unpacked<kernel::ComplexElementwise>(params).dtype;
      return launch_signed(kernel, params, to_real(dtype), outputs[0], inputs);
    }
    case Kernel::index_select:
    case Kernel::index_put:
    case Kernel::gather:
    case Kernel::scatter:
      return launch_on_parts(kernel, params, outputs, inputs,
                             unpacked<kernel::IndexFamily>(params).accumulates);
    case Kernel::remap: {
      const auto remap = unpacked<kernel::Remap>(params);
      // A triangle lies in the last two dimensions.
      const bool is_triangle = remap.rule == Rule::Lower || remap.rule == Rule::Upper;
      if (is_triangle && outputs[0]->dtype() == DType::Complex128) break;
      return launch_on_parts(kernel, params, outputs, inputs, remap.adds_up());
    }
    case Kernel::reduce:
      if (!sums_to_complex(unpacked<kernel::Reduce>(params).reduction == Reduction::Sum)) break;
      return launch_on_parts(kernel, params, outputs, inputs, true);
    case Kernel::scan:
      if (!sums_to_complex(unpacked<kernel::Scan>(params).scan == Scan::Sum)) break;
      return launch_on_parts(kernel, params, outputs, inputs, true);
    case Kernel::arange: {
      const Tensor values = allocate_like(
          outputs[0], is_complex(outputs[0]->dtype()) || !unpacked<kernel::Arange>(params).integral
                          ? DType::Float64
                          : DType::Int64);
      launch_bytes(kernel, params, {values}, {});
      return lower_copy(outputs[0], values);
    }
    case Kernel::sgd_step:
    case Kernel::adam_step:
    case Kernel::adaptive_step: return launch_step_on_parts(kernel, params, outputs, inputs);
    default: break;
  }
  for (const TensorRefs tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors) {
      if (!tensor.defined() || !needs_lowering(tensor.dtype())) continue;
      refuse_dtype(kernel_name(kernel), tensor.dtype());
    }
  }
}

}  // namespace steppe::detail
