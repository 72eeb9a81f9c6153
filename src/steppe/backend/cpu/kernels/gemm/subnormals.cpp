#include "steppe/backend/cpu/kernels/gemm/subnormals.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/backend/cpu/kernels/gemm/scaled_operand.h"
#include "steppe/backend/cpu/kernels/simd/float_bits.h"
#include "steppe/backend/cpu/runtime/kept_forms.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

bool needs_watching(const Operand& result, const ProductForm& form) {
  // So few products lose less to subnormals than a second run would cost.
  constexpr int64_t kFewProducts = 1024;
  if (!form.may_transform && !subnormals_are_slow.load(std::memory_order_relaxed)) return false;
  // Products of float16 are made in float32, far from its subnormals.
  return is_floating(result.dtype) && result.dtype != DType::Float16 &&
         result.numel * form.terms > kFewProducts && !elementwise_flushes();
}

// Each sample is a cache line's worth if the factor is dense, or else one element.
template <class Bits>
bool shows_subnormals(const Operand& factor, int samples) {
  constexpr int64_t kRun = 64 / sizeof(Bits), kUnitStride = 1;
  const auto least_normal = static_cast<Bits>(Bits{1} << fraction_bits(factor.dtype));
  const auto is_subnormal = [&](int64_t offset) {
    return static_cast<Bits>(magnitude_of(factor.as<Bits>()[offset]) - 1) <
           static_cast<Bits>(least_normal - 1);
  };
  int64_t span = 1;
  for (int dim = 0; dim < factor.ndim; ++dim) span += (factor.sizes[dim] - 1) * factor.strides[dim];
  const int64_t runs = span == factor.numel ? span / kRun : 0;
  Bits found = 0;
  for (int i = 0; i < samples; ++i) {
    if (runs == 0) {
      found |= is_subnormal(sample_offset(i, factor.sizes, factor.strides, factor.ndim));
      continue;
    }
    const int64_t first = kRun * sample_offset(i, &runs, &kUnitStride, 1);
    for (int64_t j = 0; j < kRun; ++j) found |= is_subnormal(first + j);
  }
  return found != 0;
}

// A few elements tell whether a factor is full of subnormals, at less cost than a watched start.
bool shows_subnormals(const ProductOperands& operands, int64_t terms) {
  constexpr int64_t kProductsPerSample = 1 << 17, kMostSamples = 16;
  const int64_t products = operands.result.numel * terms;
  const auto samples = static_cast<int>(std::min(products / kProductsPerSample + 1, kMostSamples));
  const auto shows = [&](const Operand& factor) {
    return factor.numel > 0 && with_bits_of(factor.dtype, [&]<class Bits>(Bits) {
             return shows_subnormals<Bits>(factor, samples);
           });
  };
  return shows(operands.first) || shows(operands.second);
}

// Whether the run met no subnormal, and so gave IEEE's result. Operands are not flushed, since
// x86 would then raise no flag for them.
bool run_watched(const ProductOperands& operands, ProductKernel kernel, const Fusion& fusion) {
  clear_subnormal_flags();
  const FlushScope mode(Flush::Results);
  try {
    kernel(operands, fusion);
  } catch (const MetSubnormals&) {
    return false;
  }
  return !met_subnormals();
}

// A product that has met subnormals. Sizes are bounded by exponents, which cannot overflow.
template <class T>
class SubnormalProduct {
 public:
  SubnormalProduct(const ProductOperands& operands, const ProductForm& form, ProductKernel kernel)
      : operands_(operands),
        form_(form),
        kernel_(kernel),
        terms_(std::bit_width(static_cast<std::uint64_t>(form.terms))),
        first_(operands.first),
        second_(operands.second),
        result_(operands.result) {}

  void run() {
    if (is_plain(form_.alpha) && is_plain(form_.beta)) {
      const FlushScope mode(Flush::All);
      if (run_flushed() || run_scaled()) return;
    }
    // Only values from both ends of the range get here, and pay the hardware's price.
    kernel_(operands_, {});
  }

 private:
  using Limits = std::numeric_limits<T>;
  // Winograd's transforms shrink a value's last bit, or magnify an error, by fewer bits than this.
  static constexpr int kTransformBits = 16;
  // The scale that keeps the last bit of any value normal through those transforms.
  static constexpr int kShift = Limits::digits + kTransformBits;

  static bool is_plain(double scale) {
    return scale == 0 || (std::abs(scale) >= Limits::min() && std::abs(scale) <= Limits::max());
  }
  static int gain_of(double scale) { return std::abs(scale) > 1 ? std::ilogb(scale) + 1 : 0; }
  static bool is_tiny(ScaledOperand<T>& factor) {
    return factor.exponents().least_nonzero <= Limits::min_exponent + kShift;
  }
  ScaledOperand<T>& smaller() { return first_.count() <= second_.count() ? first_ : second_; }

  // If the smaller factor has no tiny value, it alone bounds what flushing takes from a sum. So the
  // larger, which may cost as much to read as the product, is read only once.
  bool run_flushed() {
    const Exponents& factor = smaller().exponents();
    if (is_tiny(smaller()) || !factor.finite) return false;
    kernel_(operands_, {});
    const int gain = terms_ + kTransformBits + std::max(factor.largest, 0) + gain_of(form_.alpha);
    const int error = Limits::min_exponent + std::max(gain, gain_of(form_.beta));
    return result_.exponents().least > error + Limits::digits + 2;
  }

  // What still underflows here is far below the least subnormal once it is scaled back.
  bool run_scaled() {
    const bool neither = !is_tiny(first_) && !is_tiny(second_);
    Operand inputs[3];
    ScaledOperand<T>* const factors[] = {&first_, &second_};
    int shifts[2], largest = terms_ + gain_of(form_.alpha);
    for (int i = 0; i < 2; ++i) {
      shifts[i] = is_tiny(*factors[i]) || (neither && factors[i] == &smaller()) ? kShift : 0;
      const int scaled = factors[i]->exponents().largest + shifts[i];
      if (scaled > Limits::max_exponent) return false;
      largest += scaled;
    }
    const int shift = shifts[0] + shifts[1];
    std::optional<ScaledOperand<T>> addend;
    if (operands_.addend.present()) {
      const int scaled = addend.emplace(operands_.addend).exponents().largest + shift;
      largest = std::max(largest, scaled + gain_of(form_.beta));
    }
    if (largest + 1 >= Limits::max_exponent) return false;

    for (int i = 0; i < 2; ++i) inputs[i] = factors[i]->scaled_up(shifts[i]);
    if (addend) inputs[2] = addend->scaled_up(shift);
    const Operand output = result_.uninitialized();
    kernel_({output, inputs[0], inputs[1], inputs[2]}, {});
    result_.write_scaled_down(shift);
    return true;
  }

  const ProductOperands& operands_;
  const ProductForm& form_;
  ProductKernel kernel_;
  int terms_;
  ScaledOperand<T> first_, second_, result_;
};

template <class T>
HWY_NOINLINE void run_with_subnormals(const ProductOperands& operands, const ProductForm& form,
                                      ProductKernel kernel) {
  SubnormalProduct<T>(operands, form, kernel).run();
}

// Returns whether the fusion took part.
bool run_exactly(const ProductOperands& operands, const ProductForm& form, ProductKernel kernel,
                 const Fusion& fusion) {
  if (!shows_subnormals(operands, form.terms) && run_watched(operands, kernel, fusion)) return true;
  operands.result.dtype == DType::Float64 ? run_with_subnormals<double>(operands, form, kernel)
                                          : run_with_subnormals<float>(operands, form, kernel);
  return false;
}

}  // namespace

void run_product(const ProductOperands& operands, const ProductForm& form, ProductKernel kernel) {
  if (!needs_watching(operands.result, form)) return kernel(operands, {});
  run_exactly(operands, form, kernel, {});
}

void run_product(const FusedCall& call, const ProductForm& form, ProductKernel kernel) {
  const ProductOperands operands{call.out.result, call.in.input, call.in.weight, call.in.addend};
  const bool watched = needs_watching(operands.result, form);
  const DType type = compute_type(operands.result.dtype);
  Fusion fusion{.kept = KeptForms::if_usable(call.params.kept_weight)};
  std::optional<Epilogue> epilogue;
  if (Epilogue::is_in(call)) {
    epilogue.emplace(call, type, watched);
    if (!watched || !epilogue->has_tiny_factors()) fusion.epilogue = &*epilogue;
  }
  if (!watched) return kernel(operands, fusion);
  const bool was_fused = run_exactly(operands, form, kernel, fusion) && fusion.epilogue != nullptr;
  if (!epilogue || was_fused) return;
  // In float64, the products of float32's subnormal numbers cost no more than others.
  Epilogue(call, call.params.channels > 0 ? DType::Float64 : type, false).apply_to_all();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
