#pragma once

#include <filesystem>

#include "steppe/core/tensor.h"

namespace steppe::detail {

// The bytes of an open file that is not empty, as a uint8 tensor. A page is read when it is first
// used, and writes stay in this process. `path` is for errors.
Tensor map_file(int descriptor, const std::filesystem::path& path);

// Gives the tensors that map this file memory of their own, so that it can be overwritten.
void detach_mappings(int descriptor);

}  // namespace steppe::detail
