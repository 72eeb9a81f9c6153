// Cholesky, and LU with partial pivoting. Single matrices are column-major and worked on in place.

#include <cmath>
#include <numeric>

#include "steppe/backend/calls/linalg.h"
#include "steppe/backend/cpu/kernels/linalg/batch.h"
#include "steppe/backend/cpu/kernels/linalg/triangular.h"
#include "steppe/core/linalg_error.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// The lanes that hold the first `count` of some elements, or all of them.
template <class T>
HWY_INLINE Vec<T> load_up_to(const T* source, int64_t count) {
  return count >= kLanes<T> ? Vec<T>::load(source) : Vec<T>::load_first(source, count);
}
template <class T>
HWY_INLINE void store_up_to(Vec<T> value, T* target, int64_t count) {
  count >= kLanes<T> ? value.store(target) : value.store_first(target, count);
}

// target -= columns @ weights, for `depth` columns that are `stride` apart.
template <class T>
HWY_INLINE void subtract_columns(T* target, int64_t length, const T* columns, int64_t stride,
                                 const T* weights, int64_t weight_stride, int64_t depth) {
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    Vec<T> sum = load_up_to(target + i, length - i);
    for (int64_t k = 0; k < depth; ++k) {
      sum = fnma(load_up_to(columns + k * stride + i, length - i), weights[k * weight_stride], sum);
    }
    store_up_to(sum, target + i, length - i);
  }
}

template <class T>
HWY_INLINE void divide(T* target, int64_t length, T divisor) {
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    store_up_to(load_up_to(target + i, length - i) / divisor, target + i, length - i);
  }
}

// c -= a @ a.T on and below the diagonal. What lies above it is left in no known state.
void subtract_gram(const Matrix& c, const Matrix& a, int64_t n, int64_t depth) {
  if (n <= 4 * kLeafOrder) return subtract_product(c, a, a.transposed(), n, n, depth);
  const int64_t half = first_half(n, 2 * kLeafOrder);
  subtract_gram(c, a, half, depth);
  subtract_product(c.from(half, 0), a.from(half, 0), a.transposed(), n - half, half, depth);
  subtract_gram(c.from(half, half), a.from(half, 0), n - half, depth);
}

// Gives the info.
template <class T>
int64_t cholesky(const Matrix& a, int64_t n) {
  if (n > kLeafOrder) {
    const int64_t half = first_half(n);
    if (const int64_t info = cholesky<T>(a, half)) return info;
    solve_in_place(a, {false, false}, a.from(half, 0).transposed(), half, n - half);
    subtract_gram(a.from(half, half), a.from(half, 0), n - half, half);
    const int64_t info = cholesky<T>(a.from(half, half), n - half);
    return info == 0 ? 0 : half + info;
  }
  const int64_t stride = a.column_stride;
  for (int64_t j = 0; j < n; ++j) {
    T* const row = a.as<T>() + j;
    T* const pivot = row + j * stride;
    subtract_columns(pivot, n - j, row, stride, row, stride, j);
    if (!(*pivot > 0)) return j + 1;
    *pivot = std::sqrt(*pivot);
    divide(pivot + 1, n - j - 1, *pivot);
  }
  return 0;
}

// The first of the elements of greatest magnitude.
template <class T>
int64_t find_pivot(const T* column, int64_t length) {
  Vec<T> peaks = 0;
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    const Vec<T> size = abs(load_up_to(column + i, length - i));
    peaks = select(size > peaks, size, peaks);
  }
  const Vec<T> peak = hn::MaxOfLanes(Tag<T>(), peaks.raw);
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    const Mask<T> found = abs(load_up_to(column + i, length - i)) == peak;
    if (!any(found)) continue;
    const int64_t at = i + hn::FindFirstTrue(Tag<T>(), found.raw);
    if (at < length) return at;
  }
  return 0;
}

// Exchanges each row i below `count` with the row that is swaps[i] further down, in turn.
template <class T>
void swap_rows(const Matrix& a, int64_t columns, const int64_t* swaps, int64_t count) {
  parallel_for(columns, grain_for(8 * count), [&](int64_t j, int64_t end) {
    for (; j < end; ++j) {
      T* const column = a.from(0, j).as<T>();
      for (int64_t i = 0; i < count; ++i) std::swap(column[i], column[i + swaps[i]]);
    }
  });
}

// Factorises a panel that has at least as many rows as columns.
template <class T>
void lu(const Matrix& a, int64_t rows, int64_t columns, int64_t* swaps) {
  constexpr int64_t kPanel = 16;
  if (columns > kPanel) {
    const int64_t half = first_half(columns, kPanel), rest = columns - half;
    lu<T>(a, rows, half, swaps);
    swap_rows<T>(a.from(0, half), rest, swaps, half);
    solve_in_place(a, {false, true}, a.from(0, half), half, rest);
    subtract_product(a.from(half, half), a.from(half, 0), a.from(0, half), rows - half, rest, half);
    lu<T>(a.from(half, half), rows - half, rest, swaps + half);
    return swap_rows<T>(a.from(half, 0), half, swaps + half, rest);
  }
  const int64_t stride = a.column_stride;
  for (int64_t j = 0; j < columns; ++j) {
    T* const row = a.as<T>() + j;
    T* const pivot = row + j * stride;
    subtract_columns(pivot, rows - j, row, stride, pivot - j, 1, j);
    swaps[j] = find_pivot(pivot, rows - j);
    for (int64_t k = 0; k < columns; ++k) std::swap(row[k * stride], row[k * stride + swaps[j]]);
    if (*pivot != 0) divide(pivot + 1, rows - j - 1, *pivot);
    for (int64_t k = j + 1; k < columns; ++k) {
      T sum = row[k * stride];
      for (int64_t i = 0; i < j; ++i)
        sum = std::fma(-row[i * stride], a.as<T>()[k * stride + i], sum);
      row[k * stride] = sum;
    }
  }
}

template <class T>
class Factorizer {
 public:
  explicit Factorizer(const CallOf<kernel::Factorize>& call)
      : input_(call.in.a), out_(call.out), m_(input_.sizes[1]), n_(input_.sizes[2]) {}

  void run(Factorization kind) const {
    const int64_t count = input_.sizes[0], work = m_ * n_ * (std::min(m_, n_) + 8);
    const bool is_lu = kind == Factorization::Lu;
    if (n_ == 0 || m_ != n_ || !suits_interleaving(count, is_lu ? 2 * n_ : n_)) {
      return for_each_matrix(count, work, [&](int64_t i) {
        const Matrix factors = matrix_at(out_.factors, i);
        copy_matrix(factors.transposed(), matrix_at(input_, i).transposed(), n_, m_);
        is_lu ? lu_of_one(factors, i) : cholesky_of_one(factors, i);
      });
    }
    for_each_group<T>(count, work, [&](int64_t first, int64_t members) {
      const Interleaved<T> a(out_.factors);
      load(a, first, members);
      const Vec<T> failed = is_lu ? lu_of_group(a, first, members) : cholesky_of_group(a);
      a.store(out_.factors, first, members);
      T lanes[kLanes<T>];
      failed.store(lanes);
      for (int64_t i = 0; i < members; ++i) info(first + i) = static_cast<std::int32_t>(lanes[i]);
    });
  }

 private:
  std::int32_t& info(int64_t index) const { return out_.info.template as<std::int32_t>()[index]; }
  std::int32_t* pivots() const { return out_.pivots.template as<std::int32_t>(); }

  // Passing through the input's own order keeps both the load and the store plain transpositions.
  void load(const Interleaved<T>& a, int64_t first, int64_t members) const {
    const Interleaved<T> given(input_);
    given.load(input_, first, members);
    for (int64_t j = 0; j < n_; ++j) {
      for (int64_t i = 0; i < n_; ++i) a(i, j) = given(i, j);
    }
  }

  void cholesky_of_one(const Matrix& a, int64_t index) const {
    info(index) = static_cast<std::int32_t>(cholesky<T>(a, n_));
    for (int64_t j = 1; j < n_; ++j) std::fill_n(a.from(0, j).as<T>(), j, T{0});
  }

  Vec<T> cholesky_of_group(const Interleaved<T>& a) const {
    Vec<T> failed = 0;
    for (int64_t j = 0; j < n_; ++j) {
      const auto remainder = [&](int64_t i) {
        Vec<T> sum = a(i, j);
        for (int64_t k = 0; k < j; ++k) sum = fnma(a(i, k), a(j, k), sum);
        return sum;
      };
      const Vec<T> square = remainder(j), pivot = sqrt(square);
      failed = select((failed == 0) & !(square > 0), static_cast<T>(j + 1), failed);
      for (int64_t i = 0; i < j; ++i) a(i, j) = 0;
      a(j, j) = pivot;
      for (int64_t i = j + 1; i < n_; ++i) a(i, j) = remainder(i) / pivot;
    }
    return failed;
  }

  void lu_of_one(const Matrix& a, int64_t index) const {
    const int64_t k = std::min(m_, n_);
    const Scratch<int64_t> swaps(k);
    lu<T>(a, m_, k, swaps.data());
    if (n_ > k && k > 0) {
      swap_rows<T>(a.from(0, k), n_ - k, swaps.data(), k);
      solve_in_place(a, {false, true}, a.from(0, k), k, n_ - k);
    }
    int64_t* const order = out_.order.template as<int64_t>() + index * m_;
    std::iota(order, order + m_, 0);
    T sign = 1;
    info(index) = 0;
    for (int64_t i = 0; i < k; ++i) {
      std::swap(order[i], order[i + swaps[i]]);
      if (out_.pivots.present()) pivots()[index * k + i] = static_cast<int>(i + swaps[i] + 1);
      if (swaps[i] != 0) sign = -sign;
      if (info(index) == 0 && *a.from(i, i).as<T>() == 0) {
        info(index) = static_cast<std::int32_t>(i + 1);
      }
    }
    out_.sign.template as<T>()[index] = sign;
  }

  // Each lane has its own pivots, so rows are exchanged under a mask.
  Vec<T> lu_of_group(const Interleaved<T>& a, int64_t first, int64_t members) const {
    const Scratch<Vec<T>> order(n_);
    for (int64_t i = 0; i < n_; ++i) order[i] = static_cast<T>(i);
    Vec<T> failed = 0, sign = 1;
    for (int64_t j = 0; j < n_; ++j) {
      Vec<T> peak = abs(a(j, j)), chosen = static_cast<T>(j);
      for (int64_t i = j + 1; i < n_; ++i) {
        const Mask<T> larger = abs(a(i, j)) > peak;
        peak = select(larger, abs(a(i, j)), peak);
        chosen = select(larger, static_cast<T>(i), chosen);
      }
      if (out_.pivots.present()) {
        T rows[kLanes<T>];
        chosen.store(rows);
        for (int64_t i = 0; i < members; ++i) {
          pivots()[(first + i) * n_ + j] = static_cast<int>(rows[i]) + 1;
        }
      }
      for (int64_t i = j + 1; i < n_; ++i) {
        const Mask<T> moves = chosen == static_cast<T>(i);
        if (!any(moves)) continue;
        const auto exchange = [moves](Vec<T>& x, Vec<T>& y) {
          const Vec<T> old_x = x;
          x = select(moves, y, x);
          y = select(moves, old_x, y);
        };
        for (int64_t k = 0; k < n_; ++k) exchange(a(i, k), a(j, k));
        exchange(order[i], order[j]);
        sign = select(moves, -sign, sign);
      }
      failed = select((failed == 0) & (peak == 0), static_cast<T>(j + 1), failed);
      const Vec<T> pivot = select(peak == 0, 1, a(j, j));
      for (int64_t i = j + 1; i < n_; ++i) {
        const Vec<T> multiplier = a(i, j) = a(i, j) / pivot;
        for (int64_t k = j + 1; k < n_; ++k) a(i, k) = fnma(multiplier, a(j, k), a(i, k));
      }
    }
    copy_matrix(Matrix(out_.order.template as<int64_t>() + first * n_, n_),
                Matrix(reinterpret_cast<T*>(order.data()), kLanes<T>).transposed(), members, n_);
    sign.store_first(out_.sign.template as<T>() + first, members);
    return failed;
  }

  const Operand& input_;
  kernel::Factorize::Outputs<const Operand&> out_;
  int64_t m_, n_;
};

void check_info(const FactorizeParams& params, const Operand& info) {
  for (int64_t i = 0; i < info.numel; ++i) {
    const std::int32_t pivot = info.as<std::int32_t>()[i];
    if (pivot == 0) continue;
    const std::string which = info.numel > 1 ? join({" in matrix ", i, " of the batch"}) : "";
    throw linalg::LinAlgError(
        params.kind == Factorization::Lu
            ? join({params.checked_by, ": the input is singular: pivot ", pivot, " is zero", which})
            : join({params.checked_by, ": the input is not positive-definite: leading minor ",
                    pivot, " is not positive", which}));
  }
}

}  // namespace

void factorize(const CallOf<kernel::Factorize>& call) {
  const auto& params = call.params;
  if (call.in.a.dtype == DType::Float64) {
    Factorizer<double>(call).run(params.kind);
  } else {
    Factorizer<float>(call).run(params.kind);
  }
  if (params.checked_by != nullptr) check_info(params, call.out.info);
}

void pivot_order(const CallOf<kernel::PivotOrder>& call) {
  const Operand& pivots = call.in.pivots;
  const int64_t m = call.out.order.sizes[1];
  for (int64_t index = 0; index < pivots.sizes[0]; ++index) {
    int64_t* const order = call.out.order.as<int64_t>() + index * m;
    std::iota(order, order + m, 0);
    for (int64_t i = 0; i < pivots.sizes[1]; ++i) {
      const int row = pivots.as<std::int32_t>()[index * pivots.strides[0] + i * pivots.strides[1]];
      if (row < 1 || row > m) {
        fail(call.params.op, ": expected pivots from 1 to ", m, ", but got ", row);
      }
      std::swap(order[i], order[row - 1]);
    }
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
