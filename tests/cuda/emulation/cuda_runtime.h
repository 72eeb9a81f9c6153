#pragma once

// Stands in for CUDA's header, so that the kernels' own source runs on the CPU. That checks their
// indexing and their barriers. It says nothing of how they compile or run on a GPU.
#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#include "steppe/core/function_ref.h"

#undef __global__
#undef __device__
#undef __shared__
#undef __forceinline__
#undef __grid_constant__
#undef __launch_bounds__
#define __global__
#define __device__
#define __shared__ static  // one block runs at a time
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

inline uint3 threadIdx, blockIdx, gridDim;

void __syncthreads();
unsigned __shfl_xor_sync(unsigned lanes, unsigned value, int lane_bits);

// Threads take turns and switch only at barriers, so memory needs no ordering.
inline void __threadfence() {}
inline void __threadfence_system() {}

inline unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

inline unsigned atomicInc(unsigned* address, unsigned limit) {
  return std::exchange(*address, *address >= limit ? 0 : *address + 1);
}

inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned>(std::uint64_t{a} * b >> 32);
}

namespace emulation {

// Runs `work` as the device would: alone, and with access to the device's memory.
void on_device(steppe::detail::FunctionRef<void()> work);
void run_grid(unsigned blocks, unsigned threads, steppe::detail::FunctionRef<void()> thread);

// Work for the device, which a graph can keep.
struct Task {
  std::function<void(const Task&)> run;
  const void* kernel = nullptr;
  unsigned blocks = 0;
  std::vector<std::byte> arguments = {};
};

// Runs the task at once, unless the stream is being captured.
void enqueue(cudaStream_t stream, Task task);

}  // namespace emulation

template <class Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* launch, void (*kernel)(Arguments),
                               const Arguments& arguments) {
  static_assert(sizeof(Arguments) <= 4096, "the arguments of a launch are limited");
  const auto run = [kernel, threads = launch->blockDim.x](const emulation::Task& task) {
    const auto& kept = *reinterpret_cast<const Arguments*>(task.arguments.data());
    emulation::run_grid(task.blocks, threads, [&] { kernel(kept); });
  };
  const auto* bytes = reinterpret_cast<const std::byte*>(&arguments);
  emulation::enqueue(launch->stream, {run,
                                      reinterpret_cast<const void*>(kernel),
                                      launch->gridDim.x,
                                      {bytes, bytes + sizeof(Arguments)}});
  return cudaSuccess;
}
