#pragma once

#include <cstdint>

#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/reduce/reduce.h"

// Every order here is stable, and has NaN above all numbers.
namespace steppe {

ValuesAndIndices sort(const Tensor& input, std::int64_t dim = -1, bool descending = false);
Tensor argsort(const Tensor& input, std::int64_t dim = -1, bool descending = false);
// The first k of the descending order, or of the ascending one.
ValuesAndIndices topk(const Tensor& input, std::int64_t k, std::int64_t dim = -1,
                      bool largest = true);
// The k-th smallest, counting from 1.
ValuesAndIndices kthvalue(const Tensor& input, std::int64_t k, std::int64_t dim = -1,
                          bool keepdim = false);

// The lower of two middle values, or NaN if there is any. Ties share the first form's gradient.
Tensor median(const Tensor& input);
ValuesAndIndices median(const Tensor& input, std::int64_t dim, bool keepdim = false);

// The same among the values that are not NaN.
Tensor nanmedian(const Tensor& input);
ValuesAndIndices nanmedian(const Tensor& input, std::int64_t dim, bool keepdim = false);
// The smallest of the most frequent values, and its last place.
ValuesAndIndices mode(const Tensor& input, std::int64_t dim = -1, bool keepdim = false);

// What a quantile that falls between two elements takes.
enum class QuantileMethod : std::uint8_t { Linear, Lower, Higher, Midpoint, Nearest };

// q is a number, or a 0-d or 1-d tensor whose dimension leads the result. With no `dim`, the
// quantiles are of all elements. A NaN among them gives NaN.
Tensor quantile(const Tensor& input, const TensorOrScalar& q, std::optional<std::int64_t> dim = {},
                bool keepdim = false, QuantileMethod method = QuantileMethod::Linear);
// The same among the values that are not NaN.
Tensor nanquantile(const Tensor& input, const TensorOrScalar& q,
                   std::optional<std::int64_t> dim = {}, bool keepdim = false,
                   QuantileMethod method = QuantileMethod::Linear);

// For each value, how many of the ascending boundaries are below it, or with `right`, not above it.
// The boundaries are 1-d, or have one line for each line of the values.
Tensor searchsorted(const Tensor& boundaries, const TensorOrScalar& values, bool right = false,
                    bool out_int32 = false);
Tensor bucketize(const TensorOrScalar& values, const Tensor& boundaries, bool right = false,
                 bool out_int32 = false);

// Whether each element is among the test elements, or with `invert`, is not.
Tensor isin(const TensorOrScalar& elements, const TensorOrScalar& test_elements,
            bool invert = false);

}  // namespace steppe
