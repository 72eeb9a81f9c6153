#pragma once

#include <cstdint>
#include <vector>

#include "steppe/core/tensor.h"

// Views share their input's memory and touch no data. reshape and flatten copy only when they must.
namespace steppe {

Tensor transpose(const Tensor& input, std::int64_t dim0, std::int64_t dim1);
Tensor t(const Tensor& input);
Tensor permute(const Tensor& input, IntList dims);
Tensor movedim(const Tensor& input, IntList source, IntList destination);

// One size may be -1.
Tensor view(const Tensor& input, IntList sizes);
Tensor reshape(const Tensor& input, IntList sizes);
Tensor flatten(const Tensor& input, std::int64_t start_dim = 0, std::int64_t end_dim = -1);
Tensor unflatten(const Tensor& input, std::int64_t dim, IntList sizes);
// A size of -1 keeps the input's.
Tensor expand(const Tensor& input, IntList sizes);
Tensor squeeze(const Tensor& input);
Tensor squeeze(const Tensor& input, IntList dims);
Tensor unsqueeze(const Tensor& input, std::int64_t dim);

Tensor select(const Tensor& input, std::int64_t dim, std::int64_t index);
// As Python's start:stop:step, with a positive step.
Tensor slice(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t stop,
             std::int64_t step = 1);
Tensor narrow(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t length);
std::vector<Tensor> unbind(const Tensor& input, std::int64_t dim = 0);
std::vector<Tensor> split(const Tensor& input, std::int64_t size, std::int64_t dim = 0);
std::vector<Tensor> split_with_sizes(const Tensor& input, IntList sizes, std::int64_t dim = 0);
std::vector<Tensor> chunk(const Tensor& input, std::int64_t chunks, std::int64_t dim = 0);

// The same memory with no grad_fn.
Tensor detach(const Tensor& input);

}  // namespace steppe
