#include "steppe/backend/calls/fused.h"

#include <algorithm>

#include "steppe/backend/calls/fused.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/reduce/block_sums.h"
#include "steppe/backend/cpu/kernels/reduce/reduce_blocks.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Of one slot, so that a dozen fit L1 together.
constexpr int64_t kSlotBytes = 2048;
// The odd cache line keeps the slots from sharing cache sets.
constexpr int64_t kSlotStride = kSlotBytes + 64;
using SlotMemory = Scratch<std::byte, 16 * kSlotStride>;

// Flat operands are shared among threads, and summed, in pieces of this many elements.
constexpr int64_t kPiece = 4096;
// Operands of fewer elements are likely to be in L2 already.
constexpr int64_t kLeastPrefetched = 1 << 17;

class FusedRun {
 public:
  explicit FusedRun(const CallOf<kernel::Fused>& call)
      : params_(call.params),
        instructions_(reinterpret_cast<const FusedInstruction*>(&params_ + 1),
                      params_.instructions),
        total_(call.out.sum),
        result_count_(static_cast<int>(call.out.results.size())),
        chunk_(kSlotBytes / params_.widest_element),
        fetch_share_(params_.is_flat && params_.numel >= kLeastPrefetched
                         ? round_up(ceil_div(chunk_, params_.instructions), 16)
                         : 0),
        scalars_(params_.scalars * kSlotStride) {
    operands_.append(call.out.results);
    operands_.append(call.in.operands.first(call.in.operands.size() - params_.scalars));
    const std::span<const Operand> scalars = call.in.operands.last(params_.scalars);
    for (int k = 0; k < params_.scalars; ++k) {
      convert(&scalars_[k * kSlotStride], params_.scalar_types[k], 1, scalars[k].data,
              scalars[k].dtype, 0, std::min(chunk_, params_.numel));
    }
  }

  void run() const {
    const double sum = params_.is_flat ? run_flat() : run_over_tiles();
    if (!total_.present()) return;
    const double total = sum / params_.divisor;
    convert(total_.data, total_.dtype, &total, DType::Float64, 1);
  }

 private:
  double run_flat() const {
    void* blocks[kMaxFusedOperands];
    for (std::size_t k = 0; k < operands_.size(); ++k) blocks[k] = operands_[k].data;
    if (params_.numel <= kPiece) return run_range(blocks, 0, params_.numel);
    const int64_t pieces = ceil_div(params_.numel, kPiece);
    const Scratch<double, 8192> sums(pieces);
    parallel_for(pieces, grain_for(kPiece * params_.cost), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        sums[i] = run_range(blocks, i * kPiece, std::min((i + 1) * kPiece, params_.numel));
      }
    });
    return sum_of(sums.data(), pieces);
  }

  double run_over_tiles() const {
    DType types[kMaxFusedOperands];
    for (std::size_t k = 0; k < operands_.size(); ++k) types[k] = operands_[k].dtype;
    return sum_over_blocks(
        operands_, {types, operands_.size()}, result_count_, params_.cost,
        [this](void* const* blocks, int64_t count) { return run_range(blocks, 0, count); });
  }

  // Returns these elements' part of the sum.
  double run_range(void* const* blocks, int64_t begin, int64_t end) const {
    const SlotMemory registers(params_.registers * kSlotStride);
    std::byte* slots[kMaxFusedSlots];
    std::byte** next = slots + operands_.size();
    for (int k = 0; k < params_.scalars; ++k) *next++ = &scalars_[k * kSlotStride];
    for (int k = 0; k < params_.registers; ++k) *next++ = &registers[k * kSlotStride];
    double sum = 0;
    for (int64_t first = begin; first < end; first += chunk_) {
      const int64_t count = std::min(chunk_, end - first);
      for (std::size_t k = 0; k < operands_.size(); ++k) {
        slots[k] = static_cast<std::byte*>(blocks[k]) + first * element_size(operands_[k].dtype);
      }
      int64_t fetched = 0;
      for (const FusedInstruction& instruction : instructions_) {
        if (fetch_share_ > 0) fetched = prefetch(slots, fetched);
        const void* in[kMaxArity];
        for (int k = 0; k < kMaxArity; ++k) in[k] = slots[instruction.in[k]];
        instruction.run(slots[instruction.out], in, count);
      }
      if (!total_.present()) continue;
      const void* terms = slots[params_.summed_slot];
      sum += total_.dtype == DType::Float32 ? add_up<float>(terms, count)
                                            : add_up<double>(terms, count);
    }
    return sum;
  }

  // Most instructions touch no memory, so each asks for a share of the next chunk's elements.
  int64_t prefetch(std::byte* const* slots, int64_t from) const {
    const int64_t to = std::min(from + fetch_share_, chunk_);
    for (std::size_t k = 0; k < operands_.size(); ++k) {
      const int64_t bytes = element_size(operands_[k].dtype);
      for (int64_t at = (chunk_ + from) * bytes; at < (chunk_ + to) * bytes; at += 64) {
        __builtin_prefetch(slots[k] + at, 0, 2);
        asm volatile("");  // GCC deletes a loop that only prefetches
      }
    }
    return to;
  }

  template <class T>
  static double add_up(const void* terms, int64_t count) {
    T sum;
    reducer_for(Reduction::Sum, dtype_of<T>).along_rows(&sum, {terms, count, 1, count}, nullptr);
    return sum;
  }

  const FusedParams& params_;
  std::span<const FusedInstruction> instructions_;
  const Operand& total_;
  int result_count_;
  int64_t chunk_;
  int64_t fetch_share_;
  SmallVector<Operand, kMaxFusedOperands> operands_;  // the results and the inputs that vary
  SlotMemory scalars_;
};

}  // namespace

void fused(const CallOf<kernel::Fused>& call) { FusedRun(call).run(); }

}  // namespace steppe::detail::cpu::STEPPE_SIMD
