#include "steppe/core/dtype.h"

#include <algorithm>
#include <atomic>

#include "steppe/core/error.h"

namespace steppe {
namespace {

std::atomic<DType> default_floating{DType::Float32};

// Kernels take a float that is not float64 as float32, and whatever is no float as an integer. A
// dtype of another kind must be lowered or refused in `launch`.
constexpr bool kernels_can_compute(const detail::DTypeInfo& info) {
  const DType dtype = info.dtype, computed = detail::compute_type(dtype);
  if (detail::needs_lowering(dtype)) return true;
  if (dtype == DType::Bool || detail::is_integer(dtype)) return computed == DType::Int64;
  if (detail::is_half(dtype)) return computed == DType::Float32;
  return detail::is_float32_or_64(dtype) && computed == dtype;
}
static_assert(std::ranges::all_of(detail::kDTypes, kernels_can_compute),
              "the kernels would compute a dtype as another");

}  // namespace

const char* dtype_name(DType dtype) { return detail::dtype_info(dtype).name; }

DType promote_types(DType a, DType b) {
  using detail::category;
  if (a == b) return a;
  if (detail::needs_lowering(a) || detail::needs_lowering(b)) [[unlikely]] {
    if (is_complex(a) || is_complex(b)) return to_complex(promote_types(to_real(a), to_real(b)));
    if (!is_floating(a) && !is_floating(b)) {
      detail::fail("promote_types: ", a, " and ", b,
                   " have no common dtype. Convert one with to().");
    }
  }
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (element_size(a) != element_size(b)) return element_size(a) > element_size(b) ? a : b;
  // The two of 16 bits, or the two of 8: neither holds the other.
  return is_floating(a) ? DType::Float32 : DType::Int16;
}

DType default_dtype() { return default_floating.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  if (!is_floating(dtype)) {
    detail::fail<ErrorKind::Type>("set_default_dtype: expected a floating dtype, but got ", dtype);
  }
  default_floating.store(dtype, std::memory_order_relaxed);
}

}  // namespace steppe
