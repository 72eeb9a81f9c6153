#include "steppe/backend/cpu/kernels/elementwise/gradual_blocks.h"

#include "steppe/backend/cpu/kernels/simd/vec_gradual.h"
#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/math/formulas.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// A value type for formulas.h.
struct Gradual {
  using Element = float;
  static constexpr bool kFloating = true;

  HWY_INLINE Gradual(Vec<float> lanes) : vec(lanes) {}
  HWY_INLINE explicit Gradual(float number) : vec(number) {}

  // clang-format off
  friend HWY_INLINE Gradual operator-(Gradual a) { return -a.vec; }
  friend HWY_INLINE Gradual operator+(Gradual a, Gradual b) { return gradual::add(a.vec, b.vec); }
  friend HWY_INLINE Gradual operator-(Gradual a, Gradual b) { return a + -b; }
  friend HWY_INLINE Gradual operator*(Gradual a, Gradual b) { return gradual::mul(a.vec, b.vec); }
  friend HWY_INLINE Gradual operator/(Gradual a, Gradual b) { return gradual::div(a.vec, b.vec); }
  friend HWY_INLINE Gradual sqrt(Gradual a) { return gradual::root(a.vec); }

  friend HWY_INLINE Mask<float> operator==(Gradual a, Gradual b) { return a.vec == b.vec; }
  friend HWY_INLINE Mask<float> operator<(Gradual a, Gradual b) { return a.vec < b.vec; }
  friend HWY_INLINE Mask<float> operator<=(Gradual a, Gradual b) { return a.vec <= b.vec; }
  friend HWY_INLINE Mask<float> operator>(Gradual a, Gradual b) { return b < a; }
  friend HWY_INLINE Mask<float> isinf(Gradual a) { return isinf(a.vec); }
  friend HWY_INLINE Gradual select(Mask<float> mask, Gradual a, Gradual b) { return select(mask, a.vec, b.vec); }
  friend HWY_INLINE Gradual max_or_nan(Gradual a, Gradual b) { return max_or_nan(a.vec, b.vec); }
  friend HWY_INLINE Gradual min_or_nan(Gradual a, Gradual b) { return min_or_nan(a.vec, b.vec); }
  friend HWY_INLINE Gradual abs(Gradual a) { return abs(a.vec); }
  friend HWY_INLINE Gradual exp(Gradual a) { return exp(a.vec); }
  friend HWY_INLINE Gradual expm1(Gradual a) { return expm1(a.vec); }
  friend HWY_INLINE Gradual log(Gradual a) { return log(a.vec); }
  friend HWY_INLINE Gradual log1p(Gradual a) { return log1p(a.vec); }
  friend HWY_INLINE Gradual erf(Gradual a) { return erf(a.vec); }
  friend HWY_INLINE Gradual normal_cdf(Gradual a) { return normal_cdf(a.vec); }
  friend HWY_INLINE Gradual normal_cdf(Gradual a, Gradual bell) { return normal_cdf(a.vec, bell.vec); }
  // clang-format on

  Vec<float> vec;
};

template <Formula formula, std::size_t... kInput>
HWY_INLINE void run_on(float* out, const void* const* in, int64_t count,
                       std::index_sequence<kInput...> /*inputs*/) {
  using V = Vec<float>;
  const float* const sources[] = {static_cast<const float*>(in[kInput])...};
  for (int64_t i = 0; i < count; i += kLanes<float>) {
    const int64_t left = count - i;
    const bool is_whole = HWY_LIKELY(left >= kLanes<float>);
    const Gradual value = math::Body<formula>::apply(Gradual(
        is_whole ? V::load(sources[kInput] + i) : V::load_first(sources[kInput] + i, left))...);
    is_whole ? value.vec.store(out + i) : value.vec.store_first(out + i, left);
  }
}

template <Formula formula>
constexpr BlockKernel make_kernel() {
  if constexpr (may_underflow(formula)) {
    return [](void* out, const void* const* in, int64_t count) __attribute__((flatten)) {
      run_on<formula>(static_cast<float*>(out), in, count,
                      std::make_index_sequence<arity_of(formula)>());
    };
  } else {
    return nullptr;
  }
}

constexpr BlockKernel kGradualKernels[] = {
#define STEPPE_FORMULA(name, ...) make_kernel<Formula::name>(),
#include "steppe/backend/math/formulas.def"
};

}  // namespace

BlockKernel gradual_block_kernel(Formula formula) {
  return kGradualKernels[static_cast<int>(formula)];
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
