#include "steppe/core/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "steppe/core/error.h"
#include "steppe/core/number_range.h"

namespace steppe {

std::int64_t Scalar::truncated() const {
  if (!(real_ >= -0x1p63 && real_ < 0x1p63)) {
    detail::fail("the value ", real_, " cannot be converted to int64 without overflow");
  }
  return static_cast<std::int64_t>(real_);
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
  const bool convertible = !value.is_floating() || (real >= -0x1p63 && real < 0x1p63);
  if (!convertible || value.to_int() < lowest || value.to_int() > Limits::max()) {
    fail_overflow(op, value, dtype_of<T>);
  }
  write(element, static_cast<T>(value.to_int()));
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
    case DType::Float64: break;
  }
  return read<double>(element);
}

void store_scalar(const char* op, void* element, DType dtype, Scalar value) {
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
  }
}

void check_range(const char* op, Scalar value, DType dtype) {
  if (is_floating(dtype)) {
    const double size = std::fabs(value.to_double());
    if (size > largest_finite(dtype) && !std::isinf(size)) fail_overflow(op, value, dtype);
  } else {
    std::int64_t element = 0;
    store_scalar(op, &element, dtype, value);
  }
}

}  // namespace detail
}  // namespace steppe
