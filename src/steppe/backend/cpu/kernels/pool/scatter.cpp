#include "steppe/backend/cpu/kernels/pool/paths.h"
#include "steppe/backend/cpu/kernels/pool/sweep.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// The backward pass of a maximum costs one addition for each output, whatever the window's size.
namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

constexpr int64_t kOutputsPerChunk = 1024;
constexpr int64_t kInputsPerChunk = 4096;
constexpr int64_t kLongRun = 48;
constexpr int64_t kNowhere = std::numeric_limits<int64_t>::min();

// A task owns whole planes of the input's gradient, which it sees as dense. It walks their outputs
// in chunks, in memory order, and clears the gradient just ahead of what a chunk can reach.
template <class T>
class Scatter {
 public:
  explicit Scatter(const Problem& problem)
      : problem_(problem), channels_last_(problem.input.has_channels_last()) {
    const Extents& outputs = problem.output.size;
    const int64_t inputs_per_output = ceil_div(volume(problem.input.size), volume(outputs));
    const int64_t most =
        std::clamp<int64_t>(kInputsPerChunk / inputs_per_output, 1, kOutputsPerChunk);
    order_ = channels_last_ ? std::array{kBatch, kDepth, kHeight, kWidth, kChannel}
                            : std::array{kBatch, kChannel, kDepth, kHeight, kWidth};
    chunk_ = {1, 1, 1, 1, 1};
    for (int i = kAxes - 1; i >= 0; --i) {
      const int a = order_[i];
      const bool whole = channels_last_ && a == kChannel;
      chunk_[a] = whole ? outputs[a] : std::clamp<int64_t>(most / volume(chunk_), 1, outputs[a]);
      if (chunk_[a] < outputs[a]) break;
    }
    Extents task = problem.input.size;
    task[kBatch] = chunk_[kBatch];
    task[kChannel] = chunk_[kChannel];
    tasks_ = Tiling(problem.input.size, task);
    stride_ = Grid::dense(nullptr, dtype_of<T>, task, channels_last_).stride;
    step_ = stride_;
    for (int a = kDepth; a <= kWidth; ++a) {
      step_[a] *= problem.has_compact_winners() ? problem.axis(a).stride : 0;
    }
    if (problem.has_compact_winners()) list_tap_offsets();
  }

  void run() const {
    const Scratch<int64_t, 8192> origins(volume(chunk_));
    list_origins(origins.data());
    parallel_for(tasks_.count(), grain_for(volume(tasks_.extent)), [&](int64_t begin, int64_t end) {
      const Scratch<T> grads(volume(chunk_));
      const Scratch<int64_t> winners(volume(chunk_));
      for (int64_t task = begin; task < end; ++task) {
        run_task(tasks_[task], origins.data(), grads.data(), winners.data());
      }
    });
  }

 private:
  void list_tap_offsets() {
    const auto& [depth, height, width] = problem_.axes;
    int64_t* offset = tap_offsets_;
    for (int64_t z = 0; z < depth.span(); z += depth.dilation) {
      for (int64_t y = 0; y < height.span(); y += height.dilation) {
        for (int64_t x = 0; x < width.span(); x += width.dilation) {
          *offset++ = (z - depth.pad_before) * stride_[kDepth] +
                      (y - height.pad_before) * stride_[kHeight] +
                      (x - width.pad_before) * stride_[kWidth];
        }
      }
    }
  }

  // What each output's winner is counted from, relative to the chunk's first. A clipped chunk is a
  // prefix of a whole one.
  void list_origins(int64_t* origins) const {
    origins[0] = 0;
    int64_t count = 1;
    for (int i = kAxes - 1; i >= 0; --i) {
      const int a = order_[i];
      for (int64_t copy = 1; copy < chunk_[a]; ++copy) {
        for (int64_t k = 0; k < count; ++k)
          origins[copy * count + k] = origins[k] + copy * step_[a];
      }
      count *= chunk_[a];
    }
  }

  const void* dense_data(const Grid& grid, DType dtype, void* buffer) const {
    if (grid.dtype == dtype && grid.is_dense(channels_last_)) return grid.data;
    copy_grid(Grid::dense(buffer, dtype, grid.size, channels_last_), grid);
    return buffer;
  }

  void run_task(const Region& task, const int64_t* origins, T* grad_buffer,
                void* winner_buffer) const {
    const Grid result = problem_.input.part(task);
    const int64_t inputs = volume(task.size);
    const bool in_place = result.dtype == dtype_of<T> && result.is_dense(channels_last_);
    const Scratch<T> staged(in_place ? 0 : inputs);
    T* const target = in_place ? static_cast<T*>(result.data) : staged.data();

    Region outputs = task;
    for (int a = kDepth; a <= kWidth; ++a) outputs.size[a] = problem_.axis(a).outputs;
    const Grid grads = problem_.output.part(outputs);
    const Grid winners = problem_.winners.part(outputs);
    const Tiling chunks(outputs.size, chunk_);
    int64_t cleared = 0;
    for (int64_t index = 0; index < chunks.count(); ++index) {
      const Region chunk = chunks[index];
      int64_t base = 0;
      int64_t reach = 1;
      for (int a = 0; a < kAxes; ++a) {
        const Range range =
            a < kDepth ? chunk.along(a) : problem_.axis(a).inputs_of(chunk.along(a));
        base += chunk.first[a] * step_[a];
        reach += (range.end() - 1) * stride_[a];
      }
      if (index + 1 == chunks.count()) reach = inputs;
      if (reach > cleared) fill(target + cleared, reach - cleared, T{0});
      cleared = std::max(cleared, reach);
      const void* grad = dense_data(grads.part(chunk), dtype_of<T>, grad_buffer);
      const void* names = dense_data(winners.part(chunk), winners.dtype, winner_buffer);
      add(target + base, origins, static_cast<const T*>(grad), names, volume(chunk.size));
    }
    if (!in_place) copy_grid(result, Grid::dense(target, dtype_of<T>, task.size, channels_last_));
  }

  // Wide windows share a winner with many neighbours. Their gradients are summed in a register,
  // since each addition to memory would wait for the one before.
  template <class Place>
  static void add_runs(T* target, const T* grad, int64_t count, const Place& place_of) {
    for (int64_t i = 0; i < count;) {
      const int64_t place = place_of(i);
      T sum = grad[i];
      while (++i < count && place_of(i) == place) sum += grad[i];
      if (place != kNowhere) target[place] += sum;
    }
  }

  HWY_NOINLINE void add(T* target, const int64_t* origins, const T* grad, const void* winners,
                        int64_t count) const {
    const Axis& width = problem_.axis(kWidth);
    const bool has_runs = !channels_last_ && width.kernel >= kLongRun * width.stride;
    if (problem_.has_compact_winners()) {
      const auto* taps = static_cast<const std::uint8_t*>(winners);
      if (has_runs) {
        return add_runs(target, grad, count,
                        [&](int64_t i) { return origins[i] + tap_offsets_[taps[i]]; });
      }
      constexpr int kBatchOfAddresses = 8;  // found first, so that no load waits behind a store
      int64_t i = 0;
      for (; i + kBatchOfAddresses <= count; i += kBatchOfAddresses) {
        int64_t at[kBatchOfAddresses];
#pragma GCC unroll 8
        for (int k = 0; k < kBatchOfAddresses; ++k)
          at[k] = origins[i + k] + tap_offsets_[taps[i + k]];
#pragma GCC unroll 8
        for (int k = 0; k < kBatchOfAddresses; ++k) target[at[k]] += grad[i + k];
      }
      for (; i < count; ++i) target[origins[i] + tap_offsets_[taps[i]]] += grad[i];
      return;
    }
    // Users are given these positions, so one may have been overwritten behind autograd's back.
    const auto* positions = static_cast<const std::uint64_t*>(winners);
    const std::uint64_t plane = problem_.winner_stride(kDepth) * problem_.axis(kDepth).inputs;
    const int64_t pixel = stride_[kWidth];
    if (has_runs) {
      return add_runs(target, grad, count, [&](int64_t i) {
        return positions[i] < plane ? origins[i] + static_cast<int64_t>(positions[i]) : kNowhere;
      });
    }
    for (int64_t i = 0; i < count; ++i) {
      if (positions[i] < plane) target[origins[i] + positions[i] * pixel] += grad[i];
    }
  }

  const Problem& problem_;
  bool channels_last_;
  std::array<int, kAxes> order_;
  Extents chunk_;
  Tiling tasks_;
  Extents stride_;  // of a task's dense part of the input's gradient
  Extents step_;    // what a step along the outputs adds to an origin
  int64_t tap_offsets_[256];
};

}  // namespace

void scatter_to_winners(const Problem& problem) {
  if (problem.input.dtype == DType::Float64) return Scatter<double>(problem).run();
  Scatter<float>(problem).run();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling
