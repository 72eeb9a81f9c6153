#pragma once

#include <cstdint>
#include <optional>

#include "steppe/ops/reduce/reduce.h"

// Running results along one dimension.
namespace steppe {

// Integers and bools give int64, unless `dtype` says otherwise. Floats accumulate in float64.
Tensor cumsum(const Tensor& input, std::int64_t dim, std::optional<DType> dtype = {});
Tensor cumprod(const Tensor& input, std::int64_t dim, std::optional<DType> dtype = {});
// log(cumsum(exp(input))), with no overflow or underflow on the way.
Tensor logcumsumexp(const Tensor& input, std::int64_t dim);

// A NaN counts as the extreme. The last of the ties gives the index.
ValuesAndIndices cummax(const Tensor& input, std::int64_t dim);
ValuesAndIndices cummin(const Tensor& input, std::int64_t dim);

// The differences of neighbours, taken n times, after `prepend` and `append` have been joined on.
Tensor diff(const Tensor& input, std::int64_t n = 1, std::int64_t dim = -1,
            const Tensor& prepend = {}, const Tensor& append = {});

}  // namespace steppe
