#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/compile/passes/passes.h"
#include "steppe/compile/registers/program.h"
#include "steppe/compile/run/kernel_times.h"

namespace steppe::detail {

struct ReleaseBuffer {
  void operator()(std::byte* data) const;
  std::size_t bytes;
};
using AlignedMemory = std::unique_ptr<std::byte, ReleaseBuffer>;
AlignedMemory allocate_aligned(std::size_t bytes);

// Where the buffers of a trace are during a replay.
struct Placement {
  struct Place {
    enum class Region : std::uint8_t { Arena, Block, DeviceArena, Constants, Caller };
    Region region;
    std::size_t position;  // an offset in bytes, or an index among the blocks or addresses
  };

  // Moves the constants out of the trace.
  explicit Placement(Trace& trace);

  std::vector<Place> places;
  AlignedMemory constants;
  std::size_t arena_bytes, device_arena_bytes;
  std::vector<std::size_t> blocks;  // as in Arena
  std::size_t all_bytes;            // of the arenas and the blocks
  Device device;
  RegisterProgram program;  // on the CPU: it keeps small temporaries out of the arena
};

// The memory for a replay's temporaries. Other plans use it between replays, and it may move.
struct Scratch {
  std::byte* host;
  std::byte* device;
};

// What one replay at a time needs.
class Frame {
 public:
  virtual ~Frame() = default;

  virtual void run(void* const* addresses, Scratch scratch) = 0;
  // One line on how the calls are run.
  virtual std::string describe() const = 0;

  KernelTimes times;
};

// For the CPU: a list of steps that already point into the arena. A step is a kernel, a block
// function, or a stretch of the register program.
class HostFrame final : public Frame {
 public:
  // After the arena comes a block for each operand of a tiny call.
  static constexpr std::size_t kBlockBytes = kTinyCount * sizeof(double);
  static constexpr std::size_t kStagingBytes = (kMaxArity + 1) * kBlockBytes;

  // Both arguments outlive the frame.
  HostFrame(const Trace& trace, const Placement& placement);

  void run(void* const* addresses, Scratch scratch) override;
  std::string describe() const override;

  // In place of `run`: takes memory of its own and these addresses for good, so that `run_bound`
  // has only the steps left to do.
  void bind(void* const* addresses);
  void run_bound();

 private:
  struct Step {
    BlockFunction run;
    void* out = nullptr;
    void* in[kMaxArity] = {};
    std::int64_t count = 0;
  };
  // A pointer that follows one of the caller's addresses, or a block.
  struct Patch {
    void** pointer;
    std::size_t address;
    std::int64_t offset;
  };
  // A pointer that follows the arena.
  struct ArenaPatch {
    void** pointer;
    std::size_t offset;
  };
  struct Launch {
    KernelCall call;
    KernelFunction function;
  };

  void patch(void* const* addresses, std::byte* arena);
  std::vector<AlignedMemory> take_blocks();
  void run_with_blocks();
  void run_steps();
  void run_in_spans();
  void point(void*& pointer, const Access& access);
  void point_at_block(void*& pointer, std::size_t block);
  Step& add_step(BlockFunction function, std::int64_t count);
  Launch& add_launch(const Call& call);
  void bind_kernel(const Call& call);
  // These return false, and add nothing, for a call that needs its kernel.
  bool bind_copy(const Call& call);
  bool bind_formula(const Call& call);
  bool bind_sum(const Call& call);

  const cpu::BlockLibrary& library_ = cpu::block_library();
  const Trace& trace_;
  const Placement& placement_;
  const std::byte* arena_ = nullptr;  // of the last replay
  std::vector<AlignedMemory> own_;    // the blocks and the arena, once bound
  // Patches and steps point into these, so they never grow past what was reserved.
  std::vector<Step> steps_;
  std::vector<Launch> launches_;
  std::vector<Operand> operands_;
  std::vector<Patch> patches_, block_patches_;
  std::vector<ArenaPatch> arena_patches_;
  AlignedMemory registers_;
  std::vector<std::pair<std::size_t, std::size_t>> own_steps_;  // of each call: its first, and end
  int bare_calls_ = 0;  // those that need no kernel, only block functions
};

}  // namespace steppe::detail
