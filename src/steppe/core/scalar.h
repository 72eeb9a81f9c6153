#pragma once

#include <concepts>
#include <cstdint>

#include "steppe/core/dtype.h"

namespace steppe {

// A number that remembers whether it is a bool, an integer, a float or complex, as promotion needs.
class Scalar {
 public:
  Scalar(std::same_as<bool> auto value) : integer_(value), dtype_(DType::Bool) {}
  template <std::integral T>
  requires(!std::same_as<T, bool>) Scalar(T value)
      : integer_(static_cast<std::int64_t>(value)), dtype_(DType::Int64) {}
  Scalar(std::floating_point auto value) : real_(value), dtype_(DType::Float64) {}

  static Scalar complex(double real, double imag) {
    Scalar value(real);
    value.imag_ = imag;
    value.dtype_ = DType::Complex128;
    return value;
  }
  // The constructor wraps an unsigned value around, and this does not.
  static Scalar from_unsigned(std::uint64_t bits) {
    Scalar value(bits);
    if (value.integer_ < 0) value.dtype_ = DType::UInt64;
    return value;
  }

  // Bool, Int64, Float64 or Complex128; or UInt64 for a value above the range of int64.
  DType dtype() const { return dtype_; }
  bool is_floating() const { return dtype_ == DType::Float64; }
  bool is_complex() const { return dtype_ == DType::Complex128; }

  // Throws if there is an imaginary part.
  double to_double() const {
    return is_floating() ? real_ : is_signed() ? static_cast<double>(integer_) : narrowed();
  }
  // Truncates a float, and throws if it does not fit.
  std::int64_t to_int() const { return is_signed() ? integer_ : truncated(); }
  std::uint64_t to_unsigned() const {
    return static_cast<std::uint64_t>(dtype_ == DType::UInt64 ? integer_ : to_int());
  }
  bool to_bool() const {
    return is_floating() || is_complex() ? real_ != 0 || imag_ != 0 : integer_ != 0;
  }
  double real() const { return is_complex() ? real_ : to_double(); }
  double imag() const { return imag_; }

 private:
  bool is_signed() const { return dtype_ == DType::Int64 || dtype_ == DType::Bool; }
  double narrowed() const;
  std::int64_t truncated() const;

  union {
    std::int64_t integer_;
    double real_;
  };
  double imag_ = 0;
  DType dtype_;
};

namespace detail {

// One element in host memory, for reading a value and for tensors made from lists.
Scalar load_scalar(const void* element, DType dtype);
// Throws, naming `op`, if the value is outside the range of `dtype`.
void store_scalar(const char* op, void* element, DType dtype, Scalar value);

}  // namespace detail
}  // namespace steppe
