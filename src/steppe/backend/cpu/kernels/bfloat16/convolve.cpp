#include "steppe/backend/cpu/kernels/bfloat16/convolve.h"

#include <mutex>

#include "steppe/backend/cpu/kernels/bfloat16/blocked.h"
#include "steppe/backend/cpu/kernels/conv/pixel_blocks.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// The product has a row for each pixel and a column for each output channel. A few images at a time
// are staged as bfloat16, channels last and with their padding. A window is then a few runs of that
// memory, and packing the left operand copies them.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int kChannelsLast[] = {0, 2, 3, 4, 1};

// Staged index i holds input i * step - pad. A window of one tap skips what it never reads.
struct PaddedAxis {
  PaddedAxis(const Convolution& conv, int axis)
      : step(conv.weight.sizes[2 + axis] == 1 ? conv.stride[axis] : 1),
        stride(conv.stride[axis] / step),
        size((conv.output.sizes[2 + axis] - 1) * stride +
             (conv.weight.sizes[2 + axis] - 1) * conv.dilation[axis] + 1),
        pad(conv.pad[axis]) {}

  // Narrows `input` to what lies in `staged`, which starts at index `first`, and that to match.
  void clip(Volume& staged, Volume& input, int dim, int64_t first) const {
    const int64_t origin = first * step - pad;
    const int64_t begin = origin < 0 ? ceil_div(-origin, step) : 0;
    const int64_t end = std::min(staged.sizes[dim], ceil_div(input.sizes[dim] - origin, step));
    if (begin >= end) return staged.narrow(dim, 0, 0);
    staged.narrow(dim, begin, end - begin);
    input.narrow(dim, origin + begin * step, end - begin, step);
  }

  int64_t step, stride, size, pad;
};

class PairConvolution {
 public:
  PairConvolution(const Convolution& conv, const PairKernel& kernel, int parts)
      : conv_(conv),
        kernel_(kernel),
        axes_{{conv, 0}, {conv, 1}, {conv, 2}},
        channels_(conv.weight.sizes[1]),
        layout_{channels_ * conv.weight.area(), kernel.pairs_for(channels_ * conv.weight.area()),
                parts},
        line_{axes_[2].size * channels_, ceil_div(axes_[2].size * channels_, 2), parts},
        image_size_(axes_[0].size * axes_[1].size * line_size()),
        images_(even_block_of(conv.input.sizes[0])),
        staged_(images_ * image_size_ + kLanes<Pair>),
        run_offsets_(conv.weight.area()) {
    const int64_t steps[] = {2 * axes_[1].size * line_size(), 2 * line_size(), channels_};
    int64_t sizes[4] = {1}, run_steps[4] = {}, origin = 0;
    for (int axis = 0; axis < 3; ++axis) {
      pixel_steps_[axis] = steps[axis] * axes_[axis].stride;
      sizes[1 + axis] = conv.weight.sizes[2 + axis];
      run_steps[1 + axis] = steps[axis] * conv.dilation[axis] * (conv.flipped ? -1 : 1);
      if (conv.flipped) origin -= (sizes[1 + axis] - 1) * run_steps[1 + axis];
    }
    if (run_steps[3] == channels_) sizes[3] = 1;
    runs_ = sizes[1] * sizes[2] * sizes[3];
    write_offsets(run_offsets_.data(), origin, sizes, run_steps);
    // An output of one phase of a stride has gaps between its rows.
    const Volume& output = conv.output;
    for (int dim = 4; dim >= 2; even_pixels_ *= output.sizes[dim--]) {
      if (output.sizes[dim] > 1 && output.strides[dim] != even_pixels_ * output.strides[4]) break;
    }
  }

  bool run() {
    for (int64_t group = 0; group < conv_.groups; ++group) {
      for (int64_t first = 0; first < conv_.input.sizes[0]; first += images_) {
        Volume input = conv_.input.in_group(group), output = conv_.output.in_group(group);
        for (Volume* images : {&input, &output}) {
          images->narrow(0, first, std::min(images_, images->sizes[0] - first));
        }
        if (!run_images(input, output, group)) return false;
      }
    }
    return true;
  }

 private:
  int64_t line_size() const { return line_.parts * line_.pairs; }
  int64_t even_block_of(int64_t images) const {
    constexpr int64_t kMostPairs = int64_t{1} << 20;
    return ceil_div(images, ceil_div(images, std::max<int64_t>(kMostPairs / image_size_, 1)));
  }

  bool run_images(const Volume& input, const Volume& output, int64_t group) {
    const Magnitudes range = stage(input);
    const auto pack_a = [&](Pair* target, int64_t stride, int64_t row, int64_t rows) {
      gather(target, stride, row, rows);
      return range;
    };
    const auto pack_b = [&](Pair* target, int64_t column, int64_t columns) {
      return pack_filters(target, conv_.weight.in_group(group), column, columns);
    };
    const auto store = [&](const SumBlock& block) { store_pixels(block, output); };
    const Volume bias = conv_.bias.in_group(group);
    const int64_t pixels = output.sizes[0] * output.area();
    return multiply_blocked({kernel_, layout_, pixels, output.sizes[1], pack_a, pack_b, store,
                             Matrix(bias.data, bias.dtype, 0, bias.strides[1]), 1, 1, conv_.kept,
                             conv_.kept ? weight_key(conv_, group) : KeptForms::Key()})
        .are_safe(input.dtype, layout_.depth);
  }

  // Bands of lines along W pass through L1, where they get their order and their padding.
  Magnitudes stage(const Volume& input) {
    const int64_t line_bytes = line_.depth * element_size(input.dtype), height = axes_[1].size;
    const int64_t band = std::clamp<int64_t>(32768 / line_bytes, 1, height);
    const int64_t bands = ceil_div(height, band), planes = input.sizes[0] * axes_[0].size;
    Magnitudes range;
    std::mutex mutex;
    parallel_for(planes * bands, grain_for(band * line_.depth), [&](int64_t task, int64_t end) {
      const Scratch<std::byte> memory(band * line_bytes);
      Magnitudes own;
      for (; task < end; ++task) {
        const int64_t plane = task / bands, y = task % bands * band;
        const int64_t lines = std::min(band, height - y);
        Volume to{memory.data(),
                  input.dtype,
                  {1, channels_, 1, lines, axes_[2].size},
                  {0, 1, 0, line_.depth, channels_}};
        Volume from = input;
        from.narrow(0, plane / axes_[0].size, 1);
        axes_[0].clip(to, from, 2, plane % axes_[0].size);
        axes_[1].clip(to, from, 3, y);
        axes_[2].clip(to, from, 4, 0);
        if (to.numel() < lines * line_.depth) std::memset(memory.data(), 0, lines * line_bytes);
        copy_volume(to, from);
        own.merge(pack_rows(&staged_[(plane * height + y) * line_size()], line_size(),
                            Matrix(memory.data(), input.dtype, line_.depth, 1), lines, line_));
      }
      const std::scoped_lock lock(mutex);
      range.merge(own);
    });
    return range;
  }

  // Runs are copied in whole vectors. What one writes beyond its end, the next overwrites.
  void gather(Pair* target, int64_t stride, int64_t pixel, int64_t count) const {
    const Tag<std::uint16_t> d;
    const int64_t* const sizes = conv_.output.sizes;
    const int64_t *const offsets = run_offsets_.data(), runs = runs_, length = layout_.depth / runs;
    for (const int64_t end = pixel + count; pixel < end;) {
      const int64_t x = pixel % sizes[4], y = pixel / sizes[4] % sizes[3];
      const int64_t plane = pixel / sizes[4] / sizes[3];
      const auto* window =
          reinterpret_cast<const std::uint16_t*>(&staged_[plane / sizes[2] * image_size_]) +
          plane % sizes[2] * pixel_steps_[0] + y * pixel_steps_[1] + x * pixel_steps_[2];
      for (const int64_t last = std::min(end, pixel + sizes[4] - x); pixel < last;
           ++pixel, window += pixel_steps_[2], target += stride) {
        for (int part = 0; part < layout_.parts; ++part) {
          auto* to = reinterpret_cast<std::uint16_t*>(target + part * layout_.pairs);
          const std::uint16_t* const source = window + 2 * part * line_.pairs;
          for (int64_t run = 0; run < runs; ++run, to += length) {
            const std::uint16_t* const from = source + offsets[run];
            for (int64_t i = 0; i < length; i += kLanes<std::uint16_t>) {
              hn::StoreU(hn::LoadU(d, from + i), d, to + i);
            }
          }
          hn::StoreU(hn::Zero(d), d, to);
        }
      }
    }
  }

  Magnitudes pack_filters(Pair* target, const Volume& weight, int64_t column,
                          int64_t columns) const {
    const Scratch<std::byte> memory(kPairColumns * layout_.depth * element_size(weight.dtype));
    Magnitudes range;
    for (int64_t j = 0; j < columns; j += kPairColumns) {
      Volume filters = weight;
      filters.narrow(0, column + j, std::min(kPairColumns, columns - j));
      Volume ordered = filters.dense(reinterpret_cast<float*>(memory.data()), kChannelsLast);
      ordered.dtype = weight.dtype;
      copy_volume(ordered, filters);
      range.merge(pack_columns(target + j * layout_.parts * layout_.pairs,
                               Matrix(ordered.data, ordered.dtype, 1, layout_.depth),
                               filters.sizes[0], layout_));
    }
    return range;
  }

  void store_pixels(const SumBlock& block, const Volume& output) const {
    const Matrix pixels(output.data, output.dtype, output.strides[4], output.strides[1]);
    for (int64_t done = 0, count = 0; done < block.rows; done += count) {
      int64_t pixel = block.row + done, offset = 0;
      count = std::min(block.rows - done, even_pixels_ - pixel % even_pixels_);
      for (const int dim : {4, 3, 2, 0}) {
        offset += pixel % output.sizes[dim] * output.strides[dim];
        pixel /= output.sizes[dim];
      }
      const Matrix target = pixels.shifted(offset).from(0, block.column);
      store_sums(target, block.sums + done * kPairColumns, count, block.columns, conv_.epilogue);
    }
  }

  const Convolution& conv_;
  const PairKernel& kernel_;
  PaddedAxis axes_[3];
  int64_t channels_;
  PairLayout layout_, line_;     // of a window, and of a staged line along W
  int64_t image_size_, images_;  // the pairs in a staged image, and how many are staged together
  Scratch<Pair> staged_;
  Scratch<int64_t> run_offsets_;  // in bfloat16 elements, as are the steps
  int64_t pixel_steps_[3];
  int64_t runs_;
  int64_t even_pixels_ = 1;  // so many of the output's pixels in a row are evenly spaced
};

// How many parts each value is split into, or 0 if another algorithm is the faster.
int parts_for(const Convolution& conv, const PairKernel& kernel) {
  const Volume &weight = conv.weight, &output = conv.output;
  const bool is_float32 = weight.dtype == DType::Float32 && kernel.most_parts >= 3;
  if (conv.input.dtype != weight.dtype || !(is_float32 || weight.dtype == DType::BFloat16))
    return 0;
  const int64_t depth = weight.sizes[1] * weight.area(), pixels = output.sizes[0] * output.area();
  if (weight.sizes[0] < 12 || depth < 48 || depth > kMostPairDepth) return 0;
  // Staging must cost less than the windows, and its memory is bounded.
  double staged = 1;
  for (int axis = 0; axis < 3; ++axis) staged *= static_cast<double>(PaddedAxis(conv, axis).size);
  if (staged > 2 * static_cast<double>(output.area() * weight.area()) ||
      staged * static_cast<double>(weight.sizes[1]) > 1 << 25) {
    return 0;
  }
  if (is_float32) {
    return std::min({weight.sizes[0], depth, pixels}) >= 128 && !suits_winograd(conv) ? 3 : 0;
  }
  // Winograd's algorithm saves more than half, unless there are too few pixels to repay its
  // weights.
  if (kernel.speedup <= 2 && pixels > 128 && suits_winograd(conv)) return 0;
  // Copying a window must be repaid by its filters, and reordering a filter by its pixels.
  const int64_t weights = weight.sizes[0] * depth;
  const bool repays =
      (weight.sizes[0] >= 32 || depth >= 256) && (pixels >= 96 || weights >= 1 << 18);
  // Groups run in turn, so each must keep the threads busy.
  return repays && pixels >= 8 && pixels * weights >= (conv.groups > 1 ? 2 : 1) << 21 ? 1 : 0;
}

}  // namespace

bool convolve_by_pairs(const Convolution& conv) {
  const PairKernel* kernel = pair_kernel();
  const int parts = kernel != nullptr ? parts_for(conv, *kernel) : 0;
  return parts > 0 && PairConvolution(conv, *kernel, parts).run();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
