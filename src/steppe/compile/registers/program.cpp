// Lowers a trace to a graph of values, and gives each value that is needed a register.
#include "steppe/compile/registers/program.h"

#include <cstring>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/compile/registers/lowering.h"

namespace steppe::detail {
namespace {

constexpr std::uint32_t kScalarBytes = 8;
constexpr int kInstructionsBetweenPauses = 512;

class Assembler {
 public:
  Assembler(const ValueGraph& graph, RegisterProgram& program)
      : graph_(graph),
        values_(graph.values()),
        machine_(graph.machine()),
        program_(program),
        last_readers_(values_.size(), kUnread),
        offsets_(values_.size()) {
    program.registers.resize(machine_.vector_bytes);
    for (int i = static_cast<int>(values_.size()); i-- > 0;) {
      if (!is_needed(i)) continue;
      for (const Lanes source : graph.sources_of(values_[i])) {
        if (last_readers_[source.value] == kUnread) last_readers_[source.value] = i;
      }
    }
    // These go first, since no earlier instruction may use their registers.
    for (int i = 0; i < std::ssize(values_); ++i) {
      if (is_needed(i) && is_lasting(i)) set_up(i);
    }
    machine_.encode({cpu::Operation::Stop}, {}, {}, setup_);
    const void* start = setup_.data();
    machine_.run(program.registers.data(), &start, 0);
  }

  bool is_needed(int i) const {
    return last_readers_[i] != kUnread || values_[i].kind == Kind::Effect;
  }
  std::uint32_t offset_of(int i) const { return offsets_[i]; }

  void write_until(std::size_t end) {
    for (; std::cmp_less(next_, end); ++next_) {
      if (is_needed(next_) && !is_lasting(next_)) write(next_);
    }
  }

  void stop() {
    if (std::exchange(is_running_, false)) {
      machine_.encode({cpu::Operation::Stop}, {}, {}, program_.code);
    }
  }

 private:
  using Kind = ValueGraph::Kind;
  static constexpr int kUnread = -1;

  bool is_lasting(int i) const {
    return values_[i].is_constant || values_[i].kind == Kind::Address;
  }

  // The register that was freed last is the most likely to be in the cache.
  std::uint32_t take_register(bool is_wide) {
    std::vector<std::uint32_t>& idle = idle_[is_wide];
    if (idle.empty()) {
      const std::uint32_t bytes = machine_.vector_bytes;
      const auto start = static_cast<std::uint32_t>(program_.registers.size());
      program_.registers.resize(start + bytes);
      for (std::uint32_t end = bytes; end > 0;) {
        idle.push_back(start + (end -= is_wide ? bytes : kScalarBytes));
      }
    }
    const std::uint32_t offset = idle.back();
    idle.pop_back();
    return offset;
  }

  void encode(int i, cpu::RegisterCode& code) const {
    SmallVector<cpu::RegisterOperand, 16> operands;
    for (const Lanes source : graph_.sources_of(values_[i])) {
      const auto skipped = source.first * element_size(graph_.type_of(source));
      const bool is_whole = values_[source.value].is_uniform || !source.is_scalar;
      operands.push_back({offsets_[source.value] + static_cast<std::uint32_t>(skipped),
                          source.is_scalar, source.value == latest_ && is_whole});
    }
    machine_.encode(values_[i].instruction, {offsets_[i], !values_[i].is_wide}, operands, code);
  }

  void set_up(int i) {
    const ValueGraph::Value& value = values_[i];
    offsets_[i] = take_register(value.is_wide);
    if (value.kind == Kind::Computed) {
      encode(i, setup_);
      machine_.encode({cpu::Operation::Pause}, {}, {}, setup_);
    } else if (value.kind == Kind::Literal) {
      const std::int64_t size = element_size(value.instruction.type);
      for (std::int64_t at = 0; at < (value.is_wide ? machine_.vector_bytes : size); at += size) {
        std::memcpy(&program_.registers[offsets_[i] + at], &value.bits, size);
      }
    }
  }

  void write(int i) {
    const ValueGraph::Value& value = values_[i];
    if (value.kind != Kind::Effect) offsets_[i] = take_register(value.is_wide);
    encode(i, program_.code);
    if (cpu::becomes_latest(value.instruction.operation)) latest_ = i;
    for (const Lanes source : graph_.sources_of(value)) {
      if (last_readers_[source.value] != i || is_lasting(source.value)) continue;
      last_readers_[source.value] = source.value;  // in case it is read twice
      idle_[values_[source.value].is_wide].push_back(offsets_[source.value]);
    }
    is_running_ = true;
    if (++program_.instructions % kInstructionsBetweenPauses == 0) {
      machine_.encode({cpu::Operation::Pause}, {}, {}, program_.code);
    }
  }

  const ValueGraph& graph_;
  const std::vector<ValueGraph::Value>& values_;
  const cpu::RegisterMachine& machine_;
  RegisterProgram& program_;
  std::vector<int> last_readers_;
  std::vector<std::uint32_t> offsets_;
  std::vector<std::uint32_t> idle_[2];  // the free registers, for scalars and for vectors
  cpu::RegisterCode setup_;             // computes the constants
  int next_ = 0, latest_ = -1;
  bool is_running_ = false;
};

}  // namespace

RegisterProgram::RegisterProgram(const Trace& trace, const std::vector<Usage>& usage,
                                 ConstantOf constant_of)
    : machine(cpu::block_library().register_machine) {
  const cpu::FlushScope mode(cpu::elementwise_flushes());  // for the constants
  ValueGraph graph(*machine);
  HeldMemory memory(trace, constant_of, graph);
  parts.reserve(trace.calls.size());
  for (const Call& call : trace.calls) {
    const bool is_lowered = lower_to_registers(call, memory, graph);
    if (!is_lowered) for_each_access(call, [&](const Access& part) { memory.store(part.buffer); });
    for (const Access& output : call.outputs) {
      if (!is_present(output)) continue;
      if (!is_lowered) memory.forget(output.buffer);
      // An error must find every earlier write to the caller's tensors done.
      const Buffer::Role role = trace.buffers[output.buffer].role;
      if (role == Buffer::Role::Bound ||
          (role == Buffer::Role::Result && usage[output.buffer].last_write == std::ssize(parts))) {
        memory.store(output.buffer);
      }
    }
    calls += is_lowered;
    parts.push_back({graph.values().size(), is_lowered});
  }

  Assembler assembler(graph, *this);
  for (Part& part : parts) {
    assembler.write_until(part.end);
    if (!part.replaces_call || &part == &parts.back()) assembler.stop();
    part.end = code.size();
  }
  for (const HeldMemory::Address& address : memory.addresses()) {
    if (!assembler.is_needed(address.value)) continue;
    addresses.push_back({assembler.offset_of(address.value), address.start});
  }
}

cpu::RegisterCode RegisterProgram::code_of(std::size_t call) const {
  const auto words = std::span(code).first(parts[call].end).subspan(call ? parts[call - 1].end : 0);
  cpu::RegisterCode own(words.begin(), words.end());
  machine->encode({cpu::Operation::Stop}, {}, {}, own);
  return own;
}

}  // namespace steppe::detail
