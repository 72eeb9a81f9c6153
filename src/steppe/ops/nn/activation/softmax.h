#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/tensor.h"

// The input is converted to `dtype` first, if that is given. The result is contiguous.
namespace steppe {

Tensor softmax(const Tensor& input, std::int64_t dim, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& input, std::int64_t dim, std::optional<DType> dtype = {});

}  // namespace steppe
