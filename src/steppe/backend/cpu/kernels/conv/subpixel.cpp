#include "steppe/backend/cpu/kernels/conv/subpixel.h"

#include <algorithm>
#include <array>

#include "steppe/backend/cpu/runtime/allocator.h"

// Along an axis, the padded input is cut into cells as long as the stride. Phase r of cell q takes
// tap r + t * stride times the gradient of output q - t, for each t.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Neighbouring phases that meet equally many taps, in neighbouring cells. An axis has at most two
// such runs. Padding the shorter with zero taps would turn an infinite gradient into NaN.
struct PhaseRun {
  int64_t first_phase, phases;
  int64_t first_cell, cells;
  int64_t taps;
};

// A copy between two strided arrays, which is described one dimension at a time.
struct StridedCopy {
  void add(int64_t size, int64_t target_stride, int64_t source_stride) {
    sizes[rank] = size;
    target_strides[rank] = target_stride;
    source_strides[rank++] = source_stride;
    numel *= size;
  }
  void run() const {
    copy_operand({target.data, sizes, target_strides, numel, rank, target.dtype},
                 {source.data, sizes, source_strides, numel, rank, source.dtype});
  }

  Volume target, source;  // for their addresses and dtypes
  int rank = 0;
  int64_t numel = 1;
  int64_t sizes[9] = {}, target_strides[9] = {}, source_strides[9] = {};
};

class SubpixelRun {
 public:
  SubpixelRun(const Convolution& conv, const std::array<PhaseRun, 3>& runs)
      : conv_(conv), runs_(runs), filters_(conv.input.sizes[1]) {
    for (const PhaseRun& run : runs) filters_ *= run.phases;
    // The filters follow the order of the input's memory.
    const bool last = conv.input.is_channels_last();
    int64_t step = last ? conv.input.sizes[1] : 1;
    for (int axis = 2; axis >= 0; step *= runs[axis--].phases) phase_steps_[axis] = step;
    channel_step_ = last ? 1 : step;
  }

  void run(ConvAlgorithm algorithm) const {
    constexpr int64_t kMostSums = int64_t{1} << 20;
    const DType dtype = conv_.input.dtype;
    Convolution part{.input = conv_.output,
                     .weight = {nullptr, conv_.weight.dtype, {filters_, conv_.weight.sizes[0]}},
                     .output = {nullptr, dtype, {1, filters_}},
                     .bias = {},
                     .groups = conv_.groups,
                     .flipped = true};
    for (int axis = 0; axis < 3; ++axis) {
      part.weight.sizes[2 + axis] = runs_[axis].taps;
      part.output.sizes[2 + axis] = runs_[axis].cells;
      part.dilation[axis] = conv_.dilation[axis];
      part.pad[axis] = (runs_[axis].taps - 1) * conv_.dilation[axis] - runs_[axis].first_cell;
    }
    const Scratch<std::byte> weights(conv_.groups * part.weight.numel() *
                                     element_size(part.weight.dtype));
    part.weight = laid_out(part.weight, weights.data(), {1, 2, 3, 4, 0});
    part.weight.group_stride = part.weight.numel();
    gather_weights(part.weight);

    const int64_t images = conv_.input.sizes[0], image = conv_.groups * part.output.numel();
    const int64_t most = std::clamp<int64_t>(kMostSums / image, 1, images);
    const Scratch<std::byte> sums(most * image * element_size(dtype));
    // So few filters will have their vectors along the rows.
    part.output = filters_ < kLanes<float> ? laid_out(part.output, sums.data(), {0, 1, 2, 3, 4})
                                           : laid_out(part.output, sums.data(), {0, 2, 3, 4, 1});
    part.output.group_stride = part.output.numel();
    part.output.strides[0] = image;
    for (int64_t first = 0; first < images; first += most) {
      const int64_t count = std::min(most, images - first);
      part.input = conv_.output;
      part.input.narrow(0, first, count);
      part.output.sizes[0] = count;
      convolve_without_overhang(part, algorithm);
      StridedCopy copy{conv_.input, part.output};
      copy.target.narrow(0, first, count);
      copy.add(count, conv_.input.strides[0], image);
      copy.add(conv_.groups, conv_.input.group_stride, part.output.group_stride);
      copy.add(conv_.input.sizes[1], conv_.input.strides[1],
               channel_step_ * part.output.strides[1]);
      shuffle(copy, 0);
    }
  }

 private:
  static Volume laid_out(const Volume& shape, std::byte* memory, const int (&order)[5]) {
    Volume result = shape.dense(reinterpret_cast<float*>(memory), order);
    result.dtype = shape.dtype;
    return result;
  }

  void gather_weights(const Volume& target) const {
    const Volume& weight = conv_.weight;
    StridedCopy copy{target, weight};
    copy.add(conv_.groups, target.group_stride, weight.group_stride);
    copy.add(weight.sizes[0], target.strides[1], weight.strides[0]);
    copy.add(weight.sizes[1], channel_step_, weight.strides[1]);
    for (int axis = 0; axis < 3; ++axis) {
      const PhaseRun& run = runs_[axis];
      const int64_t stride = weight.strides[2 + axis];
      copy.source.shift(run.first_phase * stride);
      copy.add(run.taps, target.strides[2 + axis], run.taps > 1 ? conv_.stride[axis] * stride : 0);
      copy.add(run.phases, phase_steps_[axis], stride);
    }
    copy.run();
  }

  // The first and the last cell of an axis may lie partly outside the input.
  void shuffle(const StridedCopy& outer, int axis) const {
    if (axis == 3) return outer.run();
    const PhaseRun& run = runs_[axis];
    const int dim = 2 + axis;
    const int64_t stride = conv_.stride[axis], size = conv_.input.sizes[dim];
    const int64_t pixel_step = conv_.input.strides[dim], cell_step = outer.source.strides[dim];
    const int64_t phase_step = phase_steps_[axis] * outer.source.strides[1];
    for (int64_t cell = 0, cells = 0; cell < run.cells; cell += cells) {
      const int64_t origin = (run.first_cell + cell) * stride + run.first_phase - conv_.pad[axis];
      const int64_t begin = std::max<int64_t>(-origin, 0);
      const int64_t end = std::min(run.phases, size - origin);
      cells = end - begin < run.phases ? 1 : (size - origin - run.phases) / stride + 1;
      StridedCopy copy = outer;
      copy.target.shift((origin + begin) * pixel_step);
      copy.source.shift(cell * cell_step + begin * phase_step);
      copy.add(cells, cells > 1 ? stride * pixel_step : 0, cell_step);
      copy.add(end - begin, pixel_step, phase_step);
      shuffle(copy, axis + 1);
    }
  }

  const Convolution& conv_;
  const std::array<PhaseRun, 3>& runs_;
  int64_t filters_;
  int64_t channel_step_, phase_steps_[3];  // among the filters
};

// The run of phases that meet one tap more than the rest, or else the rest. It may have no cells.
PhaseRun phase_run(const Convolution& conv, int axis, bool longer) {
  const int64_t stride = conv.stride[axis], pad = conv.pad[axis];
  const int64_t kernel = conv.weight.sizes[2 + axis];
  const int64_t begin = longer ? 0 : kernel % stride, end = longer ? kernel % stride : stride;
  const int64_t taps = kernel / stride + (longer ? 1 : 0);
  const int64_t last_place = conv.input.sizes[2 + axis] - 1 + pad;
  if (begin == end || taps == 0 || last_place < begin) return {};
  const int64_t first_cell = pad < end ? 0 : (pad - end) / stride + 1;
  return {begin, end - begin, first_cell, (last_place - begin) / stride + 1 - first_cell, taps};
}

}  // namespace

bool suits_subpixel(const Convolution& conv) {
  int64_t phases = 1, runs = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = conv.stride[axis], kernel = conv.weight.sizes[2 + axis];
    if (stride > 1 && conv.dilation[axis] > 1) return false;
    phases *= std::min({stride, kernel, conv.input.sizes[2 + axis]});
    if (kernel > stride && kernel % stride != 0) runs *= 2;
  }
  if (phases < (suits_depthwise(conv) ? 16 : 4) * runs) return false;
  // Many channels fill the vectors anyway. They gain if many pixels repay the copy of the weights,
  // and a phase by itself would write single elements.
  constexpr int64_t kManyPixels = 128;
  return conv.input.sizes[1] <= kLanes<float> ||
         (conv.stride[2] > 2 && conv.output.sizes[0] * conv.output.area() >= kManyPixels);
}

bool reaches_all_phases(const Convolution& conv) {
  for (int axis = 0; axis < 3; ++axis) {
    if (conv.weight.sizes[2 + axis] < conv.stride[axis]) return false;
  }
  return true;
}

void input_gradient_by_subpixel(const Convolution& conv, ConvAlgorithm algorithm) {
  for (int longer = 0; longer < 8; ++longer) {
    std::array<PhaseRun, 3> runs;
    for (int axis = 0; axis < 3; ++axis) runs[axis] = phase_run(conv, axis, longer >> axis & 1);
    if (std::ranges::all_of(runs, [](const PhaseRun& run) { return run.cells > 0; })) {
      SubpixelRun(conv, runs).run(algorithm);
    }
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
