#include "steppe/backend/cpu/kernels/index/index_loops.h"

#include <algorithm>

#include "steppe/backend/calls/index.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/move.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD::indexing {
namespace {

HWY_INLINE bool is_below(int64_t i, int64_t limit) {
  return static_cast<std::uint64_t>(i) < static_cast<std::uint64_t>(limit);
}

HWY_INLINE int64_t wrapped(int64_t i, const Bounds& bounds) { return i + (i >> 63 & bounds.wrap); }

HWY_INLINE int64_t checked(int64_t i, const Bounds& bounds) {
  i = wrapped(i, bounds);
  if (!is_below(i, bounds.limit)) bounds.reject(i);
  return i;
}

// Only the indexed side's address may depend on the index: where the CPU does not speculate past
// stores, as in many virtual machines, each load waits for the address of every store before it.
template <bool kWrites>
HWY_INLINE Cursor displaced(Cursor at, int64_t bytes) {
  return {kWrites ? at.target + bytes : at.target, kWrites ? at.source : at.source + bytes,
          at.index};
}

template <class Body>
HWY_INLINE void for_each_row(const Tile& tile, Cursor start, const Body& body) {
  const Axis rows = tile.rows;  // a store through std::byte* could change the original
  for (int64_t p = 0; p < tile.planes.size; ++p) {
    Cursor at = start.advanced(tile.planes, p);
    for (int64_t r = rows.size; r > 0; --r, at = at.advanced(rows, 1)) body(at);
  }
}

template <class Move, bool kWrites = true>
void move_items(const Tile& shared, Cursor start) {
  const Tile tile = shared;
  for_each_row(
      shared, start, [&](Cursor at) __attribute__((always_inline)) {
        for (int64_t c = tile.columns.size; c > 0; --c, at = at.advanced(tile.columns, 1)) {
          const int64_t i = wrapped(*at.index, tile.bounds);
          if (!is_below(i, tile.bounds.limit)) shared.bounds.reject(i);
          if (kWrites && !is_below(i - tile.first_owned, tile.owned)) continue;
          const Cursor item = displaced<kWrites>(at, i * tile.scale);
          Move::apply(item.target, item.source, tile);
        }
      });
}

template <class T>
struct CopyOne {
  static constexpr int64_t kBytes = sizeof(T);
  static HWY_INLINE void apply(Cursor at) { std::memcpy(at.target, at.source, kBytes); }
};

template <class T, bool kLogical>
struct AddOne {
  static constexpr int64_t kBytes = sizeof(T);
  static HWY_INLINE void apply(Cursor at) {
    T& sum = *reinterpret_cast<T*>(at.target);
    const T term = *reinterpret_cast<const T*>(at.source);
    sum = static_cast<T>(kLogical ? sum != 0 || term != 0 : sum + term);
  }
  // Several terms for one element, in order, with no wait for a store in between.
  static HWY_INLINE void apply_run(Cursor at, int64_t source_step, int count) {
    T sum = *reinterpret_cast<T*>(at.target);
#pragma GCC unroll 4
    for (int k = 0; k < count; ++k) {
      apply({reinterpret_cast<std::byte*>(&sum), at.source + k * source_step, nullptr});
    }
    *reinterpret_cast<T*>(at.target) = sum;
  }
};

// Plain loads, which are no slower than gather instructions. A batch's indices are all read before
// its first store, for the reason that `displaced` gives. Callers pass what they can as constants.
template <class Move, bool kWrites>
HWY_INLINE void move_each(const Tile& tile, Cursor start, const Axis columns, const int64_t scale) {
  constexpr int kBatch = 4;
  const Bounds bounds = tile.bounds;
  for_each_row(
      tile, start, [&](Cursor at) __attribute__((always_inline)) {
        int64_t left = columns.size;
        for (; left >= kBatch; left -= kBatch, at = at.advanced(columns, kBatch)) {
          int64_t batch[kBatch], signs = 0;
#pragma GCC unroll 4
          for (int k = 0; k < kBatch; ++k) signs |= batch[k] = at.index[k * columns.index];
          if (HWY_UNLIKELY(signs < 0)) {
#pragma GCC unroll 4
            for (int64_t& i : batch) i = wrapped(i, tile.bounds);
          }
          if constexpr (requires { &Move::apply_run; }) {
            // Data that is sorted by group repeats each index.
            const int64_t i = batch[0],
                          differences = (i ^ batch[1]) | (i ^ batch[2]) | (i ^ batch[3]);
            if (differences == 0 && columns.target == 0 && is_below(i, bounds.limit)) {
              Move::apply_run(displaced<kWrites>(at, i * scale), columns.source, kBatch);
              continue;
            }
          }
#pragma GCC unroll 4
          for (int k = 0; k < kBatch; ++k) {
            if (!is_below(batch[k], bounds.limit)) tile.bounds.reject(batch[k]);
            Move::apply(displaced<kWrites>(at.advanced(columns, k), batch[k] * scale));
          }
        }
        for (; left > 0; --left, at = at.advanced(columns, 1)) {
          Move::apply(displaced<kWrites>(at, checked(*at.index, tile.bounds) * scale));
        }
      });
}

// Single elements of any layout.
template <class Move, bool kWrites>
void move_elements(const Tile& tile, Cursor start) {
  move_each<Move, kWrites>(tile, start, tile.columns, tile.scale);
}

// The columns run along the indexed dimension, whose elements are adjacent.
template <class Move, bool kWrites>
void move_along(const Tile& tile, Cursor start) {
  const Axis columns{tile.columns.size, kWrites ? 0 : Move::kBytes,
                     kWrites ? tile.columns.source : 0, 1};
  move_each<Move, kWrites>(tile, start, columns, Move::kBytes);
}

// The columns run along another dimension, which is adjacent in every operand.
template <class Move, bool kWrites>
void move_across(const Tile& tile, Cursor start) {
  move_each<Move, kWrites>(tile, start, {tile.columns.size, Move::kBytes, Move::kBytes, 1},
                           tile.scale);
}

// Each row has one index, but is not adjacent on both sides.
template <class Move, bool kWrites>
void move_strided_rows(const Tile& tile, Cursor start) {
  const Axis columns{tile.columns.size, tile.columns.target, tile.columns.source};
  for_each_row(
      tile, start, [&](Cursor row) __attribute__((always_inline)) {
        const Cursor at = displaced<kWrites>(row, checked(*row.index, tile.bounds) * tile.scale);
#pragma GCC unroll 4
        for (int64_t c = 0; c < columns.size; ++c) Move::apply(at.advanced(columns, c));
      });
}

// The same for long copies, which may use vectors.
void read_strided_rows(const Tile& tile, Cursor start) {
  const int64_t bytes = tile.item_bytes;
  const int64_t target_stride = tile.columns.target / bytes;
  const int64_t source_stride = tile.columns.source / bytes;
  for_each_row(tile, start, [&](Cursor row) {
    const Cursor at = displaced<false>(row, checked(*row.index, tile.bounds) * tile.scale);
    move_line(at.target, target_stride, at.source, source_stride, tile.columns.size, bytes);
  });
}

template <class Move, bool kWrites>
TileLoop element_loop(const Tile& tile) {
  constexpr int64_t kBytes = Move::kBytes, kLongRow = 32;
  const Axis& columns = tile.columns;
  if (columns.index == 0) {
    const bool has_vectors = !kWrites && columns.size >= kLongRow && columns.source <= 4 * kBytes;
    return has_vectors ? read_strided_rows : move_strided_rows<Move, kWrites>;
  }
  if (columns.index == 1 && columns.target == kBytes && columns.source == kBytes) {
    return move_across<Move, kWrites>;
  }
  if (columns.index == 1 && columns.is_indexed && tile.scale == kBytes &&
      (kWrites || columns.target == kBytes)) {
    return move_along<Move, kWrites>;
  }
  return move_elements<Move, kWrites>;
}

// From kBytes to twice as many, as two moves that may overlap.
template <int kBytes>
struct CopyShort {
  static HWY_INLINE void apply(std::byte* target, const std::byte* source, const Tile& tile) {
    const int64_t last = tile.item_bytes - kBytes;
    std::memcpy(target, source, kBytes);
    if (last > 0) std::memcpy(target + last, source + last, kBytes);
  }
};

struct CopyLong {
  static HWY_INLINE void apply(std::byte* target, const std::byte* source, const Tile& tile) {
    std::memcpy(target, source, tile.item_bytes);
  }
};

struct Fill {
  static HWY_INLINE void apply(std::byte* target, const std::byte* source, const Tile& tile) {
    const int64_t bytes = element_size(tile.dtype);
    fill(target, source, tile.item_bytes / bytes, bytes);
  }
};

// The tail takes ever narrower vectors and not a mask: a masked store is not forwarded to the next
// load, which a repeated index would wait for.
template <class T, bool kLogical>
struct AddRun {
  template <std::size_t kWidth>
  static HWY_INLINE void add(T* target, const T* source, int64_t count, bool repeats_source) {
    const hn::CappedTag<T, kWidth> d;
    for (; count >= int64_t{kWidth}; count -= kWidth, target += kWidth) {
      const auto term = repeats_source ? hn::Set(d, *source) : hn::LoadU(d, source);
      if (!repeats_source) source += kWidth;
      const auto sum = hn::LoadU(d, target);
      hn::StoreU(kLogical ? hn::Or(sum, term) : hn::Add(sum, term), d, target);
    }
    if constexpr (kWidth > 1) {
      if (count > 0) add<kWidth / 2>(target, source, count, repeats_source);
    }
  }

  static HWY_INLINE void apply(std::byte* target, const std::byte* source, const Tile& tile) {
    add<kLanes<T>>(reinterpret_cast<T*>(target), reinterpret_cast<const T*>(source),
                   tile.item_bytes / int64_t{sizeof(T)}, tile.repeats_source);
  }
};

struct AddHalves {
  static void apply(std::byte* target, const std::byte* source, const Tile& tile) {
    constexpr int64_t kBlock = 512, kBytes = 2;
    const int64_t length = tile.item_bytes / kBytes, step = tile.repeats_source ? 0 : 1;
    float sums[kBlock], terms[kBlock];
    for (int64_t i = 0; i < length; i += kBlock) {
      const int64_t count = std::min(kBlock, length - i);
      convert(sums, DType::Float32, 1, target + i * kBytes, tile.dtype, 1, count);
      convert(terms, DType::Float32, 1, source + i * step * kBytes, tile.dtype, step, count);
      AddRun<float, false>::add<kLanes<float>>(sums, terms, count, false);
      convert(target + i * kBytes, tile.dtype, 1, sums, DType::Float32, 1, count);
    }
  }
};

template <class T, bool kLogical = false>
TileLoop adding_loop(const Tile& tile) {
  return tile.item_bytes == sizeof(T) ? element_loop<AddOne<T, kLogical>, true>(tile)
                                      : move_items<AddRun<T, kLogical>>;
}

// One element, or a run of them. A lone element takes a vector too, since a branch on which of two
// is larger would be mispredicted.
template <class T, Accumulation kHow>
struct Fold {
  static constexpr int64_t kBytes = sizeof(T);

  template <std::size_t kWidth>
  static HWY_INLINE void fold(T* target, const T* source, int64_t count, bool repeats_source) {
    const hn::CappedTag<T, kWidth> d;
    for (; count >= int64_t{kWidth}; count -= kWidth, target += kWidth) {
      const auto term = repeats_source ? hn::Set(d, *source) : hn::LoadU(d, source);
      if (!repeats_source) source += kWidth;
      const auto held = hn::LoadU(d, target);
      if constexpr (kHow == Accumulation::Product) {
        hn::StoreU(hn::Mul(held, term), d, target);
      } else {
        auto wins = kHow == Accumulation::Maximum ? hn::Gt(term, held) : hn::Lt(term, held);
        if constexpr (std::is_floating_point_v<T>) wins = hn::Or(wins, hn::IsNaN(term));
        hn::StoreU(hn::IfThenElse(wins, term, held), d, target);
      }
    }
    if constexpr (kWidth > 1) {
      if (count > 0) fold<kWidth / 2>(target, source, count, repeats_source);
    }
  }

  static HWY_INLINE void apply(Cursor at) {
    fold<1>(reinterpret_cast<T*>(at.target), reinterpret_cast<const T*>(at.source), 1, false);
  }
  static HWY_INLINE void apply(std::byte* target, const std::byte* source, const Tile& tile) {
    fold<kLanes<T>>(reinterpret_cast<T*>(target), reinterpret_cast<const T*>(source),
                    tile.item_bytes / kBytes, tile.repeats_source);
  }
};

template <Accumulation kHow>
TileLoop folding_loop(const Tile& tile) {
  const auto of = [&]<class T>(T) -> TileLoop {
    return tile.item_bytes == sizeof(T) ? move_elements<Fold<T, kHow>, true>
                                        : move_items<Fold<T, kHow>>;
  };
  if (tile.dtype == DType::Int64) return of(int64_t{});
  return tile.dtype == DType::Float32 ? of(float{}) : of(double{});
}

template <bool kWrites>
TileLoop copying_loop(const Tile& tile) {
  if (tile.repeats_source) return move_items<Fill, kWrites>;
  if (tile.item_bytes == element_size(tile.dtype)) {
    TileLoop loop = nullptr;
    with_bits_of(tile.item_bytes,
                 [&]<class T>(T) { loop = element_loop<CopyOne<T>, kWrites>(tile); });
    return loop;
  }
  constexpr TileLoop kByPowerOfTwo[] = {
      move_items<CopyShort<2>, kWrites>,  move_items<CopyShort<4>, kWrites>,
      move_items<CopyShort<8>, kWrites>,  move_items<CopyShort<16>, kWrites>,
      move_items<CopyShort<32>, kWrites>, move_items<CopyShort<64>, kWrites>,
      move_items<CopyLong, kWrites>};
  return kByPowerOfTwo[std::min(62 - __builtin_clzll(tile.item_bytes), 6)];
}

}  // namespace

void Bounds::reject(int64_t wrapped) const {
  const bool per_element = call->kernel == Kernel::gather || call->kernel == Kernel::scatter;
  throw_error(per_element ? ErrorKind::Runtime : ErrorKind::Index,
              {kernel_name(call->kernel), ": index ", wrapped < 0 ? wrapped - wrap : wrapped,
               " is out of bounds for dimension ", call->params.dim, " with size ", limit});
}

TileLoop choose_folding_loop(const Tile& tile, Accumulation accumulation) {
  if (accumulation == Accumulation::Product) return folding_loop<Accumulation::Product>(tile);
  return accumulation == Accumulation::Maximum ? folding_loop<Accumulation::Maximum>(tile)
                                               : folding_loop<Accumulation::Minimum>(tile);
}

TileLoop choose_loop(const Tile& tile, bool accumulates) {
  if (accumulates) {
    switch (tile.dtype) {
      case DType::Bool: return adding_loop<std::uint8_t, true>(tile);
      case DType::UInt8:
      case DType::Int8: return adding_loop<std::uint8_t>(tile);
      case DType::Int16: return adding_loop<std::uint16_t>(tile);
      case DType::Int32: return adding_loop<std::uint32_t>(tile);
      case DType::Int64: return adding_loop<std::uint64_t>(tile);
      case DType::Float16:
      case DType::BFloat16: return move_items<AddHalves>;
      case DType::Float32: return adding_loop<float>(tile);
      case DType::Float64: return adding_loop<double>(tile);
      default: break;  // `launch` lowers the others
    }
  }
  return tile.writes ? copying_loop<true>(tile) : copying_loop<false>(tile);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::indexing
