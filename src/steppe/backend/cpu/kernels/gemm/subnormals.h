#pragma once

#include "steppe/backend/cpu/kernels/gemm/epilogue.h"
#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/widening.h"
#include "steppe/core/function_ref.h"

// Gives matrix products and convolutions IEEE's result without the cost of subnormal arithmetic.
//
// Where that cost exists, a product first runs watched: the CPU's sticky flags then tell for free
// whether it met a subnormal number, and few do. One that did runs again flushed, which stands if
// the results are too large for the flush to show. Otherwise it runs on operands scaled by a power
// of two.
namespace steppe::detail::cpu::STEPPE_SIMD {

struct ProductOperands {
  const Operand &result, &first, &second;
  const Operand& addend;  // optional
};

// What a kernel computes: alpha * (sums of products of `first` and `second`) + beta * addend.
struct ProductForm {
  int64_t terms;  // the most in one sum
  double alpha = 1;
  double beta = 1;
  // Winograd's transforms would round away the few bits of a subnormal, on any CPU.
  bool may_transform = false;
};

// What a plan adds to a product. Either may be null.
struct Fusion {
  const Epilogue* epilogue = nullptr;
  KeptForms* kept = nullptr;  // of the second operand
};

// It may be stopped by an exception and called again, on other operands and without the fusion.
using ProductKernel = FunctionRef<void(const ProductOperands&, const Fusion&)>;

void run_product(const ProductOperands& operands, const ProductForm& form, ProductKernel kernel);
void run_product(const FusedCall& call, const ProductForm& form, ProductKernel kernel);

struct MetSubnormals {};

// Ends a watched run that has met a subnormal, as the rest would be wasted. It does nothing in any
// other run.
HWY_INLINE void stop_at_subnormals() {
  // Where one switch flushes operands and results alike, the mode does not tell a watched run.
  if constexpr (Flush::Results != Flush::All) {
    if (HWY_UNLIKELY(met_subnormals()) && flush_mode() == Flush::Results) throw MetSubnormals();
  }
}

// The same for inner loops, which call it every few thousand products.
HWY_INLINE void stop_at_slow_subnormals() {
  if (subnormals_are_slow.load(std::memory_order_relaxed)) stop_at_subnormals();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
