#include "steppe/backend/calls/elementwise.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <utility>

#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// A number may lie outside the dtype that it was promoted to, as 300 does in `bytes < 300`.
template <class T>
bool all_fit(std::span<const Operand> inputs) {
  return std::ranges::all_of(inputs, [](const Operand& input) {
    if (input.dtype == dtype_of<T> || input.dtype == DType::Bool) return true;
    if (input.dtype == DType::Int64 && input.numel == 1) {
      return std::in_range<T>(*input.as<int64_t>());
    }
    return !is_floating(input.dtype) && element_size(input.dtype) < int64_t{sizeof(T)};
  });
}

DType choose_block_type(const CallOf<kernel::Elementwise>& call) {
  const auto [formula, promoted] = call.params;
  const std::span<const Operand> inputs = call.in.arguments;
  const DType type = block_type(formula, promoted);
  if (type == DType::UInt8) return all_fit<std::uint8_t>(inputs) ? type : DType::Int64;
  if (type != DType::Int64) return type;
  // Any other result would show the bits that a narrow type drops.
  const DType result = call.out.result.dtype;
  if (result != promoted && result != DType::Bool) return type;
  const bool is_narrow = (promoted == DType::Int32 && all_fit<std::int32_t>(inputs)) ||
                         (promoted == DType::Int16 && all_fit<std::int16_t>(inputs)) ||
                         (promoted == DType::Int8 && all_fit<std::int8_t>(inputs));
  return is_narrow && block_kernel(formula, promoted) ? promoted : type;
}

template <Formula formula>
void run_on_sign_bits(void* out, const void* const* in, int64_t count) {
  using V = Vec<std::uint16_t>;
  constexpr int64_t kStep = kLanes<std::uint16_t>;
  auto* result = static_cast<std::uint16_t*>(out);
  const auto* a = static_cast<const std::uint16_t*>(in[0]);
  const auto* b = static_cast<const std::uint16_t*>(in[arity_of(formula) - 1]);
  const auto apply = [](V x, V sign) {
    if constexpr (formula == Formula::neg) return x ^ 0x8000;
    return (x & 0x7FFF) | (formula == Formula::abs ? V(0) : sign & 0x8000);
  };
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) apply(V::load(a + i), V::load(b + i)).store(result + i);
  if (const int64_t left = count - i) {
    apply(V::load_first(a + i, left), V::load_first(b + i, left)).store_first(result + i, left);
  }
}

// What only changes a sign needs no conversion of half precision. Null for other formulas.
BlockKernel half_kernel(Formula formula) {
  switch (formula) {
    case Formula::neg: return run_on_sign_bits<Formula::neg>;
    case Formula::abs: return run_on_sign_bits<Formula::abs>;
    case Formula::copysign: return run_on_sign_bits<Formula::copysign>;
    default: return nullptr;
  }
}

// Whether the operand needs no staging against a row-major result of `count` elements.
bool is_block(const Operand& operand, DType type, int64_t count) {
  return operand.numel == count && same_bits(operand.dtype, type) && is_row_major(operand);
}

void run_small(const CallOf<kernel::Elementwise>& call, BlockKernel kernel, DType type) {
  const Operand& result = call.out.result;
  alignas(64) std::byte buffers[kMaxArity + 1][kSmallCount * 8 + 64];
  const void* in[kMaxArity];
  for (std::size_t k = 0; k < call.in.arguments.size(); ++k) {
    const Operand& input = call.in.arguments[k];
    if (is_block(input, type, result.numel)) {
      in[k] = input.data;
    } else {
      stage_small(buffers[k], type, input, result);
      in[k] = buffers[k];
    }
  }
  if (result.dtype == type) return kernel(result.data, in, result.numel);
  kernel(buffers[kMaxArity], in, result.numel);
  convert(result.data, result.dtype, buffers[kMaxArity], type, result.numel);
}

// Operands that are all row-major and of the block type need no plan, at any size.
bool run_direct(const CallOf<kernel::Elementwise>& call, BlockKernel kernel, DType type,
                int64_t cost) {
  const Operand& result = call.out.result;
  if (result.dtype != type || !is_row_major(result)) return false;
  for (const Operand& input : call.in.arguments) {
    if (!is_block(input, type, result.numel)) return false;
  }
  constexpr int64_t kUnit = 64;  // threads start on whole cache lines
  const int64_t units = ceil_div(result.numel, kUnit);
  parallel_for(units, grain_for(kUnit * cost), [&](int64_t begin, int64_t end) {
    const int64_t skipped = begin * kUnit * element_size(type);
    const void* in[kMaxArity];
    for (std::size_t k = 0; k < call.in.arguments.size(); ++k) {
      in[k] = call.in.arguments[k].as<std::byte>() + skipped;
    }
    const int64_t stop = end == units ? result.numel : end * kUnit;
    kernel(result.as<std::byte>() + skipped, in, stop - begin * kUnit);
  });
  return true;
}

// Row-major operands that need converting, or that outgrow the cache. A tile would read them from
// memory one after the other, and then write. Short chunks keep all the streams moving.
class ChunkedRun {
 public:
  ChunkedRun(const CallOf<kernel::Elementwise>& call, BlockKernel kernel, DType type)
      : result_(call.out.result),
        inputs_(call.in.arguments),
        kernel_(kernel),
        type_(type),
        streams_(result_.numel >= kLeastPrefetched && pays_to_stream()) {}

  bool applies() const {
    const auto is_flat = [this](const Operand& operand) {
      return operand.numel == 1 || (operand.numel == result_.numel && is_row_major(operand));
    };
    const auto converts = [this](const Operand& operand) {
      return operand.numel > 1 && !same_bits(operand.dtype, type_);
    };
    return (streams_ || converts(result_) || std::ranges::any_of(inputs_, converts)) &&
           is_flat(result_) && std::ranges::all_of(inputs_, is_flat);
  }

  void run(int64_t cost) const {
    // The conversions cost about as much as a simple formula.
    parallel_for(ceil_div(result_.numel, kChunk), grain_for(kChunk * (cost + 1)),
                 [this](int64_t begin, int64_t end) {
                   run_range(begin * kChunk, std::min(end * kChunk, result_.numel));
                   if (streams_) hwy::FlushStream();
                 });
  }

 private:
  static constexpr int64_t kChunk = 512;
  static constexpr int64_t kFetchedAhead = 2 * kChunk;
  // Operands of fewer elements are likely to be in L2 already.
  static constexpr int64_t kLeastPrefetched = 1 << 18;

  bool pays_to_stream() const {
    int64_t bytes = result_.numel * element_size(result_.dtype);
    for (const Operand& input : inputs_) {
      if (input.data == result_.data) return false;  // its lines are read anyway
      bytes += input.numel * element_size(input.dtype);
    }
    return same_bits(type_, result_.dtype) && outgrows_the_cache(bytes);
  }

  std::byte* chunk_of(const Operand& operand, int64_t first) const {
    const int64_t bytes = element_size(operand.dtype);
    std::byte* chunk = operand.as<std::byte>() + first * bytes;
    if (operand.numel < kLeastPrefetched || !streams_need_prefetch()) return chunk;
    for (int64_t at = 0; at < kChunk * bytes; at += kCacheLine) {
      __builtin_prefetch(chunk + kFetchedAhead * bytes + at);
      asm volatile("");  // GCC deletes a loop that only prefetches
    }
    return chunk;
  }

  void run_range(int64_t begin, int64_t end) const {
    alignas(64) std::byte buffers[kMaxArity + 1][kChunk * 8 + 64];
    const void* in[kMaxArity];
    for (std::size_t k = 0; k < inputs_.size(); ++k) {
      in[k] = buffers[k];
      const Operand& input = inputs_[k];
      if (input.numel == 1) convert(buffers[k], type_, 1, input.data, input.dtype, 0, kChunk);
    }
    for (int64_t first = begin; first < end; first += kChunk) {
      const int64_t count = std::min(kChunk, end - first);
      for (std::size_t k = 0; k < inputs_.size(); ++k) {
        const Operand& input = inputs_[k];
        if (input.numel == 1) continue;
        if (same_bits(input.dtype, type_)) {
          in[k] = chunk_of(input, first);
        } else {
          convert(buffers[k], type_, chunk_of(input, first), input.dtype, count);
        }
      }
      std::byte* out = chunk_of(result_, first);
      const bool is_direct = same_bits(type_, result_.dtype) && !streams_;
      kernel_(is_direct ? out : buffers[kMaxArity], in, count);
      if (streams_) {
        stream_bytes(out, buffers[kMaxArity], count * element_size(type_));
      } else if (!is_direct) {
        convert(out, result_.dtype, buffers[kMaxArity], type_, count);
      }
    }
  }

  const Operand& result_;
  std::span<const Operand> inputs_;
  BlockKernel kernel_;
  DType type_;
  bool streams_;
};

[[gnu::noinline]] void run_large(const CallOf<kernel::Elementwise>& call, BlockKernel kernel,
                                 DType type) {
  int64_t cost = formula_cost(call.params.formula);
  if (cost > 1 && element_size(type) == 8) cost *= 2;
  if (const ChunkedRun flat(call, kernel, type); flat.applies()) return flat.run(cost);
  if (run_direct(call, kernel, type, cost)) return;
  Operand operands[kMaxArity + 1] = {call.out.result};
  const DType block_types[kMaxArity + 1] = {type, type, type, type};
  std::size_t count = 1;
  for (const Operand& input : call.in.arguments) operands[count++] = input;
  for_each_block({operands, count}, {block_types, count}, 1, cost,
                 [kernel](void* const* blocks, int64_t n) { kernel(blocks[0], blocks + 1, n); });
}

}  // namespace

void elementwise(const CallOf<kernel::Elementwise>& call) {
  const auto& params = call.params;
  const Operand& result = call.out.result;
  if (result.numel == 0) return;
  BlockKernel kernel = is_half(params.dtype) ? half_kernel(params.formula) : nullptr;
  const DType type = kernel ? params.dtype : choose_block_type(call);
  if (!kernel) kernel = block_kernel(params.formula, type);
  if (result.numel <= kSmallCount && is_row_major(result)) return run_small(call, kernel, type);
  run_large(call, kernel, type);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
