// kMovesKernel: many copies in one launch, with their addresses in its arguments.
#include "steppe/backend/calls/replay.h"
#include "steppe/backend/cuda/kernels/access.h"

namespace steppe::detail::gpu {
namespace {

constexpr int kMostMoves = 128;
constexpr int64_t kBytesPerBlock = 16384;

struct Move {
  std::uint8_t* target;
  const std::uint8_t* source;
  int64_t bytes;
};

struct Moves {
  int size = 0;
  unsigned block_ends[kMostMoves];
  Move moves[kMostMoves];
};

template <class Word>
STEPPE_DEVICE void move_as(std::uint8_t* target, const std::uint8_t* source, int bytes) {
  const int words = bytes / static_cast<int>(sizeof(Word));
  for (int i = threadIdx.x; i < words; i += kThreads) {
    reinterpret_cast<Word*>(target)[i] = reinterpret_cast<const Word*>(source)[i];
  }
  const int rest = words * sizeof(Word) + threadIdx.x;
  if (rest < bytes) target[rest] = source[rest];
}

__global__ void __launch_bounds__(kThreads) moves_kernel(const __grid_constant__ Moves batch) {
  const int which = owner_of_block(batch.block_ends, batch.size);
  const Move& move = batch.moves[which];
  const int64_t done =
      (blockIdx.x - (which == 0 ? 0 : batch.block_ends[which - 1])) * kBytesPerBlock;
  std::uint8_t* target = move.target + done;
  const std::uint8_t* source = move.source + done;
  const int bytes = static_cast<int>(lesser(move.bytes - done, +kBytesPerBlock));
  const auto both =
      reinterpret_cast<std::uintptr_t>(target) | reinterpret_cast<std::uintptr_t>(source);
  if (both % 16 == 0) return move_as<Pack<std::uint32_t, 4>>(target, source, bytes);
  if (both % 4 == 0) return move_as<std::uint32_t>(target, source, bytes);
  move_as<std::uint8_t>(target, source, bytes);
}

}  // namespace

void entry::moves(const CallOf<kernel::Moves>& call) {
  for (std::size_t next = 0; next < call.out.targets.size();) {
    Moves batch;
    unsigned blocks = 0;
    for (; next < call.out.targets.size() && batch.size < kMostMoves; ++next, ++batch.size) {
      const Operand& target = call.out.targets[next];
      batch.moves[batch.size] = {target.as<std::uint8_t>(),
                                 call.in.sources[next].as<std::uint8_t>(), target.numel};
      blocks += static_cast<unsigned>(ceil_div(target.numel, kBytesPerBlock));
      batch.block_ends[batch.size] = blocks;
    }
    launch(moves_kernel, blocks, batch);
  }
}

}  // namespace steppe::detail::gpu
