#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "steppe/core/tensor.h"

// An empty list of dimensions means all of them.
namespace steppe {

// Integers and bools give int64, unless `dtype` says otherwise.
Tensor sum(const Tensor& input, IntList dims = {}, bool keepdim = false,
           std::optional<DType> dtype = {});
Tensor prod(const Tensor& input, IntList dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
Tensor mean(const Tensor& input, IntList dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});

// These leave NaNs out.
Tensor nansum(const Tensor& input, IntList dims = {}, bool keepdim = false,
              std::optional<DType> dtype = {});
Tensor nanmean(const Tensor& input, IntList dims = {}, bool keepdim = false,
               std::optional<DType> dtype = {});

Tensor any(const Tensor& input, IntList dims = {}, bool keepdim = false);
Tensor all(const Tensor& input, IntList dims = {}, bool keepdim = false);

// Sums over the dimensions that broadcasting from `sizes` would have made.
Tensor sum_to_size(const Tensor& input, IntList sizes);

// A NaN counts as the extreme. These four share the gradient evenly among ties.
Tensor amax(const Tensor& input, IntList dims = {}, bool keepdim = false);
Tensor amin(const Tensor& input, IntList dims = {}, bool keepdim = false);
Tensor max(const Tensor& input);
Tensor min(const Tensor& input);
std::pair<Tensor, Tensor> aminmax(const Tensor& input, IntList dims = {}, bool keepdim = false);

struct ValuesAndIndices {
  Tensor values, indices;
};

// The first of the ties gives the index and takes the gradient.
ValuesAndIndices max(const Tensor& input, std::int64_t dim, bool keepdim = false);
ValuesAndIndices min(const Tensor& input, std::int64_t dim, bool keepdim = false);
// With no dimension, the index into the flattened tensor.
Tensor argmax(const Tensor& input, std::optional<std::int64_t> dim = {}, bool keepdim = false);
Tensor argmin(const Tensor& input, std::optional<std::int64_t> dim = {}, bool keepdim = false);

// These divide by the number of terms less `correction`. The name `std` is taken in C++.
Tensor var(const Tensor& input, IntList dims = {}, double correction = 1, bool keepdim = false);
Tensor std_dev(const Tensor& input, IntList dims = {}, double correction = 1, bool keepdim = false);
std::pair<Tensor, Tensor> var_mean(const Tensor& input, IntList dims = {}, double correction = 1,
                                   bool keepdim = false);
std::pair<Tensor, Tensor> std_mean(const Tensor& input, IntList dims = {}, double correction = 1,
                                   bool keepdim = false);
// The vector p-norm. p may be infinite, and 0 counts the elements that are not zero.
Tensor norm(const Tensor& input, double p = 2, IntList dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
// The p-norm of input - other.
Tensor dist(const Tensor& input, const Tensor& other, double p = 2);
// Scales down each slice along `dim` whose p-norm exceeds `maxnorm`.
Tensor renorm(const Tensor& input, double p, std::int64_t dim, double maxnorm);
Tensor renorm_(const Tensor& input, double p, std::int64_t dim, double maxnorm);

Tensor logsumexp(const Tensor& input, IntList dims = {}, bool keepdim = false);

// Whether the shapes and all values are the same.
bool equal(const Tensor& input, const Tensor& other);
bool allclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8,
              bool equal_nan = false);

}  // namespace steppe
