#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

// Writes through an index that combine the values which meet in one place.
namespace steppe {

// The mean of integers rounds down. Prod runs only on the CPU.
enum class ScatterReduction : std::uint8_t { Sum, Prod, Mean, Amax, Amin };

// Addressed as `scatter` is. Without `include_self`, a place that gets any value loses its own.
Tensor scatter_reduce(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src,
                      ScatterReduction reduction, bool include_self = true);
Tensor scatter_reduce_(const Tensor& input, std::int64_t dim, const Tensor& index,
                       const Tensor& src, ScatterReduction reduction, bool include_self = true);

// The same, addressed as `index_add` is.
Tensor index_reduce(const Tensor& input, std::int64_t dim, const Tensor& index,
                    const Tensor& source, ScatterReduction reduction, bool include_self = true);
Tensor index_reduce_(const Tensor& input, std::int64_t dim, const Tensor& index,
                     const Tensor& source, ScatterReduction reduction, bool include_self = true);

}  // namespace steppe
