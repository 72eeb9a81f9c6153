// The formulas run along a long row, or across many columns at once. Short rows and narrow columns
// are transposed or folded into one of the two, so no shape leaves lanes idle.

#include "steppe/backend/calls/softmax.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "steppe/backend/cpu/kernels/activation/slices.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/kernels/simd/vec_gradual.h"
#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using slicing::Columns, slicing::Row, slicing::TallColumns, slicing::Total;

template <class T>
struct Largest {
  static constexpr T kIdentity = -kInfinity<T>;
  // A NaN that is dropped here still reaches the sum of exponentials.
  static HWY_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return max_of_numbers(a, b); }
  static HWY_INLINE Vec<T> of_lanes(Vec<T> a) { return hn::MaxOfLanes(Tag<T>(), a.raw); }
  static HWY_INLINE void add_block(Vec<T>& total, Vec<T>& /*excess*/, Vec<T> block) {
    total = combine(total, block);
  }
};

// The output may be one of the inputs.
template <class T>
struct Arrays {
  T* output;
  const T* input;    // the output's gradient, in the backward pass
  const T* forward;  // the forward pass's output; null in the forward pass

  Arrays operator+(int64_t offset) const {
    return {output + offset, input + offset, forward ? forward + offset : nullptr};
  }
};

template <class T, class Slices>
HWY_INLINE void normalize(const Slices slices, SubnormalWatch<T>& watch, bool take_log, T* y,
                          const T* x) {
  Vec<T> top[Slices::kMaxSlots], total[Slices::kMaxSlots];
  slices.template reduce<Largest<T>>(top, [&](auto at) { return at.load(x); });
  slices.template reduce<Total<T>>(total, [&](auto at) {
    const Vec<T> power = exp(at.load(x) - top[at.slot]);
    return take_log ? power : at.store(power, y);
  });
  for (int64_t i = 0; i < slices.slots(); ++i) {
    total[i] = take_log ? log(total[i]) : Vec<T>(1) / total[i];
  }
  if (take_log) {
    // In this order, since a huge top would absorb the logarithm.
    slices.each([&](auto at) { at.store((at.load(x) - top[at.slot]) - total[at.slot], y); });
  } else {
    watch.run(slices.size(), [&](auto math) {
      slices.each([&](auto at) { at.store(math.mul(at.load(y), total[at.slot]), y); });
    });
  }
}

template <class T, class Slices>
HWY_INLINE void differentiate(const Slices slices, SubnormalWatch<T>& watch, bool take_log,
                              T* grad_x, const T* grad, const T* y) {
  // A slice that is all masked has NaN for its output. If nothing used that, its gradient is zero.
  const auto unless_unused = [](Vec<T> value, Vec<T> weight) {
    return select(weight == 0, 0, value);
  };
  Vec<T> total[Slices::kMaxSlots];
  watch.run(slices.size(), [&](auto math) {
    slices.template reduce<Total<T>>(total, [&](auto at) {
      const Vec<T> g = at.load(grad);
      return take_log ? g : math.mul(g, unless_unused(at.load(y), g));
    });
    slices.each([&](auto at) {
      const Vec<T> g = at.load(grad), value = at.load(y), sum = total[at.slot];
      at.store(take_log ? math.fma(unless_unused(exp(value), sum), -sum, g)
                        : math.mul(unless_unused(value, g - sum), g - sum),
               grad_x);
    });
  });
}

// `count` sets of slices, `step` elements apart.
template <class T, class Slices>
[[gnu::flatten, gnu::noinline]] void apply(const Slices slices, bool take_log, Arrays<T> arrays,
                                           int64_t count = 1, int64_t step = 0) {
  SubnormalWatch<T> watch;
  for (int64_t i = 0; i < count; ++i) {
    const Arrays<T> at = arrays + i * step;
    if (at.forward) {
      differentiate(slices, watch, take_log, at.output, at.input, at.forward);
    } else {
      normalize(slices, watch, take_log, at.output, at.input);
    }
  }
}

// Calls `body` on the transposes of row-major matrices, and transposes its output back.
template <class T>
void through_transposes(Arrays<T> arrays, int64_t rows, int64_t columns,
                        FunctionRef<void(Arrays<T>)> body) {
  const int64_t size = round_up(rows * columns, kLanes<T>);
  const Scratch<T, 16384> memory(arrays.forward ? 2 * size : size);
  T* const first = memory.data();
  T* const second = arrays.forward ? first + size : nullptr;
  transpose(first, rows, arrays.input, columns, rows, columns, sizeof(T));
  if (second) transpose(second, rows, arrays.forward, columns, rows, columns, sizeof(T));
  body({first, first, second});
  transpose(arrays.output, columns, first, rows, columns, rows, sizeof(T));
}

// Contiguous arrays of shape (outer, length, inner).
template <class T>
void run_dense(Arrays<T> arrays, bool take_log, int64_t outer, int64_t length, int64_t inner) {
  // An element costs about as much as this many of a memory-bound pass.
  constexpr int64_t kCost = 2;
  constexpr int64_t kMaxWidth = Columns<T>::kMaxWidth;
  const int64_t plane = length * inner;
  const bool is_short = length < 2 * kLanes<T> && outer * inner > 2;
  const int64_t bands = ceil_div(inner, kMaxWidth);
  constexpr int64_t kFewTasks = 4, kTall = 256;
  const bool shares_slices =
      outer * bands < kFewTasks && length >= kTall && plane >= bands * kElementsPerThread;

  if (shares_slices || (inner > 1 && inner < kLanes<T> && length >= kTall)) {
    const int64_t grain = shares_slices ? kFewTasks : grain_for(kCost * plane);
    parallel_for(outer * bands, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % bands * kMaxWidth, width = std::min(kMaxWidth, inner - column);
        apply(inner < kLanes<T> ? TallColumns<T>::folded(length, inner)
                                : TallColumns<T>({length, width, inner}, 0, width),
              take_log, arrays + (i / bands * plane + column));
      }
    });
  } else if (inner >= kLanes<T>) {
    const int64_t grain = grain_for(kCost * plane / bands);
    parallel_for(outer * bands, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % bands * kMaxWidth;
        apply(Columns<T>{length, std::min(kMaxWidth, inner - column), inner}, take_log,
              arrays + (i / bands * plane + column));
      }
    });
  } else if (is_short) {
    constexpr int64_t kGroupElements = 2048;
    const int64_t group =
        std::max<int64_t>(1, std::min(kMaxWidth / inner, kGroupElements / plane) / kLanes<T>) *
        kLanes<T>;
    const int64_t grain = grain_for(kCost * group * plane);
    parallel_for(ceil_div(outer, group), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * group; i < std::min(outer, end * group); i += group) {
        const int64_t planes = std::min(group, outer - i), width = planes * inner;
        through_transposes<T>(arrays + i * plane, planes, plane, [&](Arrays<T> block) {
          apply(Columns<T>{length, width, width}, take_log, block);
        });
      }
    });
  } else {
    parallel_for(outer, grain_for(kCost * plane), [&](int64_t begin, int64_t end) {
      const Row<T> row{length};
      if (inner == 1) return apply(row, take_log, arrays + begin * plane, end - begin, plane);
      for (int64_t i = begin; i < end; ++i) {
        through_transposes<T>(arrays + i * plane, length, inner,
                              [&](Arrays<T> rows) { apply(row, take_log, rows, inner, length); });
      }
    });
  }
}

// The output, the input, and in the backward pass the forward output.
using Operands = std::array<Operand, 3>;

void run_contiguous(const Operands& operands, const SoftmaxParams& params) {
  const Operand &output = operands[0], &input = operands[1], &forward = operands[2];
  int64_t outer = 1, inner = 1;
  for (int d = 0; d < params.dim; ++d) outer *= output.sizes[d];
  for (int d = params.dim + 1; d < output.ndim; ++d) inner *= output.sizes[d];
  const auto run = [&]<class T>(T) {
    run_dense<T>({output.as<T>(), input.as<T>(), forward.as<T>()}, params.log, outer,
                 output.sizes[params.dim], inner);
  };
  output.dtype == DType::Float32 ? run(0.0F) : run(0.0);
}

bool needs_staging(const Operand& operand) {
  return operand.present() && (is_half(operand.dtype) || !is_row_major(operand));
}

// One input is staged where the output will be.
void run_staged(Operands operands, const SoftmaxParams& params) {
  const DType type = compute_type(operands[0].dtype);
  std::optional<DenseCopy> output, second;
  if (needs_staging(operands[0])) operands[0] = output.emplace(operands[0], type).uninitialized();
  bool output_is_free = true;
  for (Operand& input : std::span(operands).subspan(1)) {
    if (!needs_staging(input)) continue;
    if (std::exchange(output_is_free, false)) {
      copy_operand(operands[0], input);
      input = operands[0];
    } else {
      input = second.emplace(input, type).read();
    }
  }
  run_contiguous(operands, params);
  if (output) output->write_back();
}

// Stages slabs that stay in cache, cut along the outermost dimension that allows it.
void run_in_slabs(const Operands& operands, const SoftmaxParams& params) {
  constexpr int64_t kSlabElements = 16384, kLargestSlab = 131072, kAdjacentElements = 64;
  const Operand& output = operands[0];
  int axis = 0;
  while (axis < output.ndim && (axis == params.dim || output.sizes[axis] == 1)) ++axis;
  if (axis == output.ndim || output.numel <= kSlabElements) return run_staged(operands, params);

  const int64_t size = output.sizes[axis], layer = output.numel / size;
  int64_t thickness = ceil_div(kSlabElements, layer);
  for (const Operand& operand : operands) {
    if (!operand.present() || operand.strides[axis] == 0) continue;
    thickness = std::max(thickness, kAdjacentElements / operand.strides[axis]);
  }
  if (thickness * layer > kLargestSlab || 2 * thickness > size) return run_staged(operands, params);
  const int64_t grain = grain_for(thickness * layer);
  parallel_for(ceil_div(size, thickness), grain, [&](int64_t begin, int64_t end) {
    Dims sizes(output.size_list());
    for (int64_t i = begin * thickness; i < std::min(size, end * thickness); i += thickness) {
      sizes[axis] = std::min(thickness, size - i);
      Operands slab = operands;
      for (Operand& part : slab) {
        if (!part.present()) continue;
        part.data = part.as<std::byte>() + i * part.strides[axis] * element_size(part.dtype);
        part.sizes = sizes.data();
        part.numel = sizes[axis] * layer;
      }
      run_staged(slab, params);
    }
  });
}

void run_softmax(const Operands& operands, const SoftmaxParams& params) {
  if (operands[0].numel == 0) return;
  if (std::ranges::any_of(operands, needs_staging)) return run_in_slabs(operands, params);
  run_contiguous(operands, params);
}

}  // namespace

void softmax_forward(const CallOf<kernel::SoftmaxForward>& call) {
  run_softmax({call.out.output, call.in.input, Operand{}}, call.params);
}

void softmax_backward(const CallOf<kernel::SoftmaxBackward>& call) {
  run_softmax({call.out.input_grad, call.in.grad, call.in.output}, call.params);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
