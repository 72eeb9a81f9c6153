#include <hwy/cache_control.h>

#include <algorithm>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/tiling.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

void copy_line(const LoopPlan& plan, const Operand& target, const Operand& source) {
  const int64_t target_stride = plan.stride(0, 0), source_stride = plan.stride(0, 1);
  const int64_t bytes = element_size(target.dtype);
  if (target_stride == 1 && source_stride == 1 && same_bits(source.dtype, target.dtype) &&
      outgrows_the_cache(2 * plan.numel() * bytes)) {
    return parallel_for(plan.numel(), kElementsPerThread, [&](int64_t begin, int64_t end) {
      stream_bytes(target.as<std::byte>() + begin * bytes, source.as<std::byte>() + begin * bytes,
                   (end - begin) * bytes);
      hwy::FlushStream();
    });
  }
  parallel_for(plan.numel(), kElementsPerThread, [&](int64_t begin, int64_t end) {
    convert(target.as<std::byte>() + begin * target_stride * element_size(target.dtype),
            target.dtype, target_stride,
            source.as<std::byte>() + begin * source_stride * element_size(source.dtype),
            source.dtype, source_stride, end - begin);
  });
}

// A target this large would not stay in the cache, and a transpose's stores are too scattered for
// the prefetchers. Storing around the cache spares reading each line before it is overwritten.
bool is_large_transpose(const LoopPlan& plan, const void* target, int64_t bytes) {
  constexpr int64_t kLeastBytes = int64_t{8} << 20;
  if (plan.numel() * bytes < kLeastBytes || bytes < 4 || plan.stride(0, 0) != 1 ||
      plan.stride(1, 1) != 1 || plan.stride(0, 1) == 0 || plan.size(1) < 16) {
    return false;
  }
  int64_t steps = plan.size(0);
  for (int axis = 1; axis < plan.rank(); ++axis) steps |= plan.stride(axis, 0);
  return (steps * bytes | reinterpret_cast<std::intptr_t>(target)) % kCacheLine == 0;
}

// Sweeps along a few source rows at a time, each of which is then a stream for the prefetchers.
void copy_large_transpose(const LoopPlan& plan, std::byte* target, const std::byte* source,
                          int64_t bytes) {
  constexpr int64_t kSweep = 4096;
  const int64_t band = 2 * kCacheLine / bytes;
  const int64_t bands = ceil_div(plan.size(0), band), sweeps = ceil_div(plan.size(1), kSweep);
  const int64_t items = plan.numel() / (plan.size(0) * plan.size(1)) * bands * sweeps;
  parallel_for(items, grain_for(plan.numel() / items), [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t sweep = item % sweeps, plane = item / sweeps / bands;
      const int64_t row = item / sweeps % bands * band, column = sweep * plan.size(1) / sweeps;
      const auto skipped = [&](int operand) {
        return bytes * (plan.offset(operand, plane, 2) + row * plan.stride(0, operand) +
                        column * plan.stride(1, operand));
      };
      stream_transposed(target + skipped(0), plan.stride(1, 0), source + skipped(1),
                        plan.stride(0, 1), std::min(band, plan.size(0) - row),
                        (sweep + 1) * plan.size(1) / sweeps - column, bytes);
    }
    hwy::FlushStream();
  });
}

// With nothing to convert, tiles go straight from source to target.
void copy_tiles(const LoopPlan& plan, std::byte* target, const std::byte* source, int64_t bytes) {
  if (is_large_transpose(plan, target, bytes))
    return copy_large_transpose(plan, target, source, bytes);
  const Tiling tiling = Tiling::for_elements(plan, bytes);
  const int64_t grain = grain_for(ceil_div(plan.numel(), tiling.tile_count()));
  parallel_for(tiling.tile_count(), grain, [&](int64_t begin, int64_t end) {
    TileCursor cursor(plan, tiling, begin);
    for (int64_t tile = begin; tile < end; ++tile, cursor.advance()) {
      Box box;
      for (int axis = 0; axis < tiling.rank(); ++axis) {
        box.add(cursor.extent(axis), plan.stride(axis, 0), plan.stride(axis, 1));
      }
      move_box(target + cursor.offset(0) * bytes, source + cursor.offset(1) * bytes, box, bytes);
    }
  });
}

[[gnu::noinline]] void copy_planned(const Operand& target, const Operand& source) {
  const Operand operands[] = {target, source};
  const LoopPlan plan(operands);
  if (plan.rank() == 1) return copy_line(plan, target, source);
  if (same_bits(source.dtype, target.dtype)) {
    return copy_tiles(plan, target.as<std::byte>(), source.as<std::byte>(),
                      element_size(target.dtype));
  }
  const DType block_types[] = {target.dtype, source.dtype};
  for_each_block(operands, block_types, 1, 1, [&](void* const* blocks, int64_t count) {
    convert(blocks[0], target.dtype, blocks[1], source.dtype, count);
  });
}

}  // namespace

void copy_operand(const Operand& target, const Operand& source) {
  if (target.numel == 0) return;
  if (target.numel <= kSmallCount && is_row_major(target)) {
    return stage_small(target.data, target.dtype, source, target);
  }
  copy_planned(target, source);
}

void copy(const CallOf<kernel::Copy>& call) {
  const Operand& target = call.out.target;
  const Operand& source = call.in.source;
  // Operands overlap only if they are the same elements.
  if (target.data == source.data && target.dtype == source.dtype) return;
  copy_operand(target, source);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
