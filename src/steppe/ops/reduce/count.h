#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/tensor.h"

// Counting values, and telling them apart.
namespace steppe {

// An empty list of dimensions means all of them.
Tensor count_nonzero(const Tensor& input, IntList dims = {});

// int64 zeros with a new last dimension, and a one at each class. -1 takes the largest class + 1.
Tensor one_hot(const Tensor& classes, std::int64_t num_classes = -1);

// How often each number from 0 up occurs in a vector, or the sum of its weights.
Tensor bincount(const Tensor& input, const Tensor& weights = {}, std::int64_t minlength = 0);

struct Unique {
  Tensor values;
  Tensor inverse;  // where in `values` each element or slice of the input is
  Tensor counts;
};

struct UniqueOptions {
  std::optional<std::int64_t> dim = {};  // compares whole slices along it, and not elements
  bool inverse = false;                  // whether to fill in that field
  bool counts = false;
};

// The distinct values, in ascending order. No NaN equals another. There is no gradient.
Unique unique(const Tensor& input, const UniqueOptions& options = {});
// The first of each run of equal neighbours.
Unique unique_consecutive(const Tensor& input, const UniqueOptions& options = {});

}  // namespace steppe
