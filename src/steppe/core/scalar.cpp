#include "steppe/core/scalar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "steppe/core/error.h"
#include "steppe/core/number_range.h"

namespace steppe {

double Scalar::narrowed() const {
  if (!is_complex()) return static_cast<double>(to_unsigned());
  if (imag_ != 0) detail::fail("expected a real number, but got ", *this);
  return real_;
}

std::int64_t Scalar::truncated() const {
  const double value = to_double();
  if (!(value >= -0x1p63 && value < 0x1p63)) {
    detail::fail("the value ", *this, " cannot be converted to int64 without overflow");
  }
  return static_cast<std::int64_t>(value);
}

namespace detail {
namespace {

template <class T>
T read(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

template <class T>
void write(void* element, T value) {
  std::memcpy(element, &value, sizeof(T));
}

float from_float16(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude =
      std::ldexp(exponent > 0 ? fraction + 1024 : fraction, std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 ? -magnitude : magnitude;
}

std::uint16_t to_float16(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520) return sign | 0x7c00;
  const int exponent = std::max(std::ilogb(magnitude), -14);
  // A carry out of the fraction lands in the exponent, where it belongs.
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | (((exponent + 14) << 10) + units);
}

std::uint16_t to_bfloat16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

[[noreturn]] void fail_overflow(const char* op, Scalar value, DType dtype) {
  fail(op, ": the value ", value, " cannot be converted to ", dtype, " without overflow");
}

template <class T>
void write_integer(const char* op, void* element, Scalar value) {
  using Limits = std::numeric_limits<T>;
  // As in PyTorch, a small negative integer wraps around in uint8.
  const std::int64_t lowest =
      Limits::is_signed || value.is_floating() ? Limits::lowest() : -std::int64_t{Limits::max()};
  const double real = value.to_double();
  const bool convertible = value.dtype() == DType::Int64 || (real >= -0x1p63 && real < 0x1p63);
  if (!convertible || value.to_int() < lowest || value.to_int() > Limits::max()) {
    fail_overflow(op, value, dtype_of<T>);
  }
  write(element, static_cast<T>(value.to_int()));
}

void write_uint64(const char* op, void* element, Scalar value) {
  if (!value.is_floating()) return write(element, value.to_unsigned());
  const double real = value.to_double();
  if (!(real > -1 && real < 0x1p64)) fail_overflow(op, value, DType::UInt64);
  write(element, static_cast<std::uint64_t>(real));
}

template <class T>
Scalar read_complex(const void* element) {
  const auto parts = read<std::array<T, 2>>(element);
  return Scalar::complex(parts[0], parts[1]);
}

template <class T>
void write_complex(void* element, Scalar value) {
  write(element, std::array{static_cast<T>(value.real()), static_cast<T>(value.imag())});
}

}  // namespace

Scalar load_scalar(const void* element, DType dtype) {
  switch (dtype) {
    case DType::Bool: return read<std::uint8_t>(element) != 0;
    case DType::UInt8: return read<std::uint8_t>(element);
    case DType::Int8: return read<std::int8_t>(element);
    case DType::Int16: return read<std::int16_t>(element);
    case DType::Int32: return read<std::int32_t>(element);
    case DType::Int64: return read<std::int64_t>(element);
    case DType::Float16: return from_float16(read<std::uint16_t>(element));
    case DType::BFloat16:
      return std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(element)} << 16);
    case DType::Float32: return read<float>(element);
    case DType::UInt16: return read<std::uint16_t>(element);
    case DType::UInt32: return read<std::uint32_t>(element);
    case DType::UInt64: return Scalar::from_unsigned(read<std::uint64_t>(element));
    case DType::Complex64: return read_complex<float>(element);
    case DType::Complex128: return read_complex<double>(element);
    case DType::Float64: break;
  }
  return read<double>(element);
}

void store_scalar(const char* op, void* element, DType dtype, Scalar value) {
  if (value.imag() != 0 && !is_complex(dtype) && dtype != DType::Bool) {
    fail(op, ": the complex value ", value, " cannot be converted to ", dtype);
  }
  const auto single = [&] { return static_cast<float>(value.to_double()); };
  switch (dtype) {
    case DType::Bool: return write(element, value.to_bool());
    case DType::UInt8: return write_integer<std::uint8_t>(op, element, value);
    case DType::Int8: return write_integer<std::int8_t>(op, element, value);
    case DType::Int16: return write_integer<std::int16_t>(op, element, value);
    case DType::Int32: return write_integer<std::int32_t>(op, element, value);
    case DType::Int64: return write_integer<std::int64_t>(op, element, value);
    case DType::Float16: return write(element, to_float16(single()));
    case DType::BFloat16: return write(element, to_bfloat16(single()));
    case DType::Float32: return write(element, single());
    case DType::Float64: return write(element, value.to_double());
    case DType::UInt16: return write_integer<std::uint16_t>(op, element, value);
    case DType::UInt32: return write_integer<std::uint32_t>(op, element, value);
    case DType::UInt64: return write_uint64(op, element, value);
    case DType::Complex64: return write_complex<float>(element, value);
    case DType::Complex128: return write_complex<double>(element, value);
  }
}

void check_range(const char* op, Scalar value, DType dtype) {
  if (is_complex(dtype)) {
    for (const double part : {value.real(), value.imag()}) check_range(op, part, to_real(dtype));
  } else if (is_floating(dtype) && value.imag() == 0) {
    const double size = std::fabs(value.to_double());
    if (size > largest_finite(dtype) && !std::isinf(size)) fail_overflow(op, value, dtype);
  } else {
    std::int64_t element = 0;
    store_scalar(op, &element, dtype, value);
  }
}

}  // namespace detail
}  // namespace steppe
