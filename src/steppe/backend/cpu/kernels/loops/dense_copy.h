#pragma once

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Scratch memory shaped as an operand, in the dtype and the dense layout that a kernel wants.
class DenseCopy {
 public:
  DenseCopy(const Operand& original, DType dtype, IntList strides)
      : original_(original),
        copy_(original),
        strides_(strides),
        memory_(original.numel * element_size(dtype)) {
    copy_.data = memory_.data();
    copy_.dtype = dtype;
    copy_.strides = strides_.data();
  }
  DenseCopy(const Operand& original, DType dtype)
      : DenseCopy(original, dtype, contiguous_strides(original.size_list())) {}

  const Operand& uninitialized() const { return copy_; }
  const Operand& read() const {
    copy_operand(copy_, original_);
    return copy_;
  }
  void write_back() const { copy_operand(original_, copy_); }

 private:
  Operand original_, copy_;
  Dims strides_;
  Scratch<std::byte> memory_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD
