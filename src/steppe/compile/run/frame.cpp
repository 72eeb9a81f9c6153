#include "steppe/compile/run/frame.h"

#include <algorithm>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/widening.h"
#include "steppe/compile/passes/effects.h"
#include "steppe/core/error.h"

namespace steppe::detail {
namespace {

using Region = Placement::Place::Region;

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kMaxStepsOfCall = kMaxArity + 3;

bool is_tiny_block(const Access& access) {
  const std::int64_t count = numel_of(access);
  return count > 0 && count <= kTinyCount && is_dense(access.sizes, access.strides);
}

// The function that makes a block of `type`, in the order of `output`, from the input. Or null.
BlockFunction staging_for(const Access& input, DType type, const Access& output) {
  Access retyped = input;
  retyped.dtype = output.dtype;
  if (has_layout_of(output, retyped)) return cpu::block_library().conversion(type, input.dtype);
  return is_scalar(input) && input.dtype == type ? cpu::block_library().fill(type) : nullptr;
}

}  // namespace

void ReleaseBuffer::operator()(std::byte* data) const { cpu::release_buffer(data, bytes); }

AlignedMemory allocate_aligned(std::size_t bytes) {
  bytes = std::max(bytes, kAlignment);
  return {static_cast<std::byte*>(cpu::allocate_buffer(bytes)), {bytes}};
}

Placement::Placement(Trace& trace) {
  const std::vector<Usage> usage = find_usage(trace);
  const Arena arena = plan_arena(trace, usage);
  arena_bytes = arena.bytes;
  device_arena_bytes = arena.device_bytes;
  blocks = arena.blocks;
  all_bytes = arena.host_bytes() + arena.device_bytes;
  device = device_of(trace);
  std::size_t addresses = 0, constant_bytes = 0;
  for (std::size_t i = 0; i < trace.buffers.size(); ++i) {
    const Buffer& buffer = trace.buffers[i];
    if (buffer.role != Buffer::Role::Temporary) {
      places.push_back({Region::Caller, addresses++});
    } else if (is_constant(buffer) && usage[i].first != Usage::kNever) {
      places.push_back({Region::Constants, constant_bytes});
      constant_bytes += (buffer.initial.size() + kAlignment - 1) / kAlignment * kAlignment;
    } else if (arena.is_in_block[i]) {
      places.push_back({Region::Block, arena.offsets[i]});
    } else {
      places.push_back(
          {buffer.device.is_cpu() ? Region::Arena : Region::DeviceArena, arena.offsets[i]});
    }
  }
  constants = allocate_aligned(constant_bytes);
  for (std::size_t i = 0; i < trace.buffers.size(); ++i) {
    if (places[i].region != Region::Constants) continue;
    std::ranges::copy(trace.buffers[i].initial, constants.get() + places[i].position);
  }
  for (Buffer& buffer : trace.buffers) buffer.initial = std::vector<std::byte>();
  if (!device.is_cpu()) return;
  program = RegisterProgram(trace, usage, [&](int buffer) -> const std::byte* {
    const auto [region, position] = places[buffer];
    return region == Region::Constants ? constants.get() + position : nullptr;
  });
}

HostFrame::HostFrame(const Trace& trace, const Placement& placement)
    : trace_(trace),
      placement_(placement),
      registers_(allocate_aligned(placement.program.registers.size())) {
  const RegisterProgram& program = placement.program;
  std::ranges::copy(program.registers, registers_.get());
  for (const auto& [offset, start] : program.addresses) {
    point(*reinterpret_cast<void**>(registers_.get() + offset), start);
  }
  std::size_t operand_count = 0;
  for (std::size_t i = 0; i < trace.calls.size(); ++i) {
    if (program.parts[i].replaces_call) continue;
    operand_count += trace.calls[i].outputs.size() + trace.calls[i].inputs.size();
  }
  const std::size_t other_calls = trace.calls.size() - program.calls;
  operands_.reserve(operand_count);
  launches_.reserve(other_calls);
  steps_.reserve(other_calls * kMaxStepsOfCall + 1);
  own_steps_.resize(trace.calls.size());
  for (std::size_t i = 0, code_done = 0; i < trace.calls.size(); ++i) {
    const auto [code_end, is_replaced] = program.parts[i];
    if (code_end > code_done && (!is_replaced || i + 1 == trace.calls.size())) {
      Step& stretch = add_step(program.machine->run, 0);
      stretch.out = registers_.get();
      stretch.in[0] = const_cast<std::uint32_t*>(&program.code[std::exchange(code_done, code_end)]);
    }
    if (is_replaced) continue;
    const Call& call = trace.calls[i];
    own_steps_[i].first = steps_.size();
    if (bind_formula(call) || bind_copy(call) || bind_sum(call)) {
      ++bare_calls_;
    } else {
      bind_kernel(call);
    }
    own_steps_[i].second = steps_.size();
  }
}

[[gnu::always_inline]] inline void HostFrame::patch(void* const* addresses, std::byte* arena) {
  if (std::exchange(arena_, arena) != arena) {
    for (const ArenaPatch& patch : arena_patches_) *patch.pointer = arena + patch.offset;
  }
  for (const Patch& patch : patches_) {
    *patch.pointer = static_cast<std::byte*>(addresses[patch.address]) + patch.offset;
  }
}

void HostFrame::run(void* const* addresses, Scratch scratch) {
  patch(addresses, scratch.host);
  block_patches_.empty() ? run_steps() : run_with_blocks();
}

void HostFrame::bind(void* const* addresses) {
  own_ = take_blocks();
  own_.push_back(allocate_aligned(placement_.arena_bytes + kStagingBytes));
  patch(addresses, own_.back().get());
}

void HostFrame::run_bound() { run_steps(); }

std::vector<AlignedMemory> HostFrame::take_blocks() {
  std::vector<AlignedMemory> blocks;
  blocks.reserve(placement_.blocks.size());
  for (const std::size_t bytes : placement_.blocks) blocks.push_back(allocate_aligned(bytes));
  for (const Patch& patch : block_patches_)
    *patch.pointer = blocks[patch.address].get() + patch.offset;
  return blocks;
}

[[gnu::noinline]] void HostFrame::run_with_blocks() {
  std::vector<AlignedMemory> blocks = take_blocks();
  run_steps();
  // Freed from the last, they come back from the allocator in the same order.
  while (!blocks.empty()) blocks.pop_back();
}

[[gnu::always_inline]] inline void HostFrame::run_steps() {
  cpu::stop_widening();
  const cpu::FlushScope mode(cpu::elementwise_flushes());
  if (is_profiling()) return run_in_spans();
  for (const Step& step : steps_) step.run(step.out, step.in, step.count);
}

[[gnu::cold]] void HostFrame::run_in_spans() {
  const ProfileSpan whole({.name = "steppe::replay"});
  std::vector<std::int64_t> taken(trace_.calls.size());
  for (std::size_t call = 0; call < taken.size(); ++call) {
    const cpu::RegisterCode code = placement_.program.code_of(call);
    const void* start = code.data();
    ProfileSpan span(event_of(trace_.calls[call]));
    placement_.program.machine->run(registers_.get(), &start, 0);
    for (auto [i, end] = own_steps_[call]; i < end; ++i) {
      steps_[i].run(steps_[i].out, steps_[i].in, steps_[i].count);
    }
    taken[call] = span.end();
  }
  times.add(taken);
}

std::string HostFrame::describe() const {
  return join({"in registers: ", placement_.program.calls, " calls as ",
               placement_.program.instructions,
               " instructions; bare block functions: ", bare_calls_, " tiny calls"});
}

void HostFrame::point(void*& pointer, const Access& access) {
  const auto [region, position] = placement_.places[access.buffer];
  if (region == Region::Caller) return patches_.push_back({&pointer, position, access.offset});
  if (region == Region::Block) return block_patches_.push_back({&pointer, position, access.offset});
  if (region == Region::Arena) {
    return arena_patches_.push_back({&pointer, position + static_cast<std::size_t>(access.offset)});
  }
  pointer = placement_.constants.get() + position + access.offset;
}

void HostFrame::point_at_block(void*& pointer, std::size_t block) {
  arena_patches_.push_back({&pointer, placement_.arena_bytes + block * kBlockBytes});
}

HostFrame::Step& HostFrame::add_step(BlockFunction function, std::int64_t count) {
  return steps_.emplace_back(Step{.run = function, .count = count});
}

HostFrame::Launch& HostFrame::add_launch(const Call& call) {
  const auto add_operands = [&](const std::vector<Access>& accesses) {
    for (const Access& access : accesses) {
      Operand& operand = operands_.emplace_back(operand_of(access, nullptr));
      if (is_present(access)) point(operand.data, access);
    }
    return std::span<const Operand>(operands_).last(accesses.size());
  };
  return launches_.emplace_back(
      Launch{{call.kernel, -1, call.params, add_operands(call.outputs), add_operands(call.inputs)},
             cpu::function_in_elementwise_mode(call.kernel)});
}

void HostFrame::bind_kernel(const Call& call) {
  const auto run = [](void* out, const void* const* /*in*/, std::int64_t /*count*/) {
    const Launch& launch = *static_cast<const Launch*>(out);
    cpu::stop_widening();
    launch.function ? launch.function(launch.call) : cpu::backend().run(launch.call);
  };
  add_step(run, 0).out = &add_launch(call);
}

bool HostFrame::bind_copy(const Call& call) {
  if (call.kernel != Kernel::copy || !is_tiny_block(call.outputs[0])) return false;
  const Access &target = call.outputs[0], &source = call.inputs[0];
  const BlockFunction function = staging_for(source, target.dtype, target);
  if (!function) return false;
  Step& step = add_step(function, numel_of(target));
  point(step.out, target);
  point(step.in[0], source);
  return true;
}

bool HostFrame::bind_formula(const Call& call) {
  if (call.kernel != Kernel::elementwise || !is_tiny_block(call.outputs[0])) return false;
  const std::optional<DType> known_type = block_type_of(call);
  if (!known_type) return false;
  const DType type = *known_type;
  const Access& output = call.outputs[0];
  const std::int64_t count = numel_of(output);

  BlockFunction stagings[kMaxArity] = {};
  for (std::size_t k = 0; k < call.inputs.size(); ++k) {
    stagings[k] = staging_for(call.inputs[k], type, output);
    if (!stagings[k]) return false;
    if (stagings[k] == library_.conversion(type, type)) stagings[k] = nullptr;
  }
  for (std::size_t k = 0; k < call.inputs.size(); ++k) {
    if (!stagings[k]) continue;
    Step& staging = add_step(stagings[k], count);
    point_at_block(staging.out, k);
    point(staging.in[0], call.inputs[k]);
  }
  Step* step =
      &add_step(library_.formula(params_of<kernel::Elementwise>(call).formula, type), count);
  for (std::size_t k = 0; k < call.inputs.size(); ++k) {
    if (stagings[k]) {
      point_at_block(step->in[k], k);
    } else {
      point(step->in[k], call.inputs[k]);
    }
  }
  if (output.dtype != type) {
    point_at_block(step->out, kMaxArity);
    step = &add_step(library_.conversion(output.dtype, type), count);
    point_at_block(step->in[0], kMaxArity);
  }
  point(step->out, output);
  return true;
}

bool HostFrame::bind_sum(const Call& call) {
  if (!is_whole_sum(call) || params_of<kernel::Reduce>(call).divisor != 1) return false;
  const Access& source = call.inputs[0];
  if (!is_tiny_block(source)) return false;
  Step& step = add_step(library_.sum(source.dtype), numel_of(source));
  point(step.out, call.outputs[0]);
  point(step.in[0], source);
  return true;
}

}  // namespace steppe::detail
