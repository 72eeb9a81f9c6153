// A graph holds addresses and kernel arguments. So a buffer whose address changes gets a proxy in
// the frame, which the graph's first and last nodes fill and empty. Only those two nodes, and the
// calls that read changing values from the host, are updated before a launch.
#include "steppe/compile/run/device_frame.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "steppe/backend/calls/replay.h"
#include "steppe/backend/cpu/backend.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/cuda_loader.h"

namespace steppe::detail {
namespace {

using Region = Placement::Place::Region;

constexpr std::int64_t kTwinAlignment = 256;
// Copying this much takes about as long as the launch that a graph saves.
constexpr std::int64_t kCopiedBytesPerCall = std::int64_t{2} << 20;

bool fits_a_graph(const Trace& trace, const Call& call) {
  bool uses_device = false;
  for_each_access(call, [&](const Access& access) { uses_device |= !is_on_host(trace, access); });
  if (call.kernel != Kernel::copy || !uses_device) return uses_device;
  const Access& source = call.inputs[0];
  return !is_on_host(trace, call.outputs[0]) &&
         (!is_on_host(trace, source) || rides_in_arguments(source.sizes.size(), source.dtype));
}

Tensor allocate_bytes(std::int64_t bytes, Device device) {
  return allocate({bytes}, DType::UInt8, device);
}

// What the graph does with one of the caller's buffers on the device.
struct Visit {
  std::int64_t bytes() const { return std::max<std::int64_t>(end - begin, 0); }

  void add(const Access& access, bool is_write) {
    const std::int64_t size = element_size(access.dtype);
    if (numel_of(access) == 0) return;
    begin = std::min(begin, access.offset);
    end = std::max(end, access.offset + extent(access.sizes, access.strides) * size);
    is_written |= is_write;
    if (size > widest) widest = size, aligned_offset = access.offset;
  }

  std::int64_t begin = INT64_MAX / 2, end = -INT64_MAX / 2;
  std::int64_t widest = 0, aligned_offset = 0;
  bool is_written = false;
  bool has_contents = false;  // when the graph starts
  bool moves = false;
  void* in_graph = nullptr;  // its address, or its proxy's
  Tensor proxy;
};

class DeviceFrame final : public Frame {
 public:
  DeviceFrame(const Trace& trace, const Placement& placement, std::size_t prologue)
      : trace_(trace),
        placement_(placement),
        prologue_(prologue),
        visits_(placement.places.size()),
        operands_(trace.calls.size()) {
    for (std::size_t i = 0; i < trace.calls.size(); ++i) add_operands(i);
    for (std::size_t buffer = 0; buffer < visits_.size(); ++buffer) {
      if (visits_[buffer].bytes() == 0) continue;
      visited_.push_back(buffer);
      const bool is_result = trace.buffers[buffer].role == Buffer::Role::Result;
      visits_[buffer].moves = is_result;
      visits_[buffer].has_contents |= !is_result;
    }
    if (trace.calls.size() < prologue + 2) obstacle_ = "there is too little for one";
  }

  void run(void* const* addresses, Scratch scratch) override {
    if (scratch.device != scratch_.device) graph_.reset();
    scratch_ = scratch;
    for (std::size_t i = 0; i < prologue_; ++i) run_alone(i, addresses);
    if (!obstacle_ && prepare_graph(addresses)) return graph_->launch();
    for (std::size_t i = prologue_; i < trace_.calls.size(); ++i) run_alone(i, addresses);
  }

  std::string describe() const override {
    if (const char* obstacle = obstacle_) return join({"no CUDA graph, because ", obstacle});
    return join({"CUDA graph: ", trace_.calls.size() - prologue_, " calls, ", varying_.size(),
                 " updated at each replay, after ", prologue_, " outside it; captured ",
                 captures_.load(), " times"});
  }

 private:
  // Copies between the caller's buffers and their proxies.
  struct Moves {
    KernelCall call(int device) const { return {Kernel::moves, device, {}, targets, sources}; }
    std::vector<Operand> targets, sources;
  };

  // Optimizers count their steps on the host, so preparing a graph has an effect.
  struct HostWrite {
    void* address;
    std::uint64_t before;
    std::size_t bytes;
  };

  void add_operands(std::size_t index) {
    const Call& call = trace_.calls[index];
    bool varies = false;
    for (const auto* accesses : {&call.outputs, &call.inputs}) {
      for (const Access& access : *accesses) {
        Operand& operand = operands_[index].emplace_back(operand_of(access, nullptr));
        if (!is_present(access)) continue;
        operand.on_host = is_on_host(trace_, access);
        const Region region = placement_.places[access.buffer].region;
        varies |= operand.on_host && region != Region::Constants;
        if (operand.on_host || region != Region::Caller) continue;
        if (index < prologue_) {
          visits_[access.buffer].has_contents = true;
        } else {
          visits_[access.buffer].add(access, accesses == &call.outputs);
        }
      }
    }
    if (varies && index >= prologue_) varying_.push_back(index);
  }

  void* base_of(int buffer, void* const* addresses, bool in_graph) const {
    const auto [region, position] = placement_.places[buffer];
    switch (region) {
      case Region::Constants: return placement_.constants.get() + position;
      case Region::Arena: return scratch_.host + position;
      case Region::DeviceArena: return scratch_.device + position;
      case Region::Block:  // only a plan for the CPU has them
      case Region::Caller: break;
    }
    return in_graph && visits_[buffer].bytes() > 0 ? visits_[buffer].in_graph : addresses[position];
  }

  KernelCall bind(std::size_t index, void* const* addresses, bool in_graph) {
    const Call& call = trace_.calls[index];
    Operand* operand = operands_[index].data();
    bool uses_device = false;
    for (const auto* accesses : {&call.outputs, &call.inputs}) {
      for (const Access& access : *accesses) {
        if (is_present(access)) {
          operand->data =
              static_cast<std::byte*>(base_of(access.buffer, addresses, in_graph)) + access.offset;
          uses_device |= !operand->on_host;
        }
        ++operand;
      }
    }
    const std::span<const Operand> all = operands_[index];
    return {call.kernel, uses_device ? placement_.device.index : -1, call.params,
            all.first(call.outputs.size()), all.subspan(call.outputs.size())};
  }

  void run_alone(std::size_t index, void* const* addresses) {
    const KernelCall call = bind(index, addresses, false);
    call.device_index < 0 ? cpu::backend().run(call) : cuda_backend().run(call);
  }

  void* address_of(std::size_t buffer, void* const* addresses) const {
    return addresses[placement_.places[buffer].position];
  }

  // Returns false, having changed nothing that the calls can see, if they must run one by one.
  bool prepare_graph(void* const* addresses) {
    bool is_current = graph_ && captured_flags_ == cuda_flags();
    for (const std::size_t buffer : visited_) {
      Visit& visit = visits_[buffer];
      if (!graph_ || visit.moves || visit.in_graph == address_of(buffer, addresses)) continue;
      visit.moves = true;
      is_current = false;
    }
    note_host_writes(addresses);
    try {
      if (is_current && update(addresses)) return true;
      undo_host_writes();
      graph_.reset();
      if (!make_twins(addresses)) return give_up("its arguments and results are too large to copy");
      capture(addresses);
      return true;
    } catch (const Error&) {
      // If a call is at fault, and not the graph, it throws again when it runs alone.
      undo_host_writes();
      return give_up("CUDA could not capture or update it");
    }
  }

  // The calls may need the memory, if the lack of it is what stopped the graph.
  bool give_up(const char* obstacle) {
    graph_.reset();
    for (Visit& visit : visits_) visit.proxy = Tensor();
    obstacle_ = obstacle;
    return false;
  }

  void note_host_writes(void* const* addresses) {
    host_writes_.clear();
    for (const std::size_t index : varying_) {
      for (const Operand& output : bind(index, addresses, false).outputs) {
        if (!output.present() || !output.on_host) continue;
        HostWrite& write = host_writes_.emplace_back(
            HostWrite{output.data, 0, static_cast<std::size_t>(element_size(output.dtype))});
        std::memcpy(&write.before, write.address, write.bytes);
      }
    }
  }

  void undo_host_writes() const {
    for (const HostWrite& write : host_writes_)
      std::memcpy(write.address, &write.before, write.bytes);
  }

  bool make_twins(void* const* addresses) {
    std::int64_t copied = 0;
    for (const std::size_t buffer : visited_) {
      const Visit& visit = visits_[buffer];
      if (visit.moves) copied += visit.bytes() * (visit.has_contents + visit.is_written);
    }
    if (copied > kCopiedBytesPerCall * static_cast<std::int64_t>(trace_.calls.size() - prologue_)) {
      return false;
    }
    for (const std::size_t buffer : visited_) {
      Visit& visit = visits_[buffer];
      if (!visit.moves) {
        visit.in_graph = address_of(buffer, addresses);
      } else if (!visit.proxy.defined()) {
        // With its widest elements aligned, all the others are.
        const std::int64_t gap = (visit.begin - visit.aligned_offset) & (kTwinAlignment - 1);
        visit.proxy = allocate_bytes(gap + visit.bytes(), placement_.device);
        visit.in_graph = visit.proxy.impl().data() + gap - visit.begin;
      }
    }
    return true;
  }

  void list_moves(void* const* addresses) {
    for (auto* list : {&loads_.targets, &loads_.sources, &stores_.targets, &stores_.sources}) {
      list->clear();
    }
    for (const std::size_t buffer : visited_) {
      const Visit& visit = visits_[buffer];
      if (!visit.moves) continue;
      const auto add = [&](Moves& moves, void* target, void* source) {
        const auto bytes_at = [&](void* base) {
          return Operand{.data = static_cast<std::byte*>(base) + visit.begin,
                         .numel = visit.bytes()};
        };
        moves.targets.push_back(bytes_at(target));
        moves.sources.push_back(bytes_at(source));
      };
      if (visit.has_contents) add(loads_, visit.in_graph, address_of(buffer, addresses));
      if (visit.is_written) add(stores_, address_of(buffer, addresses), visit.in_graph);
    }
  }

  void capture(void* const* addresses) {
    const int device = placement_.device.index;
    list_moves(addresses);
    std::vector<KernelCall> calls{loads_.call(device)};
    for (std::size_t i = prologue_; i < trace_.calls.size(); ++i) {
      calls.push_back(bind(i, addresses, true));
    }
    calls.push_back(stores_.call(device));
    captured_flags_ = cuda_flags();
    graph_ = cuda_backend().capture(calls, device);
    ++captures_;
  }

  bool update(void* const* addresses) {
    const int device = placement_.device.index;
    list_moves(addresses);
    const auto update_call = [&](std::size_t index) {
      return graph_->update(1 + index - prologue_, bind(index, addresses, true));
    };
    return graph_->update(0, loads_.call(device)) && std::ranges::all_of(varying_, update_call) &&
           graph_->update(1 + trace_.calls.size() - prologue_, stores_.call(device));
  }

  const Trace& trace_;
  const Placement& placement_;
  std::size_t prologue_;
  Scratch scratch_ = {};
  std::vector<Visit> visits_;  // for each buffer
  std::vector<std::size_t> visited_, varying_;
  std::vector<std::vector<Operand>> operands_;  // for each call
  Moves loads_, stores_;
  std::vector<HostWrite> host_writes_;
  std::unique_ptr<CudaGraph> graph_;
  unsigned captured_flags_ = 0;
  // Another thread may ask for a description during a replay.
  std::atomic<const char*> obstacle_ = nullptr;
  std::atomic<int> captures_ = 0;
};

}  // namespace

std::size_t hoist_host_calls(Trace& trace) {
  // What the calls that stay behind do with each buffer.
  std::vector<bool> named(trace.buffers.size()), written(trace.buffers.size());
  const auto is_in = [](const std::vector<bool>& set) {
    return [&set](const Access& access) { return is_present(access) && set[access.buffer]; };
  };
  std::vector<Call> front, rest;
  std::size_t last_stuck = 0;
  bool rest_writes_bound = false;
  for (Call& call : trace.calls) {
    const bool fits = fits_a_graph(trace, call);
    // An error must find every earlier write to the caller's tensors done.
    if (!fits && std::ranges::none_of(call.outputs, is_in(named)) &&
        std::ranges::none_of(call.inputs, is_in(written)) &&
        !(rest_writes_bound && can_throw(call))) {
      front.push_back(std::move(call));
      continue;
    }
    for_each_access(call, [&](const Access& access) { named[access.buffer] = true; });
    for (const Access& output : call.outputs) {
      if (!is_present(output)) continue;
      written[output.buffer] = true;
      rest_writes_bound |= trace.buffers[output.buffer].role == Buffer::Role::Bound;
    }
    rest.push_back(std::move(call));
    if (!fits) last_stuck = rest.size();
  }
  const std::size_t prologue = front.size() + last_stuck;
  std::ranges::move(rest, std::back_inserter(front));
  trace.calls = std::move(front);
  return prologue;
}

std::unique_ptr<Frame> make_device_frame(const Trace& trace, const Placement& placement,
                                         std::size_t prologue) {
  return std::make_unique<DeviceFrame>(trace, placement, prologue);
}

}  // namespace steppe::detail
