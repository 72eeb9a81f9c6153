#include "steppe/compile/passes/effects.h"

#include <algorithm>

#include "steppe/backend/calls/elementwise.h"

#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/cpu/block_library.h"

namespace steppe::detail {
namespace {

std::int64_t end_of(const Access& access) {
  return access.offset + extent(access.sizes, access.strides) * element_size(access.dtype);
}

}  // namespace

Device device_of(const Trace& trace) {
  for (const Buffer& buffer : trace.buffers) {
    if (!buffer.device.is_cpu()) return buffer.device;
  }
  return {};
}

std::optional<DType> block_type_of(const Call& call) {
  const auto params = params_of<kernel::Elementwise>(call);
  const cpu::BlockLibrary& library = cpu::block_library();
  const DType type = library.block_type(params.formula, params.dtype);
  const auto fits = [&](const Access& access) {
    return access.dtype == params.dtype || access.dtype == DType::Bool;
  };
  if (type == DType::Int64 && params.dtype != DType::Int64 && !is_bool_or_uint8(params.dtype) &&
      fits(call.outputs[0]) && library.formula(params.formula, params.dtype)) {
    return std::ranges::all_of(call.inputs, fits) ? std::optional(params.dtype) : std::nullopt;
  }
  for (const Access& input : call.inputs) {
    if (type == DType::UInt8 && !is_bool_or_uint8(input.dtype)) return std::nullopt;
  }
  return type;
}

bool is_whole_sum(const Call& call) {
  if (call.kernel != Kernel::reduce) return false;
  const Access& total = outputs_of<kernel::Reduce>(call).values;
  const Access& source = inputs_of<kernel::Reduce>(call).source;
  return params_of<kernel::Reduce>(call).reduction == Reduction::Sum && numel_of(total) == 1 &&
         is_float32_or_64(total.dtype) && total.dtype == source.dtype;
}

Access broadcast_to(const Access& access, const Dims& sizes) {
  Access result{access.buffer, access.offset, access.dtype, sizes, Dims(sizes.size(), 0)};
  for (std::size_t back = 1; back <= std::min(sizes.size(), access.sizes.size()); ++back) {
    const std::size_t dim = access.sizes.size() - back;
    if (access.sizes[dim] != 1) result.strides[sizes.size() - back] = access.strides[dim];
  }
  return result;
}

bool covers_buffer(const Trace& trace, const Access& access) {
  const Buffer& buffer = trace.buffers[access.buffer];
  return buffer.role != Buffer::Role::Bound && access.offset == 0 &&
         numel_of(access) * element_size(access.dtype) == static_cast<std::int64_t>(buffer.bytes) &&
         is_dense(access.sizes, access.strides);
}

bool may_overlap(const Access& a, const Access& b) {
  return a.buffer == b.buffer && a.offset < end_of(b) && b.offset < end_of(a);
}

bool has_layout_of(const Access& access, const Access& other) {
  if (access.dtype != other.dtype || numel_of(access) != numel_of(other)) return false;
  for (std::size_t back = 1; back <= access.sizes.size(); ++back) {
    const std::size_t dim = access.sizes.size() - back;
    if (access.sizes[dim] == 1) continue;
    if (back > other.sizes.size()) return false;
    const std::size_t other_dim = other.sizes.size() - back;
    if (other.sizes[other_dim] != access.sizes[dim]) return false;
    if (other.strides[other_dim] != access.strides[dim]) return false;
  }
  return true;
}

std::vector<Usage> find_usage(const Trace& trace) {
  std::vector<Usage> usage(trace.buffers.size());
  for (int i = 0; i < std::ssize(trace.calls); ++i) {
    const Call& call = trace.calls[i];
    for_each_access(call, [&](const Access& access) {
      Usage& use = usage[access.buffer];
      if (use.first == Usage::kNever) use.first = i;
      use.last = i;
    });
    for (const Access& input : call.inputs) {
      if (is_present(input)) usage[input.buffer].last_read = i;
    }
    for (std::size_t k = 0; k < call.outputs.size(); ++k) {
      if (!is_present(call.outputs[k])) continue;
      Usage& use = usage[call.outputs[k].buffer];
      use.last_write = i;
      if (!overwrites(call, k)) use.last_read = i;
    }
  }
  return usage;
}

int remove_calls(Trace& trace, const std::vector<bool>& removed) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < removed.size(); ++i) {
    if (removed[i]) continue;
    if (kept != i) trace.calls[kept] = std::move(trace.calls[i]);
    ++kept;
  }
  trace.calls.resize(kept);
  return static_cast<int>(removed.size() - kept);
}

void run_on_initial_contents(Trace& trace, const Call& call) {
  SmallVector<Operand, 16> operands;
  for (const auto* accesses : {&call.outputs, &call.inputs}) {
    for (const Access& access : *accesses) {
      Buffer* buffer = is_present(access) ? &trace.buffers[access.buffer] : nullptr;
      if (buffer) buffer->initial.resize(buffer->bytes);
      operands.push_back(operand_of(access, buffer ? buffer->initial.data() : nullptr));
    }
  }
  const std::span<const Operand> all = operands;
  const std::size_t outputs = call.outputs.size();
  cpu::backend().run({call.kernel, -1, call.params, all.first(outputs), all.subspan(outputs)});
}

Operand operand_of(const Access& access, void* base) {
  if (!is_present(access)) return {};
  return {base ? static_cast<std::byte*>(base) + access.offset : nullptr,
          access.sizes.data(),
          access.strides.data(),
          numel_of(access),
          static_cast<int>(access.sizes.size()),
          access.dtype};
}

}  // namespace steppe::detail
