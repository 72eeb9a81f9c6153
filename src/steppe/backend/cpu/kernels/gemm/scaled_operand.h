#pragma once

#include <optional>

#include "steppe/backend/cpu/kernels/simd/simd.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Exponents as frexp gives them: a value with exponent e is below 2^e. Zeros and subnormals have
// one less than the least normal number.
struct Exponents {
  int least, least_nonzero;
  int largest;  // of the finite values
  bool finite;
};

// An operand as one run of T, which is measured and multiplied by powers of two. That is exact for
// subnormals too, although the thread flushes them. The run is the operand's own memory where that
// is dense, and has each broadcast element once.
template <class T>
class ScaledOperand {
 public:
  explicit ScaledOperand(const Operand& operand);

  int64_t count() const { return count_; }
  const Exponents& exponents();

  // The operand times 2^shift, in T. The shift is 0, or enough to make every subnormal normal.
  Operand scaled_up(int shift);

  // For an output: where a kernel writes it scaled up, and then the way back.
  Operand uninitialized() { return laid_over(in_place_ ? operand_.as<T>() : memory()); }
  void write_scaled_down(int shift);

 private:
  T* memory();
  T* values();
  Operand laid_over(T* values) const;
  Operand without_repeats(Operand operand) const;

  Operand operand_;
  Dims sizes_, strides_;  // of the run
  int64_t count_ = 1;
  bool in_place_, copied_ = false;
  std::optional<Scratch<T, 256>> memory_;
  std::optional<Exponents> exponents_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD
