#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "steppe/backend/typed_call.h"
#include "steppe/compile/record/trace.h"
#include "steppe/core/error.h"

// What the calls of a trace read and write, and what else they can do.
namespace steppe::detail {

inline bool is_present(const Access& access) { return access.buffer != Access::kAbsent; }

inline std::int64_t numel_of(const Access& access) {
  std::int64_t count = 1;
  for (const std::int64_t size : access.sizes) count *= size;
  return count;
}

inline bool is_constant(const Buffer& buffer) {
  return buffer.role == Buffer::Role::Temporary && !buffer.initial.empty();
}

inline bool is_on_host(const Trace& trace, const Access& access) {
  return !is_present(access) || trace.buffers[access.buffer].device.is_cpu();
}

// The GPU that the trace uses, or else the CPU.
Device device_of(const Trace& trace);

template <class K>
void check_kernel(const Call& call) {
  if (call.kernel != kKernelId<K>) {
    fail("compile: expected a call of ", kernel_name(kKernelId<K>), ", but got one of ",
         kernel_name(call.kernel));
  }
}

// The parts of a call of K, by their names.
template <class K>
typename K::Params params_of(const Call& call) {
  check_kernel<K>(call);
  typename K::Params params;
  std::memcpy(&params, call.params.data(), sizeof(params));
  return params;
}

template <class K, class AnyCall>
auto outputs_of(AnyCall& call) {
  check_kernel<K>(call);
  return name_operands<K::template Outputs>(std::span(call.outputs));
}

template <class K, class AnyCall>
auto inputs_of(AnyCall& call) {
  check_kernel<K>(call);
  return name_operands<K::template Inputs>(std::span(call.inputs));
}

template <class K>
void set_params(Call& call, const typename K::Params& params) {
  check_kernel<K>(call);
  call.params.resize(sizeof(params));
  std::memcpy(call.params.data(), &params, sizeof(params));
}

// Visits the outputs and then the inputs that are present.
template <class AnyCall, class Body>
void for_each_access(AnyCall& call, const Body& body) {
  for (auto* accesses : {&call.outputs, &call.inputs}) {
    for (auto& access : *accesses) {
      if (is_present(access)) body(access);
    }
  }
}

// Whether the kernel looks at its operands' values, and throws on a bad one.
inline bool can_throw(const Call& call) { return can_throw(call.kernel, call.params); }

// Whether the kernel sets every element of this output, whatever it held before.
inline bool overwrites(const Call& call, std::size_t output) {
  return static_cast<int>(output) < traits_of(call.kernel).overwrites;
}

// Whether each element of the one output depends on the same element of each input, and no more.
inline bool is_elementwise(const Call& call) {
  return call.kernel == Kernel::elementwise || call.kernel == Kernel::copy;
}

// The type that a call of Kernel::elementwise computes in, unless its inputs' values decide that.
std::optional<DType> block_type_of(const Call& call);

// Whether the call sums all of a float32 or float64 input into one element of that dtype.
bool is_whole_sum(const Call& call);

// Whether the access repeats one element.
inline bool is_scalar(const Access& access) { return extent(access.sizes, access.strides) == 1; }

Access broadcast_to(const Access& access, const Dims& sizes);

// Whether the access names each byte of its buffer once.
bool covers_buffer(const Trace& trace, const Access& access);

// Whether the spans from the first to the last byte of each meet.
bool may_overlap(const Access& a, const Access& b);

// Whether `other`, broadcast to the shape of `access`, has the same dtype and strides.
bool has_layout_of(const Access& access, const Access& other);

inline bool names_same_elements(const Access& access, const Access& other) {
  return access.buffer == other.buffer && access.offset == other.offset &&
         has_layout_of(access, other);
}

// For each buffer, the first and last calls that name it, and the last to read and to write it.
struct Usage {
  static constexpr int kNever = -1;
  int first = kNever, last = kNever, last_read = kNever, last_write = kNever;
};
std::vector<Usage> find_usage(const Trace& trace);

// Returns how many calls it has removed.
int remove_calls(Trace& trace, const std::vector<bool>& removed);

// Runs a call on the CPU, with the initial contents of its buffers for their memory.
void run_on_initial_contents(Trace& trace, const Call& call);

// The operand, which borrows the access's sizes and strides, in a buffer at `base`.
Operand operand_of(const Access& access, void* base);

}  // namespace steppe::detail
