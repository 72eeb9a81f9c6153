#include <type_traits>

#include "steppe/backend/cpu/kernels/bfloat16/pairs.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using std::uint16_t, std::uint32_t;

// Follows the range of values whose bits are lanes of Bits: bfloat16, or float32.
template <class Bits>
class Gauge {
 public:
  HWY_INLINE void add(Native<Bits> bits) {
    // Doubling drops the sign, and then zero less one is the largest number.
    const auto doubled = hn::Add(bits, bits);
    least_ = hn::Min(least_, hn::Sub(doubled, hn::Set(Tag<Bits>(), 1)));
    largest_ = hn::Max(largest_, doubled);
  }

  Magnitudes read() const {
    Bits lanes[2][kLanes<Bits>], least = kAllBits, largest = 0;
    hn::StoreU(least_, Tag<Bits>(), lanes[0]);
    hn::StoreU(largest_, Tag<Bits>(), lanes[1]);
    for (const Bits lane : lanes[0]) least = std::min(least, lane);
    for (const Bits lane : lanes[1]) largest = std::max(largest, lane);
    constexpr int kShift = 32 - 8 * sizeof(Bits);
    return {std::min((uint32_t{least} / 2 + 1) << kShift, Magnitudes::kInfinite),
            uint32_t{largest} / 2 << kShift};
  }

 private:
  static constexpr auto kAllBits = static_cast<Bits>(-1);

  Native<Bits> least_ = hn::Set(Tag<Bits>(), kAllBits), largest_ = hn::Zero(Tag<Bits>());
};

// Zeros from lane `count` on, which may be anywhere.
template <class D>
HWY_INLINE hn::Vec<D> load_up_to(D d, const hn::TFromD<D>* source, int64_t count) {
  if (count >= static_cast<int64_t>(hn::MaxLanes(d))) return hn::LoadU(d, source);
  return count > 0 ? load_first(d, source, count) : hn::Zero(d);
}

// Takes the nearest bfloat16 from each finite float32, and returns it in the lane's upper half.
HWY_INLINE Native<uint32_t> take_part(Native<uint32_t>& rest, bool is_last) {
  const Tag<uint32_t> d;
  const Tag<float> floats;
  const auto odd = hn::And(hn::ShiftRight<16>(rest), hn::Set(d, 1));
  const auto part =
      hn::And(hn::Add(rest, hn::Add(odd, hn::Set(d, 0x7FFF))), hn::Set(d, 0xFFFF0000));
  if (!is_last) {
    rest = hn::BitCast(d, hn::Sub(hn::BitCast(floats, rest), hn::BitCast(floats, part)));
  }
  return part;
}

// Packs contiguous rows, and writes `pairs` for each part.
template <class Bits>
Magnitudes pack_contiguous_rows(Pair* target, int64_t stride, const Matrix& a, int64_t rows,
                                const PairLayout layout, int64_t part_stride) {
  const Tag<Pair> d;
  const Tag<uint16_t> halves;
  constexpr int64_t kRowsAhead = 4;
  Gauge<Bits> gauge;
  const Bits* source = a.as<Bits>();
  const int64_t source_stride = a.row_stride;
  for (int64_t row = 0; row < rows; ++row, target += stride, source += source_stride) {
    for (int64_t k = 0; k < layout.pairs; k += kLanes<Pair>) {
      const auto store = [&](Native<uint16_t> values, int part) {
        Pair* const to = target + part * part_stride + k;
        if (layout.pairs - k >= kLanes<Pair>) return hn::StoreU(hn::BitCast(d, values), d, to);
        store_first(hn::BitCast(d, values), d, to, layout.pairs - k);
      };
      const int64_t left = layout.depth - 2 * k;
      __builtin_prefetch(source + kRowsAhead * source_stride + 2 * k);
      auto low = load_up_to(Tag<Bits>(), source + 2 * k, left);
      gauge.add(low);
      if constexpr (std::is_same_v<Bits, uint16_t>) {
        store(low, 0);
      } else {
        auto high = load_up_to(d, source + 2 * k + kLanes<Pair>, left - kLanes<Pair>);
        gauge.add(high);
        for (int part = 0; part < layout.parts; ++part) {
          const bool is_last = part + 1 == layout.parts;
          const auto first = hn::BitCast(halves, take_part(low, is_last));
          store(hn::ConcatOdd(halves, hn::BitCast(halves, take_part(high, is_last)), first), part);
        }
      }
    }
  }
  return gauge.read();
}

// A piece of an operand that passes through the stack.
constexpr int64_t kPieceRows = 16, kPiecePairs = 256;

// The layout of the piece of the depth that starts at pair `first`.
PairLayout piece_of(const PairLayout& layout, int64_t first, int64_t most_pairs) {
  const int64_t pairs = std::min(most_pairs, layout.pairs - first);
  return {std::min(2 * pairs, layout.depth - 2 * first), pairs, layout.parts};
}

template <class Bits>
Magnitudes pack_rows_of(Pair* target, int64_t stride, const Matrix& a, int64_t rows,
                        const PairLayout& layout) {
  if (a.column_stride == 1) {
    return pack_contiguous_rows<Bits>(target, stride, a, rows, layout, layout.pairs);
  }
  constexpr int64_t kSide = 64;
  alignas(64) Bits memory[kSide * kSide];
  const Matrix gathered(memory, a.dtype, kSide, 1);
  Magnitudes range;
  for (int64_t k = 0; k < layout.pairs; k += kSide / 2) {
    const PairLayout piece = piece_of(layout, k, kSide / 2);
    for (int64_t row = 0; row < rows; row += kSide) {
      const int64_t count = std::min(kSide, rows - row);
      copy_matrix(gathered, a.from(row, 2 * k), count, piece.depth);
      range.merge(pack_contiguous_rows<Bits>(target + row * stride + k, stride, gathered, count,
                                             piece, layout.pairs));
    }
  }
  return range;
}

// Interleaves pairs of contiguous rows. A band of them is read whole, as the prefetchers like.
template <class Bits>
Magnitudes interleave_rows(Pair* target, const Matrix& b, int64_t columns,
                           const PairLayout layout) {
  constexpr int64_t kBand = 4;
  const Tag<Pair> d;
  const hn::Rebind<Bits, Tag<Pair>> source_tag;
  const int64_t source_stride = b.row_stride;
  Gauge<Bits> gauge;
  for (int64_t band = 0; band < layout.pairs; band += kBand) {
    for (int64_t panel = 0; panel < columns; panel += kPairColumns) {
      const int64_t width = std::min(kPairColumns, columns - panel), stride = pair_stride(width);
      for (int64_t k = band; k < std::min(band + kBand, layout.pairs); ++k) {
        const Bits* const source = b.as<Bits>() + 2 * k * source_stride + panel;
        const int64_t first_width = 2 * k < layout.depth ? width : 0;
        const int64_t second_width = 2 * k + 1 < layout.depth ? width : 0;
        Pair* const to = target + panel * layout.parts * layout.pairs + k * stride;
        for (int64_t j = 0; j < stride; j += kLanes<Pair>) {
          __builtin_prefetch(source + 4 * kBand * source_stride + j);
          __builtin_prefetch(source + (4 * kBand + 1) * source_stride + j);
          auto first = load_up_to(source_tag, source + j, first_width - j);
          auto second = load_up_to(source_tag, source + source_stride + j, second_width - j);
          if constexpr (std::is_same_v<Bits, uint16_t>) {
            const auto pairs =
                hn::Or(hn::PromoteTo(d, first), hn::ShiftLeft<16>(hn::PromoteTo(d, second)));
            gauge.add(hn::BitCast(Tag<Bits>(), pairs));
            hn::StoreU(pairs, d, to + j);
          } else {
            gauge.add(first);
            gauge.add(second);
            for (int part = 0; part < layout.parts; ++part) {
              const bool is_last = part + 1 == layout.parts;
              const auto low = hn::ShiftRight<16>(take_part(first, is_last));
              hn::StoreU(hn::Or(low, take_part(second, is_last)), d,
                         to + part * layout.pairs * stride + j);
            }
          }
        }
      }
    }
  }
  return gauge.read();
}

}  // namespace

Magnitudes pack_rows(Pair* target, int64_t stride, const Matrix& a, int64_t rows,
                     const PairLayout& layout) {
  return a.dtype == DType::Float32 ? pack_rows_of<uint32_t>(target, stride, a, rows, layout)
                                   : pack_rows_of<uint16_t>(target, stride, a, rows, layout);
}

Magnitudes pack_columns(Pair* target, const Matrix& b, int64_t columns, const PairLayout& layout) {
  if (b.column_stride == 1) {
    return b.dtype == DType::Float32 ? interleave_rows<uint32_t>(target, b, columns, layout)
                                     : interleave_rows<uint16_t>(target, b, columns, layout);
  }
  // Columns are packed as rows, whose pairs are then transposed.
  alignas(64) Pair memory[kPieceRows * kPiecePairs];
  const int64_t most_pairs = layout.parts == 1 ? kPiecePairs : kPiecePairs / 4;
  Magnitudes range;
  for (int64_t column = 0; column < columns; column += kPieceRows) {
    const int64_t panel = column - column % kPairColumns;
    const int64_t stride = pair_stride(std::min(kPairColumns, columns - panel));
    const int64_t count = std::min(kPieceRows, columns - column);
    Pair* const to = target + panel * layout.parts * layout.pairs + column - panel;
    std::fill(memory + count * kPiecePairs, std::end(memory), 0);
    for (int64_t k = 0; k < layout.pairs; k += most_pairs) {
      const PairLayout piece = piece_of(layout, k, most_pairs);
      // The transpose would wait for each of these lines in turn.
      for (int64_t i = 0; i < piece.pairs; ++i) __builtin_prefetch(to + (k + i) * stride, 1);
      range.merge(pack_rows(memory, kPiecePairs, b.from(2 * k, column).transposed(), count, piece));
      for (int part = 0; part < layout.parts; ++part) {
        transpose(to + (part * layout.pairs + k) * stride, stride, memory + part * piece.pairs,
                  kPiecePairs, kPieceRows, piece.pairs, sizeof(Pair));
      }
    }
  }
  return range;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
