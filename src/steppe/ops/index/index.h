#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"
#include "steppe/ops/elementwise/elementwise.h"

// Reads and writes through an int64 or int32 index, which may stay on the CPU for a tensor on any
// device. Repeated indices add up in a fixed order.
namespace steppe {

// result[.., i, ..] = input[.., index[i], ..]
Tensor index_select(const Tensor& input, std::int64_t dim, const Tensor& index);
// input[.., index[i], ..] += alpha * source[.., i, ..]
Tensor index_add_(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source,
                  Scalar alpha = 1);
Tensor index_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source,
                 Scalar alpha = 1);
// input[.., index[i], ..] = source[.., i, ..]
Tensor index_copy_(const Tensor& input, std::int64_t dim, const Tensor& index,
                   const Tensor& source);
Tensor index_copy(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source);

// result[i, j, k] = input[i, index[i, j, k], k], for dim 1.
Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index);
// input[i, index[i, j, k], k] = src[i, j, k], for dim 1.
Tensor scatter_(const Tensor& input, std::int64_t dim, const Tensor& index,
                const TensorOrScalar& src);
Tensor scatter(const Tensor& input, std::int64_t dim, const Tensor& index,
               const TensorOrScalar& src);
// The same with +=.
Tensor scatter_add_(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src);
Tensor scatter_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src);

namespace detail {

// index_select and index_copy_ as `x[index]` needs them: the index is 1-d, and -1 means the last.
// The source has the target's dtype, and its shape with the index's length along `dim`.
Tensor take_along(const Tensor& input, int dim, const Tensor& index);
void put_along_(const Tensor& target, int dim, const Tensor& index, const Tensor& source,
                bool accumulates = false);

// The last three need the CPU, float32, float64 or int64, and operands that want no gradient.
enum class IndexWrite : std::uint8_t { Assign, Add, Multiply, Maximum, Minimum };

// As scatter_, or else index_copy_, for a target that the caller has just made.
Tensor write_indexed(const char* op, IndexWrite write, bool per_element, const Tensor& target,
                     std::int64_t dim, const Tensor& index, const Tensor& source);

}  // namespace detail
}  // namespace steppe
