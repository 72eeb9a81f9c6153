// The matrix exponential: a Taylor polynomial of a / 2^s, squared s times.

#include <array>
#include <cmath>
#include <limits>

#include "steppe/backend/calls/linalg.h"
#include "steppe/backend/cpu/kernels/gemm/gemm.h"
#include "steppe/backend/cpu/kernels/linalg/batch.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int kMostTaylorBlocks = 4;  // of four terms each
constexpr auto kInverseFactorials = [] {
  std::array<double, 4 * kMostTaylorBlocks + 1> values{1};
  for (size_t i = 1; i < values.size(); ++i) values[i] = values[i - 1] / static_cast<double>(i);
  return values;
}();

// For each number of blocks, the norm at which the first term left out is one rounding.
template <class T>
constexpr std::array<double, kMostTaylorBlocks> kTaylorReach =
    sizeof(T) == 4 ? std::array{0.093, 0.65, 1.57, 2.69} : std::array{0.0016, 0.069, 0.33, 0.82};

// Its matrices are row-major, with rows padded by zeros to whole vectors.
template <class T>
class Exponential {
 public:
  explicit Exponential(int64_t n)
      : n_(n), stride_(round_up(n, kLanes<T>)), size_(n * stride_), memory_(6 * size_) {
    std::fill_n(memory_.data(), 6 * size_, T{0});
  }

  void run(const Matrix& result, const Matrix& a) const {
    copy_matrix(Matrix(power(1), stride_), a, n_, n_);
    const double norm = norm_of(power(1));
    if (!std::isfinite(norm)) {
      std::fill_n(result.as<T>(), n_ * n_, std::numeric_limits<T>::quiet_NaN());
      return;
    }
    int blocks = 1, squarings = 0;
    while (blocks < kMostTaylorBlocks && norm > kTaylorReach<T>[blocks - 1]) ++blocks;
    if (norm > kTaylorReach<T>.back()) {
      std::frexp(norm / kTaylorReach<T>.back(), &squarings);
      const double scale = std::ldexp(1.0, -squarings);
      for (int64_t i = 0; i < size_; ++i) power(1)[i] = static_cast<T>(power(1)[i] * scale);
    }
    multiply(power(2), power(1), power(1));
    multiply(power(3), power(2), power(1));
    multiply(power(4), power(2), power(2));

    // Horner's rule in the fourth power, after Paterson and Stockmeyer.
    T *sum = power(4) + size_, *spare = sum + size_;
    add_block(sum, power(4), kInverseFactorials[4 * blocks], blocks - 1);
    for (int block = blocks - 2; block >= 0; --block) {
      multiply(spare, sum, power(4));
      add_block(sum, spare, 1, block);
    }
    for (; squarings > 0; --squarings) {
      multiply(spare, sum, sum);
      std::swap(sum, spare);
    }
    copy_matrix(result, Matrix(sum, stride_), n_, n_);
  }

 private:
  T* power(int exponent) const { return memory_.data() + (exponent - 1) * size_; }

  // The greatest sum of magnitudes in a row, or NaN.
  double norm_of(const T* a) const {
    double norm = 0;
    for (int64_t i = 0; i < n_; ++i) {
      double sum = 0;
      for (int64_t j = 0; j < n_; ++j) sum += std::abs(a[i * stride_ + j]);
      if (sum > norm || std::isnan(sum)) norm = sum;
    }
    return norm;
  }

  void multiply(T* c, T* a, T* b) const {
    if (stride_ > kLanes<T>) {
      Product product{Matrix(c, stride_), Matrix(a, stride_), Matrix(b, stride_), {}, n_, n_, n_};
      BatchAxes none;
      return gemm(product, none);
    }
    for (int64_t i = 0; i < size_; i += kLanes<T>) {
      Vec<T> row = 0;
      for (int64_t k = 0; k < n_; ++k) row = fma(Vec<T>::load(b + k * kLanes<T>), a[i + k], row);
      row.store(c + i);
    }
  }

  // target = weight * rest + the block's four terms, without their common factor
  void add_block(T* target, const T* rest, double weight, int block) const {
    const auto coefficient = [&](int j) {
      return static_cast<T>(kInverseFactorials[4 * block + j]);
    };
    for (int64_t i = 0; i < size_; i += kLanes<T>) {
      Vec<T> sum = Vec<T>::load(rest + i) * static_cast<T>(weight);
      for (int j = 3; j > 0; --j) sum = fma(Vec<T>::load(power(j) + i), coefficient(j), sum);
      sum.store(target + i);
    }
    for (int64_t i = 0; i < n_; ++i) target[i * (stride_ + 1)] += coefficient(0);
  }

  int64_t n_, stride_, size_;
  Scratch<T> memory_;
};

template <class T>
void exponentials(const Operand& result, const Operand& a) {
  const int64_t count = a.sizes[0], n = a.sizes[1];
  const bool few_and_large = count < thread_count() && n >= 128;
  parallel_for(count, few_and_large ? count : grain_for(2 * n * n * n + 512),
               [&](int64_t i, int64_t end) {
                 const Exponential<T> exponential(n);
                 for (; i < end; ++i) {
                   exponential.run(Matrix(result.as<T>() + i * n * n, n), matrix_at(a, i));
                 }
               });
}

}  // namespace

void matrix_exp(const CallOf<kernel::MatrixExp>& call) {
  const bool is_wide = call.in.a.dtype == DType::Float64;
  (is_wide ? exponentials<double> : exponentials<float>)(call.out.result, call.in.a);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
