#include "steppe/dispatch/launch.h"

#include "steppe/backend/cpu/backend.h"
#include "steppe/backend/meta/backend.h"
#include "steppe/dispatch/cuda_loader.h"
#include "steppe/dispatch/lowering.h"
#include "steppe/dispatch/observer.h"
#include "steppe/dispatch/profiler.h"

namespace steppe::detail {
namespace {

// From this many elements in one operand, a kernel runs long enough to let other threads work.
constexpr std::int64_t kLongCallElements = 32768;

constexpr unsigned dtypes_where(bool (*holds)(DType)) {
  unsigned bits = 0;
  for (int i = 0; i < kDTypeCount; ++i) bits |= unsigned{holds(static_cast<DType>(i))} << i;
  return bits;
}
constexpr unsigned kLoweredDTypes = dtypes_where(needs_lowering);
constexpr unsigned kUnsignedDTypes = dtypes_where(is_wide_unsigned);

HostLock host_lock;

using Operands = SmallVector<Operand, 32>;

void describe(Operand& operand, const TensorImpl& tensor) {
  operand = {tensor.data(),
             tensor.sizes.data(),
             tensor.strides.data(),
             tensor.numel,
             static_cast<int>(tensor.sizes.size()),
             tensor.dtype,
             tensor.device.is_cpu()};
}

bool may_stay_on_host(Kernel kernel, const TensorImpl& tensor, bool is_output) {
  if (tensor.is_number) return true;
  const OnHost allowed = traits_of(kernel).on_host;
  return tensor.sizes.empty() &&
         allowed == (is_output ? OnHost::ScalarOutputs : OnHost::ScalarInputs);
}

void check_devices(Kernel kernel, Device device, TensorRefs tensors, bool are_outputs) {
  if (traits_of(kernel).on_host == OnHost::Any) return;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined() || tensor.device() == device) continue;
    if (tensor.device().is_cpu() && may_stay_on_host(kernel, tensor.impl(), are_outputs)) continue;
    fail(kernel_name(kernel), ": expected all tensors on the same device, but got ", device,
         " and ", tensor.device());
  }
}

void check_copy_has_values(const Tensor& target, const Tensor& source) {
  if (!source.device().is_meta() || target.device().is_meta()) return;
  fail<ErrorKind::NotImplemented>(
      "copy: a meta tensor has no values to copy to ", target.device(),
      ". Use to_empty() or load_state_dict(assign=True) to give a module memory.");
}

// Another thread may rebind these tensors once the lock is given up, so the call gets its own.
[[gnu::noinline]] void run_unlocked(Backend& backend, const KernelCall& call, Operands& operands,
                                    TensorRefs outputs, TensorRefs inputs) {
  SmallVector<Tensor, 16> held;
  Operand* operand = operands.data();
  for (const TensorRefs tensors : {outputs, inputs}) {
    for (const Tensor& tensor : tensors) {
      if (tensor.defined()) describe(*operand, held.emplace_back(alias(tensor)).impl());
      ++operand;
    }
  }
  without_host_lock([&] { backend.run(call); });
}

[[gnu::cold, gnu::noinline]] void run_in_span(Backend& backend, const KernelCall& call,
                                              Operands& operands, TensorRefs outputs,
                                              TensorRefs inputs, bool is_long) {
  const ProfileSpan span(event_of(call));
  is_long ? run_unlocked(backend, call, operands, outputs, inputs) : backend.run(call);
}

}  // namespace

Backend& backend_for(DeviceType type) {
  switch (type) {
    case DeviceType::Cpu: return cpu::backend();
    case DeviceType::Cuda: return cuda_backend();
    case DeviceType::Meta: return meta::backend();
    default:
      fail("device: steppe has no \"", device_type_info(type).name,
           "\" back end. Use \"cpu\", \"cuda\" or \"meta\".");
  }
}

void set_host_lock(HostLock lock) { host_lock = lock; }

void without_host_lock(FunctionRef<void()> work) {
  if (!host_lock.release) return work();
  void* token = host_lock.release();
  // Not a destructor: Python ends a daemon thread by unwinding it from inside `reacquire`.
  std::exception_ptr error;
  try {
    work();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  host_lock.reacquire(token);
  if (error) std::rethrow_exception(error);
}

void launch_bytes(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                  TensorRefs inputs) {
  Operands operands;
  Device device;
  bool is_long = false;
  unsigned dtypes = 0;
  const auto add = [&](const Tensor& tensor) {
    Operand& operand = operands.emplace_back();
    if (!tensor.defined()) return;
    describe(operand, tensor.impl());
    dtypes |= 1U << static_cast<int>(operand.dtype);
    is_long |= operand.on_host && operand.numel >= kLongCallElements;
    if (!operand.on_host && device.is_cpu()) device = tensor.device();
  };
  for (const Tensor& output : outputs) {
    add(output);
    if (!output.defined()) continue;
    if (output.impl().storage->is_read_only()) {
      fail(kernel_name(kernel), ": cannot write to a tensor that views read-only memory");
    }
    output.impl().storage->count_change();  // the kernel may throw halfway
  }
  for (const Tensor& input : inputs) add(input);
  if (dtypes & kLoweredDTypes) [[unlikely]] {
    // The CPU widens uint16 by itself, though not within a plan's fused loops.
    const bool widens = kernel == Kernel::copy && device.is_cpu() && !observer() &&
                        operands[1].dtype == DType::UInt16 && !needs_lowering(operands[0].dtype);
    if (!widens && (kernel != Kernel::complex_elementwise || (dtypes & kUnsignedDTypes))) {
      return launch_lowered(kernel, params, outputs, inputs);
    }
  }
  if (!device.is_cpu()) {
    check_devices(kernel, device, outputs, true);
    check_devices(kernel, device, inputs, false);
    if (kernel == Kernel::copy) check_copy_has_values(outputs[0], inputs[0]);
    // A copy to the host waits for all the device's work, however small it is.
    is_long |= kernel == Kernel::copy && operands[0].on_host;
  }

  if (Observer* seen_by = observer()) [[unlikely]] {
    if (!seen_by->launching(kernel, params, outputs, inputs)) return;
  }

  const std::span<const Operand> all = operands;
  const KernelCall call{kernel, device.index, params, all.first(outputs.size()),
                        all.subspan(outputs.size())};
  Backend& backend = backend_for(device.type);
  if (is_profiling()) {
    run_in_span(backend, call, operands, outputs, inputs, is_long);
  } else if (is_long && host_lock.release) {
    run_unlocked(backend, call, operands, outputs, inputs);
  } else {
    backend.run(call);
  }
  for (const Tensor& output : outputs) {
    if (output.defined()) output.impl().storage->count_write();
  }
}

}  // namespace steppe::detail
