// The formulas run along a long row, or across many columns at once. Short rows and narrow columns
// are transposed or folded into one of the two, so no shape leaves lanes idle.

#include "steppe/backend/calls/softmax.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/kernels/simd/vec_gradual.h"
#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// One vector's place in the operands, and which vector of statistics belongs to it.
template <class T, bool kWhole>
struct Place {
  int64_t offset, slot, count;

  HWY_INLINE Vec<T> load(const T* base) const {
    return kWhole ? Vec<T>::load(base + offset) : Vec<T>::load_first(base + offset, count);
  }
  HWY_INLINE Vec<T> store(Vec<T> value, T* base) const {
    kWhole ? value.store(base + offset) : value.store_first(base + offset, count);
    return value;
  }
};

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

template <class T>
struct Total {
  static constexpr T kIdentity = 0;
  static HWY_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return a + b; }
  static HWY_INLINE Vec<T> of_lanes(Vec<T> a) { return hn::SumOfLanes(Tag<T>(), a.raw); }
  // Kahan's sum, so that the error does not grow with the length.
  static HWY_INLINE void add_block(Vec<T>& total, Vec<T>& excess, Vec<T> block) {
    const Vec<T> term = block - excess, sum = total + term;
    excess = select(isfinite(sum), (sum - total) - term, 0);
    total = sum;
  }
};

// One slice of adjacent elements. Its statistics fill every lane.
template <class T>
struct Row {
  static constexpr int64_t kMaxSlots = 1;
  int64_t length;

  static int64_t slots() { return 1; }
  int64_t size() const { return length; }

  template <class F>
  HWY_INLINE void each(const F& f) const {
    int64_t i = 0;
    for (; i + kLanes<T> <= length; i += kLanes<T>) f(Place<T, true>{i, 0, kLanes<T>});
    if (i < length) f(Place<T, false>{i, 0, length - i});
  }

  template <class Op, class F>
  HWY_INLINE void reduce(Vec<T>* result, const F& f) const {
    constexpr int64_t kBlock = 32 * kLanes<T>;
    const int64_t whole = length - length % kLanes<T>;
    Vec<T> total = Op::kIdentity, excess = 0;
    for (int64_t i = 0; i < whole;) {
      Vec<T> block = Op::kIdentity;
      for (const int64_t end = std::min(whole, i + kBlock); i < end; i += kLanes<T>) {
        block = Op::combine(block, f(Place<T, true>{i, 0, kLanes<T>}));
      }
      if (whole <= kBlock) {
        total = block;
      } else {
        Op::add_block(total, excess, block);
      }
    }
    if (whole < length) {
      const Mask<T> live{hn::FirstN(Tag<T>(), length - whole)};
      const Vec<T> tail = f(Place<T, false>{whole, 0, length - whole});
      total = Op::combine(total, select(live, tail, Op::kIdentity));
    }
    *result = Op::of_lanes(total);
  }
};

// Adjacent slices, one in each lane.
template <class T>
struct Columns {
  static constexpr int64_t kMaxWidth = 1024 / sizeof(T);
  static constexpr int64_t kMaxSlots = kMaxWidth / kLanes<T>;
  static constexpr int64_t kBlockRows = 8;
  int64_t length, width, stride, origin = 0;

  int64_t slots() const { return ceil_div(width, kLanes<T>); }
  int64_t size() const { return length * width; }

  // f(first place, rows) for each column of vectors in each block of rows.
  template <class F>
  HWY_INLINE void each_strip(const F& f) const {
    const int64_t whole = width / kLanes<T>, rest = width % kLanes<T>;
    for (int64_t row = 0; row < length; row += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, length - row), start = origin + row * stride;
      for (int64_t slot = 0; slot < whole; ++slot) {
        f(Place<T, true>{start + slot * kLanes<T>, slot, kLanes<T>}, rows);
      }
      if (rest > 0) f(Place<T, false>{start + whole * kLanes<T>, whole, rest}, rows);
    }
  }

  template <class F>
  HWY_INLINE void each(const F& f) const {
    each_strip([&](auto at, int64_t rows) {
      for (; rows > 0; --rows, at.offset += stride) f(at);
    });
  }

  template <class Op, class F>
  HWY_INLINE void reduce(Vec<T>* result, const F& f) const {
    Vec<T> excess[kMaxSlots];
    each_strip([&](auto at, int64_t rows) {
      const bool first = at.offset < origin + width;
      Vec<T> block = Op::kIdentity;
      for (; rows > 0; --rows, at.offset += stride) block = Op::combine(block, f(at));
      if (!first) return Op::add_block(result[at.slot], excess[at.slot], block);
      result[at.slot] = block;
      excess[at.slot] = 0;
    });
  }
};

[[gnu::noinline]] void for_each_part(int64_t parts, FunctionRef<void(int64_t)> body) {
  parallel_for(parts, 2, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) body(part);
  });
}

// Columns so long that threads share their rows. Narrow rows are laid side by side, a power of two
// of them, so columns that are `period` apart belong to one slice.
template <class T>
struct TallColumns {
  static constexpr int64_t kMaxSlots = Columns<T>::kMaxSlots;
  static constexpr int64_t kMostParts = 32, kPartElements = 8192;

  TallColumns(Columns<T> whole_rows, int64_t last_row, int64_t slice_count)
      : body(whole_rows),
        tail(last_row),
        period(slice_count),
        parts(std::clamp<int64_t>(body.length * body.width / kPartElements, 1, kMostParts)) {}

  // For a dense plane with fewer columns than a vector has lanes.
  static TallColumns folded(int64_t length, int64_t inner) {
    const int64_t width = kLanes<T> * inner;
    return {{length / kLanes<T>, width, width}, length % kLanes<T> * inner, inner};
  }

  int64_t slots() const { return body.slots(); }
  int64_t size() const { return body.size(); }

  template <class F>
  HWY_INLINE void each(const F& f) const {
    for_each_part(
        all_parts(), [&](int64_t i) __attribute__((flatten)) { part(i).each(f); });
  }

  template <class Op, class F>
  HWY_INLINE void reduce(Vec<T>* result, const F& f) const {
    Vec<T> partial[kMostParts + 1][kMaxSlots + 1];
    for_each_part(
        all_parts(), [&](int64_t i)
                         __attribute__((flatten)) { part(i).template reduce<Op>(partial[i], f); });
    const auto lanes_of = [&](int64_t i) { return reinterpret_cast<T*>(partial[i]); };
    const auto merge = [](T* into, const T* from, int64_t count) {
      for (int64_t i = 0; i < count; i += kLanes<T>) {
        Op::combine(Vec<T>::load(into + i), Vec<T>::load(from + i)).store(into + i);
      }
    };
    T* totals = lanes_of(0);
    if (tail > 0) std::fill(lanes_of(parts) + tail, lanes_of(parts) + body.width, Op::kIdentity);
    for (int64_t i = 1; i < all_parts(); ++i) merge(totals, lanes_of(i), body.width);
    partial[0][slots()] = Op::kIdentity;
    for (int64_t half = body.width / 2; half >= period; half /= 2) {
      merge(totals, totals + half, half);
    }
    for (int64_t i = period; i < body.width; ++i) totals[i] = totals[i - period];
    std::copy_n(partial[0], slots(), result);
  }

  int64_t all_parts() const { return parts + (tail > 0); }
  Columns<T> part(int64_t i) const {
    const int64_t first = i * body.length / parts, stop = (i + 1) * body.length / parts;
    if (i == parts) return {1, tail, body.stride, first * body.stride};
    return {stop - first, body.width, body.stride, first * body.stride};
  }

  Columns<T> body;
  int64_t tail, period, parts;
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
