#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/box_walk.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Wide elements are shuffled across a whole vector, and narrow ones as 16 bytes.
template <class Lane>
using ShuffleTag = std::conditional_t<sizeof(Lane) == 1, hn::Full128<Lane>, Tag<Lane>>;

// Each shuffle makes several steps along `rows`, with all of the axes inside it. Strides and sizes
// count lanes, of which an element has `width`.
template <class Lane>
bool shuffle_rows(Lane* target, const Lane* source, const Box& box, int64_t width) {
  using Index = hwy::MakeSigned<Lane>;
  const ShuffleTag<Lane> d;
  constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(ShuffleTag<Lane>()));
  Index lanes[kCount] = {0, static_cast<Index>(width - 1)};
  int64_t length = width, span = width, steps = 0;
  int axis = 0;
  for (;; ++axis) {
    const int64_t size = box.axes[axis].size, stride = box.axes[axis].source_stride * width;
    steps = std::min(size, kCount / length);
    if (stride > 0) steps = std::min(steps, (kCount - span) / stride + 1);
    for (int64_t i = length; i < steps * length; ++i) {
      lanes[i] = static_cast<Index>(lanes[i - length] + stride);
    }
    if (steps < size || axis + 1 == box.rank) break;
    length *= size;
    span += (size - 1) * stride;
  }
  if (axis == 0 || (axis == 1 && steps == 1)) return false;

  const auto table = hn::LoadU(hn::RebindToSigned<ShuffleTag<Lane>>(), lanes);
  const auto shuffled = [&](auto vector) {
    if constexpr (sizeof(Lane) == 1) {
      return hn::TableLookupBytes(vector, hn::BitCast(d, table));
    } else {
      return hn::TableLookupLanes(vector, hn::IndicesFromVec(d, table));
    }
  };
  const int64_t target_end = box.count * width, row = box.axes[axis].size * length;
  const int64_t target_step = steps * length;
  const int64_t source_step = steps * box.axes[axis].source_stride * width;
  int64_t source_end = width;
  for (int a = 0; a < box.rank; ++a) {
    source_end += (box.axes[a].size - 1) * box.axes[a].source_stride * width;
  }
  // What a store writes past its part is overwritten by the next one.
  for_each_position(box.axes + axis + 1, box.rank - axis - 1, [=](int64_t to, int64_t from) {
    to *= width;
    from *= width;
    const int64_t end = to + row, whole_end = std::min(end, target_end - kCount + 1);
    const auto read = [&] {
      return shuffled(HWY_LIKELY(from + kCount <= source_end)
                          ? hn::LoadU(d, source + from)
                          : load_first(d, source + from, source_end - from));
    };
    if (source_step == 0) {
      for (const auto repeated = read(); to < whole_end; to += target_step) {
        hn::StoreU(repeated, d, target + to);
      }
    }
    for (; to < whole_end; to += target_step, from += source_step) {
      hn::StoreU(read(), d, target + to);
    }
    for (; to < end; to += target_step, from += source_step) {
      store_first(read(), d, target + to, std::min(target_step, end - to));
    }
  });
  return true;
}

}  // namespace

bool shuffle_short_rows(void* target, const void* source, const Box& box, int64_t element_bytes) {
  constexpr int64_t kWorthATable = 64;
  const int64_t vector_bytes = element_bytes < 4 ? 16 : kLanes<std::uint8_t>;
  if (box.count < kWorthATable || 2 * box.axes[0].size * element_bytes > vector_bytes) return false;
  // Repeating each element a few times is an interleave, which takes whole vectors.
  if (box.rank == 2 && box.axes[0].size <= 4 && box.axes[1].source_stride == 1) return false;
  int64_t dense = 1;
  for (int axis = 0; axis < box.rank; dense *= box.axes[axis++].size) {
    if (box.axes[axis].target_stride != dense || box.axes[axis].source_stride < 0) return false;
  }
  if (element_bytes < 4) {
    return shuffle_rows(static_cast<std::uint8_t*>(target),
                        static_cast<const std::uint8_t*>(source), box, element_bytes);
  }
  return shuffle_rows(static_cast<std::uint32_t*>(target),
                      static_cast<const std::uint32_t*>(source), box, element_bytes / 4);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
