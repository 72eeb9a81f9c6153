#include <algorithm>
#include <numeric>

#include "steppe/backend/cpu/kernels/conv/pixel_blocks.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Vectors run along the output's channels, and the staged input is the broadcast operand:
//   output[pixel, o] = sum over tap of staged[pixel + tap] * weight[tap, o]
//   weight[tap, o]   = sum over pixel of staged[tap + pixel] * output[pixel, o]
// where a tap is a channel and a place in the window. Neither the width of an image nor its layout
// reaches the inner loop.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// The weight as matrices with a row for each tap: one panel for each group and run of output
// channels. A panel is packed in chunks of input channels, each in the weight's own order.
template <class T>
class FilterPanels {
 public:
  explicit FilterPanels(const Convolution& conv)
      : conv_(conv),
        area_(conv.weight.area()),
        chunk_channels_(
            even_block(conv.weight.sizes[1], std::max<int64_t>(1, kPanelDepth<T> / area_))),
        chunks_(ceil_div(conv.weight.sizes[1], chunk_channels_)),
        panels_(ceil_div(conv.weight.sizes[0], kPanelColumns<T>)) {}

  int64_t taps() const { return conv_.weight.sizes[1] * area_; }
  int64_t panels() const { return panels_; }
  int64_t columns(int64_t panel) const {
    return std::min(kPanelColumns<T>, conv_.weight.sizes[0] - panel * kPanelColumns<T>);
  }
  int64_t stride(int64_t panel) const { return round_up(columns(panel), kLanes<T>); }
  int64_t group_size() const { return taps() * round_up(conv_.weight.sizes[0], kLanes<T>); }
  int64_t size() const { return conv_.groups * group_size(); }
  int64_t offset(int64_t group, int64_t panel, int64_t chunk = 0) const {
    return group * group_size() + panel * taps() * kPanelColumns<T> +
           first_tap(chunk) * stride(panel);
  }

  int64_t chunks() const { return chunks_; }
  int64_t first_tap(int64_t chunk) const { return chunk * chunk_channels_ * area_; }
  int64_t chunk_taps(int64_t chunk) const { return channels(chunk) * area_; }

  void pack(T* packed, int64_t group, int64_t panel, int64_t chunk) const {
    if (stride(panel) != columns(panel)) std::fill_n(packed, chunk_taps(chunk) * stride(panel), 0);
    const Volume part = weight(group, panel, chunk);
    copy_volume(as_matrix(part, packed, stride(panel)), part);
  }
  void unpack(T* packed, int64_t group, int64_t panel, int64_t chunk) const {
    const Volume part = weight(group, panel, chunk);
    copy_volume(part, as_matrix(part, packed, stride(panel)));
  }

  // Calls body(group, panel, chunk) for each, on threads.
  void for_each_chunk(int64_t passes, FunctionRef<void(int64_t, int64_t, int64_t)> body) const {
    const int64_t grain = grain_for(passes * chunk_taps(0) * stride(0));
    parallel_for(conv_.groups * panels_ * chunks_, grain, [&](int64_t index, int64_t end) {
      for (; index < end; ++index) {
        body(index / chunks_ / panels_, index / chunks_ % panels_, index % chunks_);
      }
    });
  }

  void write_tap_offsets(int64_t* offsets, const PixelBlocks& blocks) const {
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      int64_t origin = chunk * chunk_channels_ * blocks.tap_stride(1);
      int64_t sizes[4], steps[4];
      for (int i = 0; i < 4; ++i) {
        const int dim = tap_dim(i);
        sizes[i] = dim == 1 ? channels(chunk) : conv_.weight.sizes[dim];
        steps[i] = blocks.tap_stride(dim);
        if (dim > 1 && conv_.flipped) {
          origin += (sizes[i] - 1) * steps[i];
          steps[i] = -steps[i];
        }
      }
      write_offsets(offsets + first_tap(chunk), origin, sizes, steps);
    }
  }

 private:
  int64_t channels(int64_t chunk) const {
    return std::min(chunk_channels_, conv_.weight.sizes[1] - chunk * chunk_channels_);
  }
  // The dimensions that number a chunk's taps, slowest first.
  int tap_dim(int i) const { return conv_.weight.is_channels_last() ? (i + 1) % 4 + 1 : i + 1; }

  Volume weight(int64_t group, int64_t panel, int64_t chunk) const {
    Volume part = conv_.weight.in_group(group);
    part.narrow(0, panel * kPanelColumns<T>, columns(panel));
    part.narrow(1, chunk * chunk_channels_, channels(chunk));
    return part;
  }
  Volume as_matrix(Volume part, T* packed, int64_t row_stride) const {
    part.data = reinterpret_cast<std::byte*>(packed);
    part.dtype = dtype_of<T>;
    part.strides[0] = 1;
    for (int i = 3; i >= 0; row_stride *= part.sizes[tap_dim(i--)]) {
      part.strides[tap_dim(i)] = row_stride;
    }
    return part;
  }

  const Convolution& conv_;
  int64_t area_, chunk_channels_, chunks_, panels_;
};

template <class T>
struct PackedPanels {
  explicit PackedPanels(const FilterPanels<T>& filter) : memory(filter.size()) {
    filter.for_each_chunk(4, [&](int64_t group, int64_t panel, int64_t chunk) {
      filter.pack(&memory[filter.offset(group, panel, chunk)], group, panel, chunk);
    });
  }

  Scratch<T> memory;
};

// What both directions share: the blocks, the panels and their tables of offsets.
template <class T>
struct Lowering {
  Lowering(const Convolution& convolution, int64_t threads)
      : conv(convolution),
        filter(conv),
        cycles(static_cast<double>(conv.groups) *
               product_cycles<T>(conv.output.sizes[0] * conv.output.area(), conv.weight.sizes[0],
                                 filter.taps())),
        blocks(conv, block_pixels(),
               cycles < kCyclesPerThread * static_cast<double>(threads)
                   ? 1
                   : threads / std::gcd(threads, conv.groups * filter.panels())),
        pixel_offsets(blocks.most_pixels()),
        tap_offsets(filter.taps()) {
    blocks.write_pixel_offsets(pixel_offsets.data());
    filter.write_tap_offsets(tap_offsets.data(), blocks);
  }

  // Each block goes through all the weights, so weights beyond L2 call for large blocks.
  bool has_large_weights() const { return filter.group_size() * sizeof(T) > 512 * 1024; }
  int64_t block_pixels() const {
    return has_large_weights() || filter.stride(0) == kLanes<T> ? 1024 : 512;
  }
  int64_t grain(int64_t tasks) const {
    return static_cast<int64_t>(kCyclesPerThread * static_cast<double>(tasks) / cycles) + 1;
  }

  const Convolution& conv;
  FilterPanels<T> filter;
  double cycles;
  PixelBlocks blocks;
  Scratch<int64_t> pixel_offsets, tap_offsets;
};

// The stride between the part's pixels if the product can address them in place, or else 0.
template <class T>
int64_t pixel_stride(const Volume& part) {
  if (part.dtype != dtype_of<T> || (part.strides[1] != 1 && part.sizes[1] > 1)) return 0;
  int64_t stride = 0, pixels = 1;
  for (const int dim : {4, 3, 2, 0}) {
    if (part.sizes[dim] == 1) continue;
    if (pixels == 1) stride = part.strides[dim];
    if (part.strides[dim] != stride * pixels) return 0;
    pixels *= part.sizes[dim];
  }
  return stride;
}

template <class T>
class GemmForward : Lowering<T> {
 public:
  explicit GemmForward(const Convolution& convolution) : Lowering<T>(convolution, thread_count()) {
    if (conv.kept != nullptr) {
      packed_ = conv.kept->template get<PackedPanels<T>>(weight_key(conv), filter);
    } else if (blocks.count() > (this->has_large_weights() ? 2 : 1)) {
      // Weights that are read only once or twice are packed as they are needed, within the cache.
      packed_ = std::make_shared<const PackedPanels<T>>(filter);
    }
  }

  void run() const {
    const int64_t panels = filter.panels();
    const int64_t tasks = conv.groups * blocks.count() * panels;
    parallel_for(tasks, this->grain(tasks), [&](int64_t begin, int64_t end) {
      const Scratch<T> staged(blocks.staged_size());
      const Scratch<T> sums(blocks.most_pixels() * filter.stride(0));
      PixelBlocks::Margins cleared{};
      const Scratch<T> chunk(packed_ ? 0 : filter.chunk_taps(0) * filter.stride(0));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t group = task / panels / blocks.count(), panel = task % panels;
        const PixelBlocks::Block block = blocks[task / panels % blocks.count()];
        if (task == begin || panel == 0) {
          blocks.stage(staged.data(), block, conv.input.in_group(group), cleared);
        }
        const bool is_far = packed_ && (task < begin + panels || this->has_large_weights());
        compute(block, group, panel, staged.data(), sums.data(), chunk.data(), is_far);
      }
    });
  }

 private:
  using Lowering<T>::conv, Lowering<T>::filter, Lowering<T>::blocks;

  void compute(const PixelBlocks::Block& block, int64_t group, int64_t panel, const T* staged,
               T* sums, T* fresh_chunk, bool weights_are_far) const {
    const int64_t channel = panel * kPanelColumns<T>;
    const Volume output = blocks.output(block, group, channel, filter.columns(panel));
    const int64_t in_place = pixel_stride<T>(output);
    PanelProduct<T> product{.rows = block.pixels(),
                            .columns = filter.columns(panel),
                            .a = staged,
                            .a_row_offsets = this->pixel_offsets.data(),
                            .b_stride = filter.stride(panel),
                            .c = in_place != 0 ? output.as<T>() : sums,
                            .c_stride = in_place != 0 ? in_place : filter.stride(panel)};
    T bias[kPanelColumns<T>];
    if (conv.bias.data != nullptr) {
      Volume values = conv.bias.in_group(group);
      values.narrow(1, channel, product.columns);
      convert(bias, dtype_of<T>, 1, values.data, values.dtype, values.strides[1], product.columns);
      product.addend = bias;
    }
    std::optional<TileEpilogue<T>> in_tiles;
    if constexpr (std::is_same_v<T, float>) {
      if (conv.epilogue && in_place != 0) {
        in_tiles = conv.epilogue->for_tiles(product.c, product.columns, product.c_stride);
      }
    }
    for (int64_t chunk = 0; chunk < filter.chunks(); ++chunk) {
      if (!packed_) filter.pack(fresh_chunk, group, panel, chunk);
      const T* weights =
          packed_ ? &packed_->memory[filter.offset(group, panel, chunk)] : fresh_chunk;
      // One channel's window can be deeper than a panel.
      const int64_t taps = filter.chunk_taps(chunk), step = even_block(taps, kPanelDepth<T>);
      for (int64_t tap = 0; tap < taps; tap += step) {
        product.depth = std::min(step, taps - tap);
        product.a_depth_offsets = this->tap_offsets.data() + filter.first_tap(chunk) + tap;
        product.b = weights + tap * product.b_stride;
        if (weights_are_far) product.next_b = product.b + product.depth * product.b_stride;
        if (in_tiles && chunk + 1 == filter.chunks() && tap + step >= taps) {
          product.epilogue = &*in_tiles;
        }
        multiply_panel(product);
        product.accumulate();
      }
    }
    if (in_tiles) {
      return conv.epilogue->activate(product.c, product.rows, product.columns, product.c_stride);
    }
    if (in_place == 0) write(output, sums, product.c_stride);
    apply_epilogue(conv, output);
  }

  void write(const Volume& output, T* sums, int64_t stride) const {
    const Volume result = blocks.as_matrix(output, sums, stride);
    if (output.strides[4] != 2 || output.is_channels_last()) return copy_volume(output, result);
    // A phase of a stride is transposed first, so that neither step moves single elements.
    const Scratch<T> memory(output.numel());
    const Volume planes = output.dense(memory.data(), {1, 0, 2, 3, 4});
    copy_volume(planes, result);
    copy_volume(output, planes);
  }

  std::shared_ptr<const PackedPanels<T>> packed_;
};

// The blocks are shared among a capped number of parts, by shape alone, each with its own sums.
template <class T>
class GemmWeightGradient : Lowering<T> {
 public:
  explicit GemmWeightGradient(const Convolution& convolution)
      : Lowering<T>(convolution, 2), parts_(count_parts()), sums_(parts_ * filter.size()) {}

  void run() const {
    const int64_t panels = filter.panels();
    const int64_t tasks = conv.groups * parts_ * panels;
    parallel_for(tasks, this->grain(tasks), [&](int64_t task, int64_t end) {
      const Scratch<T> staged(blocks.staged_size());
      const Scratch<T> gradient(blocks.most_pixels() * filter.stride(0));
      while (task < end) {
        const int64_t first = task % panels, last = std::min(panels, first + end - task);
        sum_part(task / panels / parts_, task / panels % parts_, first, last, staged.data(),
                 gradient.data());
        task += last - first;
      }
    });
    filter.for_each_chunk(parts_ + 3, [&](int64_t group, int64_t panel, int64_t chunk) {
      T* sums = sums_.data() + filter.offset(group, panel, chunk);
      if (parts_ > 1) {
        sum_parts(sums, parts_, filter.size(), filter.chunk_taps(chunk) * filter.stride(panel));
      }
      filter.unpack(sums, group, panel, chunk);
    });
  }

 private:
  using Lowering<T>::conv, Lowering<T>::filter, Lowering<T>::blocks;

  int64_t count_parts() const {
    constexpr int64_t kMostParts = 32, kMostSums = int64_t{1} << 20, kPixelsPerPart = 1024;
    const int64_t pixels = conv.output.sizes[0] * conv.output.area();
    int64_t parts = 1;
    for (; parts < kMostParts && 2 * parts <= blocks.count(); parts *= 2) {
      // A part costs a write and a read of all its sums, so it must be cheap or needed.
      const bool cheap = pixels >= 2 * parts * kPixelsPerPart && parts * filter.size() <= kMostSums;
      if (!cheap && parts * filter.panels() * conv.groups >= 4) break;
    }
    return parts;
  }

  void sum_part(int64_t group, int64_t part, int64_t first_panel, int64_t last_panel, T* staged,
                T* gradient) const {
    const int64_t begin = part * blocks.count() / parts_;
    const int64_t end = (part + 1) * blocks.count() / parts_;
    for (int64_t index = begin; index < end; ++index) {
      const PixelBlocks::Block block = blocks[index];
      blocks.stage(staged, block, group);
      for (int64_t panel = first_panel; panel < last_panel; ++panel) {
        const int64_t columns = filter.columns(panel), stride = filter.stride(panel);
        const Volume source = blocks.output(block, group, panel * kPanelColumns<T>, columns);
        const bool in_place = columns == stride && pixel_stride<T>(source) == stride;
        if (columns != stride) std::fill_n(gradient, block.pixels() * stride, 0);
        if (!in_place) copy_volume(blocks.as_matrix(source, gradient, stride), source);
        // The lanes beyond the last channel are written too, so that all that is summed is set.
        PanelProduct<T> product{
            .rows = filter.taps(),
            .columns = stride,
            .depth = block.pixels(),
            .a = staged,
            .a_row_offsets = this->tap_offsets.data(),
            .a_depth_offsets = this->pixel_offsets.data(),
            .b = in_place ? source.as<T>() : gradient,
            .b_stride = stride,
            .c = sums_.data() + part * filter.size() + filter.offset(group, panel),
            .c_stride = stride};
        if (index > begin) product.accumulate();
        multiply_panel(product);
      }
    }
  }

  int64_t parts_;
  Scratch<T> sums_;
};

}  // namespace

void convolve_by_gemm(const Convolution& conv) {
  conv.output.dtype == DType::Float64 ? GemmForward<double>(conv).run()
                                      : GemmForward<float>(conv).run();
}

void weight_gradient_by_gemm(const Convolution& conv) {
  conv.weight.dtype == DType::Float64 ? GemmWeightGradient<double>(conv).run()
                                      : GemmWeightGradient<float>(conv).run();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
