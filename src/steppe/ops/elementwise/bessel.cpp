#include "steppe/ops/elementwise/bessel.h"

#include <numbers>

#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"

namespace steppe {

namespace {

// f(x) / x for a function of order 1, whose slope at zero is 1 / 2.
Tensor over_x(const Tensor& f, const Tensor& x) {
  const Tensor is_zero = abs(x) < 1e-30;
  return where(is_zero, 0.5, f / where(is_zero, 1, x));
}

// Near zero the two terms cancel, and a series takes over.
Tensor spherical_j0_slope(const Tensor& x) {
  const Tensor is_near = abs(x) < 1;
  const Tensor near = where(is_near, x, 0), far = where(is_near, 1, x), t = square(near);
  const int terms = x.dtype() == DType::Float64 ? 9 : 5;
  Tensor series = 1 - t / (2 * terms * (2 * terms + 3));
  for (int k = terms - 1; k > 0; --k) series = 1 - t * series / (2 * k * (2 * k + 3));
  return where(is_near, near * series / -3, (cos(far) - spherical_bessel_j0(far)) / far);
}

Tensor i0_slope(const Tensor& x) { return i1(x); }
Tensor i1_slope(const Tensor& x) { return i0(x) - over_x(i1(x), x); }
Tensor i0e_slope(const Tensor& x) { return i1e(x) - sign(x) * i0e(x); }
Tensor i1e_slope(const Tensor& x) { return i0e(x) - sign(x) * i1e(x) - over_x(i1e(x), x); }
Tensor k0_slope(const Tensor& x) { return -modified_bessel_k1(x); }
Tensor k1_slope(const Tensor& x) { return -modified_bessel_k0(x) - modified_bessel_k1(x) / x; }
Tensor k0e_slope(const Tensor& x) {
  return scaled_modified_bessel_k0(x) - scaled_modified_bessel_k1(x);
}
Tensor k1e_slope(const Tensor& x) {
  return scaled_modified_bessel_k1(x) * (1 - 1 / x) - scaled_modified_bessel_k0(x);
}
Tensor j0_slope(const Tensor& x) { return -bessel_j1(x); }
Tensor j1_slope(const Tensor& x) { return bessel_j0(x) - over_x(bessel_j1(x), x); }
Tensor y0_slope(const Tensor& x) { return -bessel_y1(x); }
Tensor y1_slope(const Tensor& x) { return bessel_y0(x) - bessel_y1(x) / x; }
Tensor sinc_slope(const Tensor& x) {
  return spherical_j0_slope(x * std::numbers::pi) * std::numbers::pi;
}

// The record of a function whose derivative is `kSlope`.
template <Tensor (*kSlope)(const Tensor&)>
constexpr Pointwise with_slope(const char* name, Formula formula, const char* node_name) {
  return {
      name,      formula,  Promotion::ToFloat,
      node_name, {kFirst}, [](Backward& b) { b.give(0, b.grad() * kSlope(widened(b.saved(0)))); }};
}

constexpr Pointwise kI0 = with_slope<i0_slope>("i0", Formula::i0, "I0Backward0");
constexpr Pointwise kI1 = with_slope<i1_slope>("i1", Formula::i1, "SpecialI1Backward0");
constexpr Pointwise kI0e = with_slope<i0e_slope>("i0e", Formula::i0e, "SpecialI0eBackward0");
constexpr Pointwise kI1e = with_slope<i1e_slope>("i1e", Formula::i1e, "SpecialI1eBackward0");
constexpr Pointwise kK0 =
    with_slope<k0_slope>("modified_bessel_k0", Formula::k0, "SpecialModifiedBesselK0Backward0");
constexpr Pointwise kK1 =
    with_slope<k1_slope>("modified_bessel_k1", Formula::k1, "SpecialModifiedBesselK1Backward0");
constexpr Pointwise kK0e = with_slope<k0e_slope>("scaled_modified_bessel_k0", Formula::k0e,
                                                 "SpecialScaledModifiedBesselK0Backward0");
constexpr Pointwise kK1e = with_slope<k1e_slope>("scaled_modified_bessel_k1", Formula::k1e,
                                                 "SpecialScaledModifiedBesselK1Backward0");
constexpr Pointwise kJ0 =
    with_slope<j0_slope>("bessel_j0", Formula::j0, "SpecialBesselJ0Backward0");
constexpr Pointwise kJ1 =
    with_slope<j1_slope>("bessel_j1", Formula::j1, "SpecialBesselJ1Backward0");
constexpr Pointwise kY0 =
    with_slope<y0_slope>("bessel_y0", Formula::y0, "SpecialBesselY0Backward0");
constexpr Pointwise kY1 =
    with_slope<y1_slope>("bessel_y1", Formula::y1, "SpecialBesselY1Backward0");
constexpr Pointwise kSphericalJ0 = with_slope<spherical_j0_slope>(
    "spherical_bessel_j0", Formula::spherical_j0, "SpecialSphericalBesselJ0Backward0");
constexpr Pointwise kSinc = with_slope<sinc_slope>("sinc", Formula::sinc, "SincBackward0");
constexpr Pointwise kAiryAi{"airy_ai", Formula::airy_ai, Promotion::ToFloat};

}  // namespace

Tensor i0(const Tensor& input) { return kI0({input}); }
Tensor i0_(const Tensor& input) { return kI0.into(input, {input}); }
Tensor i1(const Tensor& input) { return kI1({input}); }
Tensor i0e(const Tensor& input) { return kI0e({input}); }
Tensor i1e(const Tensor& input) { return kI1e({input}); }
Tensor modified_bessel_k0(const Tensor& input) { return kK0({input}); }
Tensor modified_bessel_k1(const Tensor& input) { return kK1({input}); }
Tensor scaled_modified_bessel_k0(const Tensor& input) { return kK0e({input}); }
Tensor scaled_modified_bessel_k1(const Tensor& input) { return kK1e({input}); }
Tensor bessel_j0(const Tensor& input) { return kJ0({input}); }
Tensor bessel_j1(const Tensor& input) { return kJ1({input}); }
Tensor bessel_y0(const Tensor& input) { return kY0({input}); }
Tensor bessel_y1(const Tensor& input) { return kY1({input}); }
Tensor spherical_bessel_j0(const Tensor& input) { return kSphericalJ0({input}); }
Tensor sinc(const Tensor& input) { return kSinc({input}); }
Tensor sinc_(const Tensor& input) { return kSinc.into(input, {input}); }
Tensor airy_ai(const Tensor& input) { return kAiryAi({input}); }

}  // namespace steppe
