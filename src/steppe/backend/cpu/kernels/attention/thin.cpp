#include "steppe/backend/cpu/kernels/attention/thin.h"

#include "steppe/backend/cpu/kernels/simd/vec.h"

namespace steppe::detail::cpu::STEPPE_SIMD::attention {
namespace {

// Reads the rows of keys whose dtype is kType.
template <class T, DType kType>
class KeyReader {
 public:
  using Stored = std::conditional_t<kType == dtype_of<T>, T, std::uint16_t>;

  KeyReader(const Matrix& keys, int64_t columns)
      : first_(keys.as<Stored>()),
        stride_(keys.row_stride),
        ahead_(ceil_div(kBytesAhead, columns * kBytes) * stride_ * kBytes) {}

  const Stored* row(int64_t key) const { return first_ + key * stride_; }

  // The first `count` lanes, and zeros. It also fetches the same columns of a later key.
  HWY_INLINE Vec<T> load(const Stored* source, int64_t count) const {
    __builtin_prefetch(reinterpret_cast<const char*>(source) + ahead_);
    const hn::Rebind<Stored, Tag<T>> d;
    const auto bits = count >= kLanes<T> ? hn::LoadU(d, source) : load_first(d, source, count);
    if constexpr (kType == DType::Float16) {
      return hn::PromoteTo(Tag<T>(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag<T>>(), bits));
    } else if constexpr (kType == DType::BFloat16) {
      return hn::BitCast(Tag<T>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>(), bits)));
    } else {
      return bits;
    }
  }

 private:
  static constexpr int64_t kBytes = sizeof(Stored), kBytesAhead = 6144;

  const Stored* first_;
  int64_t stride_, ahead_;
};

// Lane i is the total of vectors[i], whose lanes are added pairwise.
template <int kCount, class T>
HWY_INLINE Vec<T> totals_of(const Vec<T>* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const auto low = totals_of<kCount / 2>(vectors).raw;
    const auto high = totals_of<kCount / 2>(vectors + kCount / 2).raw;
    return hn::Add(hn::ConcatEven(Tag<T>(), high, low), hn::ConcatOdd(Tag<T>(), high, low));
  }
}

template <int kWidth, class T, class Reader>
void multiply_lines(T* products, const Reader keys, const T* sheet, int64_t count,
                    int64_t columns) {
  constexpr int64_t kKeys = kLanes<T> / kWidth;
  for (int64_t first = 0; first < count; first += kKeys, products += kLanes<T>) {
    Vec<T> line[kLanes<T>];
#pragma GCC unroll 1
    for (int64_t j = 0; j < kKeys; ++j) {
      const auto* key = keys.row(std::min(first + j, count - 1));
      Vec<T> sums[kWidth];
#pragma GCC unroll 8
      for (int row = 0; row < kWidth; ++row) sums[row] = T(0);
      const auto add = [&](int64_t k, int64_t lanes) __attribute__((always_inline)) {
        const Vec<T> x = keys.load(key + k, lanes);
#pragma GCC unroll 8
        for (int row = 0; row < kWidth; ++row) {
          const T* own = sheet + row * columns + k;
          const Vec<T> y = lanes >= kLanes<T> ? Vec<T>::load(own) : Vec<T>::load_first(own, lanes);
          sums[row] = fma(x, y, sums[row]);
        }
      };
      int64_t k = 0;
      for (; k + kLanes<T> <= columns; k += kLanes<T>) add(k, kLanes<T>);
      if (k < columns) add(k, columns - k);
#pragma GCC unroll 8
      for (int row = 0; row < kWidth; ++row) line[j * kWidth + row] = sums[row];
    }
    totals_of<kLanes<T>>(line).store(products);
  }
}

// Sums kVectors vectors of columns, of `lanes` each, over the keys in [begin, end).
template <int kWidth, int kVectors, class T, class Reader>
HWY_INLINE void sum_strip(T* sheet, const Reader keys, const T* weights, int64_t begin, int64_t end,
                          int64_t column, int64_t columns, int64_t lanes) {
  Vec<T> sums[kWidth * kVectors];
#pragma GCC unroll 16
  for (int i = 0; i < kWidth * kVectors; ++i) sums[i] = T(0);
  for (int64_t key = begin; key < end; ++key) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const Vec<T> x = keys.load(keys.row(key) + column + j * kLanes<T>, lanes);
#pragma GCC unroll 8
      for (int row = 0; row < kWidth; ++row) {
        sums[row * kVectors + j] = fma(x, weights[key * kWidth + row], sums[row * kVectors + j]);
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kWidth * kVectors; ++i) {
    T* place = sheet + i / kVectors * columns + column + i % kVectors * kLanes<T>;
    if constexpr (kVectors > 1) {
      (Vec<T>::load(place) + sums[i]).store(place);
    } else {
      (Vec<T>::load_first(place, lanes) + sums[i]).store_first(place, lanes);
    }
  }
}

template <int kWidth, class T, class Reader>
void sum_strips(T* sheet, const Reader keys, const T* weights, int64_t count, int64_t columns) {
  // So few keys at a time keep the reads near to the order of memory.
  constexpr int64_t kKeys = 32;
  constexpr int kVectors = std::min(4, kVectorRegisters / 2 / kWidth);
  for (int64_t begin = 0; begin < count; begin += kKeys) {
    const int64_t end = std::min(begin + kKeys, count);
    int64_t column = 0;
    for (; column + kVectors * kLanes<T> <= columns; column += kVectors * kLanes<T>) {
      sum_strip<kWidth, kVectors>(sheet, keys, weights, begin, end, column, columns, kLanes<T>);
    }
    for (; column < columns; column += kLanes<T>) {
      sum_strip<kWidth, 1>(sheet, keys, weights, begin, end, column, columns,
                           std::min(kLanes<T>, columns - column));
    }
  }
}

// Calls body.template operator()<width>(reader).
template <class T, int kWidth = kLanes<T> / 2, class Body>
HWY_INLINE void with_reader(const Matrix& keys, int64_t width, int64_t columns, const Body& body) {
  if constexpr (kWidth > 1) {
    if (width < kWidth) return with_reader<T, kWidth / 2>(keys, width, columns, body);
  }
  const auto call = [&]<DType kType> {
    body.template operator()<kWidth>(KeyReader<T, kType>(keys, columns));
  };
  if constexpr (std::is_same_v<T, float>) {
    if (keys.dtype == DType::Float16) return call.template operator()<DType::Float16>();
    if (keys.dtype == DType::BFloat16) return call.template operator()<DType::BFloat16>();
  }
  call.template operator()<dtype_of<T>>();
}

}  // namespace

template <class T>
void multiply_thin(T* products, const Matrix& keys, const T* sheet, int64_t width, int64_t count,
                   int64_t columns) {
  with_reader<T>(keys, width, columns, [&]<int kWidth>(const auto& reader) {
    multiply_lines<kWidth>(products, reader, sheet, count, columns);
  });
}

template <class T>
void sum_thin(T* sheet, const Matrix& keys, const T* weights, int64_t width, int64_t count,
              int64_t columns) {
  with_reader<T>(keys, width, columns, [&]<int kWidth>(const auto& reader) {
    sum_strips<kWidth>(sheet, reader, weights, count, columns);
  });
}

template void multiply_thin(float*, const Matrix&, const float*, int64_t, int64_t, int64_t);
template void multiply_thin(double*, const Matrix&, const double*, int64_t, int64_t, int64_t);
template void sum_thin(float*, const Matrix&, const float*, int64_t, int64_t, int64_t);
template void sum_thin(double*, const Matrix&, const double*, int64_t, int64_t, int64_t);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention
