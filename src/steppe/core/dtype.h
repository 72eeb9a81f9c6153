#pragma once

#include <cstdint>

namespace steppe {

// Every dtype: its enumerator, its bytes, its category, the type that its arithmetic runs in, and
// then the names in DTypeInfo.
#define STEPPE_DTYPES(X)                                                    \
  X(Bool, 1, Bool, Int64, "bool", "bool", "BOOL", 6, "?")                   \
  X(UInt8, 1, Integer, Int64, "uint8", "byte", "U8", 1, "B")                \
  X(Int8, 1, Integer, Int64, "int8", "char", "I8", 0, "b")                  \
  X(Int16, 2, Integer, Int64, "int16", "short", "I16", 0, "h")              \
  X(Int32, 4, Integer, Int64, "int32", "int", "I32", 0, "il")               \
  X(Int64, 8, Integer, Int64, "int64", "long", "I64", 0, "lq")              \
  X(Float16, 2, Floating, Float32, "float16", "half", "F16", 2, "e")        \
  X(BFloat16, 2, Floating, Float32, "bfloat16", "bfloat16", "BF16", 4, "")  \
  X(Float32, 4, Floating, Float32, "float32", "float", "F32", 2, "f")       \
  X(Float64, 8, Floating, Float64, "float64", "double", "F64", 2, "d")      \
  X(UInt16, 2, Integer, UInt16, "uint16", "", "U16", 1, "H")                \
  X(UInt32, 4, Integer, UInt32, "uint32", "", "U32", 1, "IL")               \
  X(UInt64, 8, Integer, UInt64, "uint64", "", "U64", 1, "LQ")               \
  X(Complex64, 8, Complex, Complex64, "complex64", "cfloat", "C64", 5, "f") \
  X(Complex128, 16, Complex, Complex128, "complex128", "cdouble", "", 5, "d")

enum class DType : std::uint8_t {
#define STEPPE_ENUMERATOR(Name, ...) Name,
  STEPPE_DTYPES(STEPPE_ENUMERATOR)
#undef STEPPE_ENUMERATOR
};

// Dtypes have no order: a test of one would take in whatever is added to the table.
bool operator<(DType, DType) = delete;
bool operator<=(DType, DType) = delete;
bool operator>(DType, DType) = delete;
bool operator>=(DType, DType) = delete;

namespace detail {

// A result may be stored in its own category or a later one.
enum class DTypeCategory : std::uint8_t { Bool, Integer, Floating, Complex };

// These columns are switches, since code on a GPU cannot read a host's array.
// NOLINTBEGIN(bugprone-branch-clone)
constexpr DTypeCategory category(DType dtype) {
  switch (dtype) {
#define STEPPE_CASE(Name, bytes, Category, ...) \
  case DType::Name: return DTypeCategory::Category;
    STEPPE_DTYPES(STEPPE_CASE)
#undef STEPPE_CASE
  }
  __builtin_unreachable();
}

constexpr DType compute_type(DType dtype) {
  switch (dtype) {
#define STEPPE_CASE(Name, bytes, Category, Compute, ...) \
  case DType::Name: return DType::Compute;
    STEPPE_DTYPES(STEPPE_CASE)
#undef STEPPE_CASE
  }
  __builtin_unreachable();
}

}  // namespace detail

constexpr std::int64_t element_size(DType dtype) {
  switch (dtype) {
#define STEPPE_CASE(Name, bytes, ...) \
  case DType::Name: return bytes;
    STEPPE_DTYPES(STEPPE_CASE)
#undef STEPPE_CASE
  }
  __builtin_unreachable();
}
// NOLINTEND(bugprone-branch-clone)

constexpr bool is_floating(DType dtype) {
  return detail::category(dtype) == detail::DTypeCategory::Floating;
}

constexpr bool is_complex(DType dtype) {
  return dtype == DType::Complex64 || dtype == DType::Complex128;
}

// The dtype of a complex one's parts. Any other dtype is its own.
constexpr DType to_real(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}

// The smallest complex dtype that holds a floating or complex one.
constexpr DType to_complex(DType dtype) {
  return to_real(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

// "float32", "int64", "bool" and so on.
const char* dtype_name(DType dtype);

// The smallest dtype that holds both, by PyTorch's rules.
DType promote_types(DType a, DType b);

// The dtype of floating factories and of Python floats: float32 until it is set.
DType default_dtype();
void set_default_dtype(DType dtype);

namespace detail {

struct DTypeInfo {
  DType dtype;
  const char* name;
  const char* method;            // of Python's Tensor, which converts to it; may be empty
  const char* safetensors_name;  // empty if the format lacks it
  std::uint8_t dlpack_code;
  const char*
      buffer_codes;  // in NumPy's and Python's buffers, for items of its size; after Z if complex
};

inline constexpr DTypeInfo kDTypes[] = {
#define STEPPE_INFO(Name, bytes, Category, Compute, ...) {DType::Name, __VA_ARGS__},
    STEPPE_DTYPES(STEPPE_INFO)
#undef STEPPE_INFO
};
inline constexpr int kDTypeCount = sizeof(kDTypes) / sizeof(DTypeInfo);

inline const DTypeInfo& dtype_info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }

constexpr bool is_integer(DType dtype) { return category(dtype) == DTypeCategory::Integer; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_float32_or_64(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float64;
}
constexpr bool is_bool_or_uint8(DType dtype) {
  return dtype == DType::Bool || dtype == DType::UInt8;
}
constexpr bool is_wide_unsigned(DType dtype) {
  return dtype == DType::UInt16 || dtype == DType::UInt32 || dtype == DType::UInt64;
}
// Whether tensors of the dtype can have gradients.
constexpr bool is_differentiable(DType dtype) { return is_floating(dtype) || is_complex(dtype); }
// Whether the kernels lack the dtype, so that `launch` rewrites or refuses a call that has it.
constexpr bool needs_lowering(DType dtype) { return is_wide_unsigned(dtype) || is_complex(dtype); }

template <class T>
struct DTypeOf;
// clang-format off
template <> struct DTypeOf<bool> { static constexpr DType value = DType::Bool; };
template <> struct DTypeOf<std::uint8_t> { static constexpr DType value = DType::UInt8; };
template <> struct DTypeOf<std::int8_t> { static constexpr DType value = DType::Int8; };
template <> struct DTypeOf<std::int16_t> { static constexpr DType value = DType::Int16; };
template <> struct DTypeOf<std::int32_t> { static constexpr DType value = DType::Int32; };
template <> struct DTypeOf<std::int64_t> { static constexpr DType value = DType::Int64; };
template <> struct DTypeOf<std::uint16_t> { static constexpr DType value = DType::UInt16; };
template <> struct DTypeOf<std::uint32_t> { static constexpr DType value = DType::UInt32; };
template <> struct DTypeOf<std::uint64_t> { static constexpr DType value = DType::UInt64; };
template <> struct DTypeOf<float> { static constexpr DType value = DType::Float32; };
template <> struct DTypeOf<double> { static constexpr DType value = DType::Float64; };
// clang-format on

template <class T>
inline constexpr DType dtype_of = DTypeOf<T>::value;

}  // namespace detail
}  // namespace steppe
