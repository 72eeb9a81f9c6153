#pragma once

#include <filesystem>

#include "steppe/core/tensor.h"

namespace steppe::detail {

// The bytes of an open file that is not empty, as a uint8 tensor. A page is read when it is first
// used, and writes stay in this process. `path` is for errors.
Tensor map_file(int descriptor, const std::filesystem::path& path);

// If a vector in a mapped file is not aligned for `dtype`, a copy that is. The file's pages are let
// go as they are read, so the process never holds the data twice. Any other tensor is returned.
Tensor aligned_if_mapped(const Tensor& input, DType dtype);

// Gives the tensors that map this file memory of their own, so that it can be overwritten.
void detach_mappings(int descriptor);

}  // namespace steppe::detail
