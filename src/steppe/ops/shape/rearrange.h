#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "steppe/core/tensor.h"

// Repeating, shifting, broadcasting, joining and splitting, composed of views and copies.
namespace steppe {

// As `repeat`, but missing counts are 1.
Tensor tile(const Tensor& input, IntList repeats);
// Repeats each slice along `dim`, or each element of the flattened input. `repeats` has one count,
// or one for each slice. `output_size`, if given, must be the result's size along `dim`.
Tensor repeat_interleave(const Tensor& input, std::int64_t repeats,
                         std::optional<std::int64_t> dim = {},
                         std::optional<std::int64_t> output_size = {});
Tensor repeat_interleave(const Tensor& input, const Tensor& repeats,
                         std::optional<std::int64_t> dim = {},
                         std::optional<std::int64_t> output_size = {});
// Shifts elements, and brings those that leave one end in at the other. With no dimensions, it
// shifts the flattened input.
Tensor roll(const Tensor& input, IntList shifts, IntList dims = {});

std::vector<std::int64_t> broadcast_shapes(const std::vector<IntList>& shapes);
// Views of one shape.
std::vector<Tensor> broadcast_tensors(const std::vector<Tensor>& tensors);
// Views in which vector i runs along dimension i. `cartesian` swaps the first two dimensions.
std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, bool cartesian = false);

// Views with dimensions of size 1 added: (n) becomes (1, n) or (1, n, 1), and (m, n) (m, n, 1).
Tensor atleast_1d(const Tensor& input);
Tensor atleast_2d(const Tensor& input);
Tensor atleast_3d(const Tensor& input);

// `cat` along dimension 0, 1 (0 for vectors) and 2, after atleast_2d, atleast_1d and atleast_3d.
Tensor vstack(const std::vector<Tensor>& tensors);
Tensor hstack(const std::vector<Tensor>& tensors);
Tensor dstack(const std::vector<Tensor>& tensors);
// hstack, with each vector as a column.
Tensor column_stack(const std::vector<Tensor>& tensors);

// Exactly `sections` views, whose sizes differ by one at most.
std::vector<Tensor> tensor_split(const Tensor& input, std::int64_t sections, std::int64_t dim = 0);
// The views between the given positions.
std::vector<Tensor> tensor_split_at(const Tensor& input, IntList positions, std::int64_t dim = 0);

// `flip` along dimension 1, and along dimension 0.
Tensor fliplr(const Tensor& input);
Tensor flipud(const Tensor& input);
// A copy that is turned k quarters, from the first of two dimensions towards the second.
Tensor rot90(const Tensor& input, std::int64_t k = 1, IntList dims = {0, 1});

}  // namespace steppe
