#pragma once

#include <optional>

#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"

// Operands as row-major arrays, through a copy if they are not. An absent one is null.
namespace steppe::detail::cpu::STEPPE_SIMD {

template <class T>
class RowMajorInput {
 public:
  explicit RowMajorInput(const Operand& operand) : data_(operand.as<T>()) {
    if (operand.present() && !is_row_major(operand)) {
      data_ = copy_.emplace(operand, operand.dtype).read().template as<T>();
    }
  }

  const T* data() const { return data_; }
  T operator[](int64_t i) const { return data_[i]; }

 private:
  std::optional<DenseCopy> copy_;
  const T* data_;
};

// The kernel sets every element, and then calls finish().
template <class T>
class RowMajorOutput {
 public:
  explicit RowMajorOutput(const Operand& operand) : data_(operand.as<T>()) {
    if (operand.present() && !is_row_major(operand)) {
      data_ = copy_.emplace(operand, operand.dtype).uninitialized().template as<T>();
    }
  }

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }
  void finish() const {
    if (copy_) copy_->write_back();
  }

 private:
  std::optional<DenseCopy> copy_;
  T* data_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD
