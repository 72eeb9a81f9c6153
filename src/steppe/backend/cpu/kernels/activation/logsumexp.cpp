// Both kernels of logsumexp. They take the slices in batches, whose peaks, sums and gradients each
// have a lane.
#include "steppe/backend/calls/logsumexp.h"

#include <algorithm>
#include <optional>

#include "steppe/backend/cpu/kernels/activation/slices.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/kernels/simd/vec_gradual.h"
#include "steppe/backend/cpu/kernels/simd/vec_math.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// A maximum that keeps NaN.
template <class T>
struct Peak {
  static constexpr T kIdentity = -kInfinity<T>;
  static HWY_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return max_or_nan(a, b); }
  static HWY_INLINE Vec<T> of_lanes(Vec<T> a) {
    return any(isnan(a)) ? Vec<T>(kNaN<T>) : Vec<T>(hn::MaxOfLanes(Tag<T>(), a.raw));
  }
  static HWY_INLINE void add_block(Vec<T>& total, Vec<T>& /*excess*/, Vec<T> block) {
    total = combine(total, block);
  }
};

// Finds each slice's peak and its sum of exponentials, and if `dx` is not null the gradient.
template <class T, class Slices>
[[gnu::flatten, gnu::noinline]] void weigh_terms(const Slices slices, SubnormalWatch<T>& watch,
                                                 const T* x, T* dx, const Vec<T>* grads,
                                                 Vec<T>* peaks, Vec<T>* totals) {
  Vec<T> shifts[Slices::kMaxSlots], shares[Slices::kMaxSlots];
  slices.template reduce<Peak<T>>(peaks, [&](auto at) { return at.load(x); });
  // A term of -inf has no share, even of a sum of -inf.
  for (int64_t i = 0; i < slices.slots(); ++i) {
    shifts[i] = select(peaks[i] == -kInfinity<T>, 0, peaks[i]);
  }
  slices.template reduce<slicing::Total<T>>(totals, [&](auto at) {
    const Vec<T> power = exp(at.load(x) - shifts[at.slot]);
    return dx ? at.store(power, dx) : power;
  });
  if (!dx) return;
  for (int64_t i = 0; i < slices.slots(); ++i) {
    shares[i] = grads[i] / select(totals[i] > 0, totals[i], 1);
  }
  watch.run(slices.size(), [&](auto math) {
    slices.each([&](auto at) { at.store(math.mul(at.load(dx), shares[at.slot]), dx); });
  });
}

// Contiguous terms of shape (outer, length, inner). The gradient of the terms may be null.
template <class T>
class LogsumexpRun {
 public:
  // A number for each slice, or a null pointer.
  struct PerSlice {
    T* at(int64_t plane, int64_t column) const {
      return data + plane * plane_stride + column * column_stride;
    }

    T* data;
    int64_t plane_stride, column_stride;
  };

  void run() const {
    const int64_t bands = ceil_div(inner, kMaxWidth), plane = length * inner;
    constexpr int64_t kFewTasks = 4, kTall = 256, kGroupElements = 2048;
    const bool shares_slices =
        outer * bands < kFewTasks && length >= kTall && plane >= bands * kElementsPerThread;
    const bool is_short =
        length < 8 * kLanes<T> || (inner > 1 && 2 * plane <= kGroupElements && outer >= kLanes<T>);
    if (inner < kLanes<T> && is_short && outer > 2) {
      const int64_t fitting = std::min(kMaxWidth / inner, kGroupElements / plane);
      const int64_t group = std::max<int64_t>(1, fitting / kLanes<T>) * kLanes<T>;
      for_each_task(ceil_div(outer, group), group * plane, [&](Batch& batch, int64_t i) {
        run_transposed(batch, i * group, std::min(group, outer - i * group));
      });
    } else if (inner == 1 && !shares_slices) {
      const int64_t group = std::clamp<int64_t>(4 * kGroupElements / length, 1, kMaxWidth);
      for_each_task(ceil_div(outer, group), group * plane, [&](Batch& batch, int64_t i) {
        run_rows(batch, i * group, std::min(group, outer - i * group));
      });
    } else {
      const bool is_tall = shares_slices || (inner < kLanes<T> && !is_short);
      // Where threads share each slice, the tasks count as too small to share.
      for_each_task(outer * bands, shares_slices ? 1 : plane / bands, [&](Batch& batch, int64_t i) {
        run_columns(batch, i / bands, i % bands * kMaxWidth, is_tall);
      });
    }
  }

  const T* x;
  T* dx;
  PerSlice results, grads;
  int64_t outer, length, inner;

 private:
  static constexpr DType kType = dtype_of<T>;
  static constexpr int64_t kMaxWidth = slicing::Columns<T>::kMaxWidth;

  struct Batch {
    Vec<T> peaks[kMaxWidth / kLanes<T>], totals[kMaxWidth / kLanes<T>];
    Vec<T> grads[kMaxWidth / kLanes<T>];
    SubnormalWatch<T> watch;
  };

  static T* lanes_of(Vec<T>* vectors) { return reinterpret_cast<T*>(vectors); }

  template <class Body>
  static void for_each_task(int64_t tasks, int64_t elements, const Body& body) {
    // An element costs about as much as this many of a memory-bound pass.
    constexpr int64_t kCost = 2;
    parallel_for(tasks, grain_for(kCost * elements), [&](int64_t begin, int64_t end) {
      Batch batch;
      // Lanes that no slice fills must hold no subnormal.
      std::fill(std::begin(batch.grads), std::end(batch.grads), Vec<T>(0));
      for (int64_t i = begin; i < end; ++i) body(batch, i);
    });
  }

  // Gives the results of the batch's first slices.
  static const T* finish(Batch& batch, int64_t count) {
    for (int64_t i = 0; i < ceil_div(count, kLanes<T>); ++i) {
      const Vec<T> peak = batch.peaks[i];
      batch.totals[i] = select(isinf(peak), peak, log(batch.totals[i]) + peak);
    }
    return lanes_of(batch.totals);
  }

  void run_rows(Batch& batch, int64_t first, int64_t count) const {
    batch.peaks[(count - 1) / kLanes<T>] = batch.totals[(count - 1) / kLanes<T>] = 1;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = (first + i) * length;
      const Vec<T> grad = dx ? *grads.at(first + i, 0) : 0;
      Vec<T> peak, total;
      weigh_terms(slicing::Row<T>{length}, batch.watch, x + offset, dx ? dx + offset : nullptr,
                  &grad, &peak, &total);
      std::memcpy(lanes_of(batch.peaks) + i, &peak, sizeof(T));
      std::memcpy(lanes_of(batch.totals) + i, &total, sizeof(T));
    }
    if (!results.data) return;
    convert(results.at(first, 0), kType, results.plane_stride, finish(batch, count), kType, 1,
            count);
  }

  void run_columns(Batch& batch, int64_t plane, int64_t column, bool is_tall) const {
    using Tall = slicing::TallColumns<T>;
    const int64_t width = std::min(kMaxWidth, inner - column);
    const int64_t offset = plane * length * inner + column;
    const slicing::Columns<T> columns{length, width, inner};
    const bool folds = is_tall && inner < kLanes<T>;
    if (dx) {
      T* const lanes = lanes_of(batch.grads);
      convert(lanes, kType, 1, grads.at(plane, column), kType, grads.column_stride, width);
      for (int64_t i = width; folds && i < width * kLanes<T>; ++i) lanes[i] = lanes[i - width];
    }
    const auto weigh = [&](const auto& slices) {
      weigh_terms(slices, batch.watch, x + offset, dx ? dx + offset : nullptr, batch.grads,
                  batch.peaks, batch.totals);
    };
    is_tall ? weigh(folds ? Tall::folded(length, inner) : Tall(columns, 0, width)) : weigh(columns);
    if (!results.data) return;
    convert(results.at(plane, column), kType, results.column_stride, finish(batch, width), kType, 1,
            width);
  }

  // Lays several planes side by side, so that short slices fill the vectors.
  void run_transposed(Batch& batch, int64_t first, int64_t count) const {
    const int64_t plane = length * inner, width = count * inner;
    const Scratch<T, 16384> memory(count * plane);
    T* const turned = memory.data();
    transpose(turned, count, x + first * plane, plane, count, plane, sizeof(T));
    for (int64_t j = 0; dx && j < inner; ++j) {
      convert(lanes_of(batch.grads) + j * count, kType, 1, grads.at(first, j), kType,
              grads.plane_stride, count);
    }
    weigh_terms(slicing::Columns<T>{length, width, width}, batch.watch, turned,
                dx ? turned : nullptr, batch.grads, batch.peaks, batch.totals);
    if (dx) transpose(dx + first * plane, plane, turned, count, plane, count, sizeof(T));
    if (!results.data) return;
    const T* values = finish(batch, width);
    for (int64_t j = 0; j < inner; ++j) {
      convert(results.at(first, j), kType, results.plane_stride, values + j * count, kType, 1,
              count);
    }
  }
};

// Whether the operand is absent, or a contiguous (length, outer) matrix seen as (outer, length, 1).
bool has_turned_rows(const Operand& terms) {
  return !terms.present() || (terms.sizes[2] == 1 && terms.sizes[0] > 1 && terms.strides[0] == 1 &&
                              terms.strides[1] == terms.sizes[0]);
}

template <class T>
void run_logsumexp(const Operand& terms, const Operand& terms_grad, const Operand& result,
                   const Operand& grad) {
  const int64_t outer = terms.sizes[0], length = terms.sizes[1], inner = terms.sizes[2];
  const bool is_turned = has_turned_rows(terms) && has_turned_rows(terms_grad);
  const auto per_slice = [&](const Operand& operand) -> typename LogsumexpRun<T>::PerSlice {
    if (!operand.present()) return {};
    return {operand.as<T>(), operand.strides[0], operand.strides[is_turned ? 0 : 2]};
  };
  LogsumexpRun<T> run{terms.as<T>(),
                      terms_grad.as<T>(),
                      per_slice(result),
                      per_slice(grad),
                      is_turned ? 1 : outer,
                      length,
                      is_turned ? outer : inner};
  std::optional<DenseCopy> input, output;
  if (!is_turned && !is_row_major(terms)) {
    run.x = input.emplace(terms, terms.dtype).read().template as<T>();
  }
  if (!is_turned && !is_row_major(terms_grad)) {
    run.dx = output.emplace(terms_grad, terms.dtype).uninitialized().template as<T>();
  }
  run.run();
  if (output) output->write_back();
}

}  // namespace

void logsumexp_forward(const CallOf<kernel::LogsumexpForward>& call) {
  const auto run =
      call.in.terms.dtype == DType::Float64 ? run_logsumexp<double> : run_logsumexp<float>;
  run(call.in.terms, {}, call.out.result, {});
}

void logsumexp_backward(const CallOf<kernel::LogsumexpBackward>& call) {
  const auto run =
      call.in.terms.dtype == DType::Float64 ? run_logsumexp<double> : run_logsumexp<float>;
  run(call.in.terms, call.out.terms_grad, call.out.result, call.in.grad);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
