#include "steppe/backend/cpu/kernels/gemm/panel.h"

#include <algorithm>
#include <type_traits>

#include "steppe/backend/cpu/kernels/gemm/subnormals.h"

// Sums stay in registers only if the loops over them are unrolled.
#define STEPPE_UNROLLED _Pragma("GCC unroll 8") for

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Integers are computed unsigned, since they wrap.
template <class T>
using Lane = std::conditional_t<std::is_integral_v<T>, hwy::MakeUnsigned<T>, T>;

template <class T>
HWY_INLINE const Lane<T>* lanes_of(const T* values) {
  return reinterpret_cast<const Lane<T>*>(values);
}

template <class V>
HWY_INLINE V multiply_add(V a, V b, V sum) {
  if constexpr (std::is_integral_v<hn::TFromV<V>>) {
    return hn::Add(hn::Mul(a, b), sum);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

// One tile's share of the next panel, which it fetches evenly over its depth.
struct Lookahead {
  explicit operator bool() const { return next != nullptr; }
  HWY_INLINE void step() {
    __builtin_prefetch(next, 0, 2);
    __builtin_prefetch(next + half_step, 0, 2);
    next += 2 * half_step;
  }

  const std::byte* next = nullptr;
  int64_t half_step = 0;
};

template <class T, int kRows, int kVectors>
class Tile {
 public:
  HWY_INLINE Tile(const PanelProduct<T>& product, int64_t first_row)
      : p_(product), row_(first_row), last_lanes_(product.columns - kLast * kLanes<T>) {
    STEPPE_UNROLLED(int i = 0; i < kRows; ++i) {
      STEPPE_UNROLLED(int j = 0; j < kVectors; ++j) sums_[i][j] = hn::Zero(D());
    }
  }

  HWY_INLINE void sum_by_tables() {
    const L* rows[kRows];
    STEPPE_UNROLLED(int i = 0; i < kRows; ++i) {
      rows[i] = lanes_of(p_.a) + p_.a_row_offsets[row_ + i];
    }
    const L* b = lanes_of(p_.b);
    const int64_t b_stride = p_.b_stride;
    const int64_t* end = p_.a_depth_offsets + p_.depth;
    const int64_t* offset = p_.a_depth_offsets;
    if constexpr (kVectors == 1 && kVectorRegisters == 32) {
      // So few sums would wait on each other, so odd depths go to a second set.
      Tile odd(p_, row_);
      for (; end - offset >= 2; offset += 2, b += 2 * b_stride) {
        add_outer_product<false>(rows, offset[0], b);
        odd.add_outer_product<false>(rows, offset[1], b + b_stride);
      }
      STEPPE_UNROLLED(int i = 0; i < kRows; ++i)
      sums_[i][0] = hn::Add(sums_[i][0], odd.sums_[i][0]);
    }
    if (Lookahead next = lookahead()) {
      for (; offset != end; ++offset, b += b_stride) {
        next.step();
        add_outer_product<false>(rows, *offset, b);
      }
    }
    for (; offset != end; ++offset, b += b_stride) add_outer_product<false>(rows, *offset, b);
  }

  HWY_INLINE void sum_by_strides() {
    const L* rows[kRows];
    STEPPE_UNROLLED(int i = 0; i < kRows; ++i) {
      rows[i] = lanes_of(p_.a) + (row_ + i) * p_.a_row_stride;
    }
    const L* b = lanes_of(p_.b);
    const int64_t a_stride = p_.a_depth_stride;
    const int64_t b_stride = p_.b_stride;
    const bool ragged = kVectors > 1 && last_lanes_ < kLanes<T> && p_.depth > 0;
    int64_t left = p_.depth - (ragged ? 1 : 0), offset = 0;
    if (Lookahead next = lookahead()) {
      for (; left > 0; --left, offset += a_stride, b += b_stride) {
        next.step();
        add_outer_product<false>(rows, offset, b);
      }
    }
    for (; left > 0; --left, offset += a_stride, b += b_stride) {
      add_outer_product<kVectors == 1>(rows, offset, b);
    }
    if (ragged) add_outer_product<true>(rows, offset, b);
  }

  HWY_INLINE void prefetch_result() const {
    STEPPE_UNROLLED(int i = 0; i < kRows; ++i) {
      for (int64_t j = 0; j < kVectors * kLanes<T>; j += 64 / sizeof(T)) {
        __builtin_prefetch(p_.c + (row_ + i) * p_.c_stride + j, 1);
      }
    }
  }

  HWY_INLINE void scale_and_add() {
    if (p_.alpha != 1) {
      const V alpha = hn::Set(D(), p_.alpha);
      STEPPE_UNROLLED(int i = 0; i < kRows; ++i) {
        STEPPE_UNROLLED(int j = 0; j < kVectors; ++j) sums_[i][j] = hn::Mul(sums_[i][j], alpha);
      }
    }
    if (p_.addend == nullptr) return;
    const V beta = hn::Set(D(), p_.beta);
    const L* addend = lanes_of(p_.addend) + row_ * p_.addend_stride;
    STEPPE_UNROLLED(int i = 0; i < kRows; ++i, addend += p_.addend_stride) {
      STEPPE_UNROLLED(int j = 0; j < kVectors; ++j) {
        sums_[i][j] = multiply_add(load<true>(addend, j), beta, sums_[i][j]);
      }
    }
  }

  HWY_INLINE void apply_epilogue() {
    if constexpr (std::is_same_v<T, float>) {
      if (p_.epilogue == nullptr) return;
      const int64_t stride = p_.c_stride, first = row_ * stride;
      p_.epilogue->apply(
          sums_, [](const T* array, int j) __attribute__((always_inline)) {
            return Vec<T>::load(array + j * kLanes<T>);
          },
          [&](const T* residual, int i, int j) __attribute__((always_inline)) {
            return Vec<T>(load<true>(residual + first + i * stride, j));
          });
    }
  }

  HWY_INLINE void store() const {
    const int64_t stride = p_.c_stride;
    L* c = reinterpret_cast<L*>(p_.c) + row_ * stride;
    STEPPE_UNROLLED(int i = 0; i < kRows; ++i, c += stride) {
      STEPPE_UNROLLED(int j = 0; j < kLast; ++j) hn::StoreU(sums_[i][j], D(), c + j * kLanes<T>);
      if (last_lanes_ == kLanes<T>) {
        hn::StoreU(sums_[i][kLast], D(), c + kLast * kLanes<T>);
      } else {
        store_first(sums_[i][kLast], D(), c + kLast * kLanes<T>, last_lanes_);
      }
    }
  }

 private:
  using L = Lane<T>;
  using D = Tag<L>;
  using V = Native<L>;
  static constexpr int kLast = kVectors - 1;
  // Only tiles of whole cache lines, with this much arithmetic, have instructions to spare.
  static constexpr bool kPrefetchesB = sizeof(V) == 64 && kVectors == 4 && kRows == 6;

  // Tiles share the next panel by their rows, and fetch at most two lines in a step.
  HWY_INLINE Lookahead lookahead() const {
    if constexpr (!std::is_floating_point_v<T> || kVectors == 1 || kRows < 4) {
      return {};
    } else {
      constexpr int64_t kMostRows = 48, kRowBytes = kVectors * sizeof(V);
      if (p_.next_b == nullptr || row_ >= kMostRows) return {};
      const int sharing = static_cast<int>(p_.rows < kMostRows ? p_.rows & ~3 : kMostRows);
      const int share = (int{kRowBytes} + sharing - 1) / sharing;  // of a row and a step, in bytes
      return {reinterpret_cast<const std::byte*>(p_.next_b) + row_ * share * p_.depth,
              std::min((kRows * share + 1) / 2, 64)};
    }
  }

  template <bool kRagged>
  HWY_INLINE V load(const L* row, int j) const {
    const L* source = row + j * kLanes<T>;
    return kRagged && j == kLast ? load_first(D(), source, last_lanes_) : hn::LoadU(D(), source);
  }

  template <bool kRagged>
  HWY_INLINE void add_outer_product(const L* const* rows, int64_t offset, const L* b) {
    V vectors[kVectors];
    STEPPE_UNROLLED(int j = 0; j < kVectors; ++j) {
      vectors[j] = load<kRagged>(b, j);
      if constexpr (kPrefetchesB) __builtin_prefetch(b + (4 * kVectors + j) * kLanes<T>);
    }
    STEPPE_UNROLLED(int i = 0; i < kRows; ++i) {
      const V a = hn::Set(D(), rows[i][offset]);
      STEPPE_UNROLLED(int j = 0; j < kVectors; ++j) {
        sums_[i][j] = multiply_add(a, vectors[j], sums_[i][j]);
      }
    }
  }

  const PanelProduct<T>& p_;
  int64_t row_;
  int64_t last_lanes_;
  V sums_[kRows][kVectors];
};

// Does whole tiles from `row` on, and returns the first row that is left.
template <class T, int kRows, int kVectors>
HWY_NOINLINE int64_t multiply_tiles(const PanelProduct<T>& product, int64_t row) {
  constexpr int64_t kPrefetchDepth = 64;
  for (; row + kRows <= product.rows; row += kRows) {
    Tile<T, kRows, kVectors> tile(product, row);
    if (product.depth >= kPrefetchDepth || product.epilogue != nullptr) tile.prefetch_result();
    if (std::is_floating_point_v<T> && product.a_row_offsets != nullptr) {
      tile.sum_by_tables();
    } else {
      tile.sum_by_strides();
    }
    tile.scale_and_add();
    tile.apply_epilogue();
    tile.store();
    if (product.depth >= kPrefetchDepth || row % 64 >= 64 - kRows) stop_at_slow_subnormals();
  }
  return row;
}

template <class T, int kVectors>
HWY_INLINE void multiply_rows(const PanelProduct<T>& product) {
  int64_t row = 0;
  if constexpr (std::is_floating_point_v<T>) {
    // Eight rows are as many as there are registers to address them with.
    constexpr int kTallest = kVectors == kPanelVectors ? 6 : 8;
    if (product.rows >= kTallest) row = multiply_tiles<T, kTallest, kVectors>(product, row);
    if (product.rows - row >= 4) row = multiply_tiles<T, 4, kVectors>(product, row);
  }
  if (product.rows - row >= 2) row = multiply_tiles<T, 2, kVectors>(product, row);
  if (product.rows > row) multiply_tiles<T, 1, kVectors>(product, row);
}

// Adds up each vector's lanes, pairwise, and leaves the totals in order in the first vectors. A
// total's bits do not depend on how many vectors there are.
template <int kCount, int64_t kWidth, class D>
HWY_INLINE void sum_each(D d, hn::Vec<D>* sums) {
  if constexpr (kWidth > 1) {
    STEPPE_UNROLLED(int i = 0; i < kCount; i += 2) {
      const auto low = sums[i], high = sums[i + 1 < kCount ? i + 1 : i];
      sums[i / 2] = hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
    sum_each<(kCount + 1) / 2, kWidth / 2>(d, sums);
  }
}

template <class T, int kRows, int kColumns>
HWY_NOINLINE void dot_tile(const PanelProduct<T>& p, int64_t row, int64_t column) {
  using L = Lane<T>;
  constexpr int kCount = kRows * kColumns;
  const Tag<L> d;
  const L* a = lanes_of(p.a) + row * p.a_row_stride;
  const L* b = lanes_of(p.b) + column * p.b_stride;
  Native<L> sums[kCount];
  STEPPE_UNROLLED(int i = 0; i < kRows; ++i) {
    STEPPE_UNROLLED(int j = 0; j < kColumns; ++j) sums[i * kColumns + j] = hn::Zero(d);
  }
  const auto add_products = [&](int64_t k, const auto& load) __attribute__((always_inline)) {
    Native<L> factors[kColumns];
    STEPPE_UNROLLED(int j = 0; j < kColumns; ++j) factors[j] = load(b + j * p.b_stride + k);
    STEPPE_UNROLLED(int i = 0; i < kRows; ++i) {
      const auto values = load(a + i * p.a_row_stride + k);
      STEPPE_UNROLLED(int j = 0; j < kColumns; ++j) {
        sums[i * kColumns + j] = multiply_add(values, factors[j], sums[i * kColumns + j]);
      }
    }
  };
  int64_t k = 0;
  for (; k + kLanes<T> <= p.depth; k += kLanes<T>) {
    add_products(k, [&](const L* source) { return hn::LoadU(d, source); });
  }
  if (const int64_t rest = p.depth - k; rest > 0) {
    add_products(k, [&](const L* source) { return load_first(d, source, rest); });
  }
  sum_each<kCount, kLanes<T>>(d, sums);
  constexpr int kVectors = ceil_div(kCount, kLanes<T>);
  L totals[kVectors * kLanes<T>];
  STEPPE_UNROLLED(int i = 0; i < kVectors; ++i) {
    hn::StoreU(hn::Mul(sums[i], hn::Set(d, p.alpha)), d, totals + i * kLanes<T>);
  }
  const auto beta = static_cast<L>(p.beta);
  for (int i = 0; i < kRows; ++i) {
    T* c = p.c + (row + i) * p.c_stride + column;
    STEPPE_UNROLLED(int j = 0; j < kColumns; ++j) {
      L sum = totals[i * kColumns + j];
      if (p.addend != nullptr) {
        sum += beta * lanes_of(p.addend)[(row + i) * p.addend_stride + column + j];
      }
      c[j] = static_cast<T>(sum);
    }
  }
}

template <class T, int kRows>
HWY_INLINE void dot_rows(const PanelProduct<T>& p, int64_t row) {
  int64_t column = 0;
  if constexpr (std::is_floating_point_v<T> && kRows > 1) {
    if constexpr (kVectorRegisters == 32) {
      for (; p.columns - column >= 4; column += 4) dot_tile<T, kRows, 4>(p, row, column);
    }
    for (; p.columns - column >= 2; column += 2) dot_tile<T, kRows, 2>(p, row, column);
  }
  for (; column < p.columns; ++column) dot_tile<T, kRows, 1>(p, row, column);
}

}  // namespace

template <class T>
void multiply_panel(const PanelProduct<T>& product) {
  if (product.columns <= kLanes<T>) return multiply_rows<T, 1>(product);
  if constexpr (kPanelVectors == 4) {
    if (product.columns <= 2 * kLanes<T>) return multiply_rows<T, 2>(product);
    if (product.columns <= 3 * kLanes<T>) return multiply_rows<T, 3>(product);
  }
  multiply_rows<T, kPanelVectors>(product);
}

template <class T>
void multiply_by_dots(const PanelProduct<T>& product) {
  int64_t row = 0;
  for (; row + 4 <= product.rows; row += 4) {
    dot_rows<T, 4>(product, row);
    if (row % 16 == 12) stop_at_slow_subnormals();
  }
  for (; row < product.rows; ++row) dot_rows<T, 1>(product, row);
}

template <class T>
void sum_parts(T* parts, int64_t part_count, int64_t part_stride, int64_t count) {
  const Tag<T> d;
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const int64_t lanes = count - i < kLanes<T> ? count - i : kLanes<T>;
    auto sum = load_first(d, parts + i, lanes);
    for (int64_t part = 1; part < part_count; ++part) {
      sum = hn::Add(sum, load_first(d, parts + part * part_stride + i, lanes));
    }
    store_first(sum, d, parts + i, lanes);
  }
}

#define STEPPE_INSTANTIATE(T)                             \
  template void multiply_panel(const PanelProduct<T>&);   \
  template void multiply_by_dots(const PanelProduct<T>&); \
  template void sum_parts(T*, int64_t, int64_t, int64_t)
STEPPE_INSTANTIATE(float);
STEPPE_INSTANTIATE(double);
STEPPE_INSTANTIATE(std::int32_t);
STEPPE_INSTANTIATE(int64_t);

}  // namespace steppe::detail::cpu::STEPPE_SIMD
