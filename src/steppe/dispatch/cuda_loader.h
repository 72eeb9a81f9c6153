#pragma once

#include <string>

#include "steppe/backend/cuda/interface.h"

namespace steppe::detail {

// Both load the CUDA library on first use: libsteppe_cuda.so beside this one, or the file that
// STEPPE_CUDA_LIBRARY names.

// What keeps CUDA from being used, or nothing.
const std::string& cuda_obstacle();
// Throws the obstacle, if there is one.
CudaBackend& cuda_backend();

// These load nothing. At first no flag is set.
void set_cuda_flag(CudaFlag flag, bool value);
bool is_cuda_flag_set(CudaFlag flag);
unsigned cuda_flags();

}  // namespace steppe::detail
