#include <algorithm>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int64_t kChunk = 512;

// Fills whole vectors, so `values` must have room for a chunk.
template <class T>
void count_up(T* values, T start, T step, int64_t first, int64_t count) {
  using Lanes [[gnu::vector_size(kLanes<T> * sizeof(T))]] = T;
  Lanes index;
  for (int64_t lane = 0; lane < kLanes<T>; ++lane) index[lane] = static_cast<T>(first + lane);
  for (int64_t i = 0; i < count; i += kLanes<T>, index += static_cast<T>(kLanes<T>)) {
    const Lanes next = start + index * step;
    std::memcpy(values + i, &next, sizeof(next));
  }
}

}  // namespace

void arange(const CallOf<kernel::Arange>& call) {
  const auto& params = call.params;
  const Operand& result = call.out.result;
  const int64_t stride = result.strides[0];
  parallel_for(result.numel, kElementsPerThread, [&](int64_t begin, int64_t end) {
    alignas(64) union {
      std::uint64_t integers[kChunk];  // unsigned, since lanes past the end may wrap
      double reals[kChunk];
    } chunk;
    for (int64_t i = begin; i < end; i += kChunk) {
      const int64_t count = std::min(kChunk, end - i);
      if (params.integral) {
        count_up<std::uint64_t>(chunk.integers, params.integer_start, params.integer_step, i,
                                count);
      } else {
        count_up(chunk.reals, params.start, params.step, i, count);
      }
      convert(result.as<std::byte>() + i * stride * element_size(result.dtype), result.dtype,
              stride, &chunk, params.integral ? DType::Int64 : DType::Float64, 1, count);
    }
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
