#include "steppe/backend/cpu/block_library.h"
#include "steppe/backend/cpu/kernels/conv/winograd_exact.h"
#include "steppe/backend/cpu/kernels/conv/winograd_prefetch.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Winograd's algorithm for a convolution's output. At each point there is one matrix product:
//   sums[tile, o] = sum over k of patches[tile, k] * filters[k, o]
// The smaller factor is transformed ahead and shared, and the other passes through the cache in
// pieces, each multiplied as soon as it is transformed.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// The most tiles whose patches are transformed ahead.
constexpr int64_t kRoundTiles = 128;

// Whether it is the filters that are transformed ahead.
bool shares_filters(const Convolution& conv, int tile) {
  const int64_t bytes = (tile + 2) * (tile + 2) * product_depth(conv) * conv.weight.sizes[0] *
                        element_size(compute_type(conv.output.dtype));
  return bytes <= (1 << 20) || (bytes <= (10 << 20) && count_tiles(conv, tile) > kRoundTiles);
}

// Unless its filters have a zero, a channel lacks terms only where the output is blank.
template <class T>
void find_noise(T* noise, const SpoiledChannels<T>& channels, int64_t column, int64_t columns) {
  for (int64_t o = column; o < column + columns; o += kLanes<T>) {
    const auto summary = channels.summary(o);
    select(summary.has_zero, summary.peak * kWinogradNoise<T>, 0).store(noise + o);
  }
}

// All the filters. At each point they are panels of the whole depth, one after the other.
template <class T>
struct TransformedFilters {
  TransformedFilters(const Convolution& conv, int tile)
      : width(round_up(conv.weight.sizes[0], kLanes<T>)),
        stride(point_stride<T>(product_depth(conv) * width)),
        memory((tile + 2) * (tile + 2) * stride),
        noise(width),
        spoiled(conv.weight.sizes[0]) {
    constexpr int64_t kChunk = 16;
    const int64_t depth = product_depth(conv), columns = conv.weight.sizes[0];
    const int64_t chunks = ceil_div(depth, kChunk), panels = ceil_div(columns, kPanelColumns<T>);
    const SpoiledChannels<T> channels(columns, chunks);
    const int64_t chunk_size = kChunk * std::min(width, kPanelColumns<T>);
    const int64_t grain = grain_for((tile + 2) * (tile + 2) * chunk_size);
    parallel_for(panels * chunks, grain, [&](int64_t task, int64_t end) {
      const Scratch<T> packed(9 * chunk_size);
      for (; task < end; ++task) {
        const int64_t column = task / chunks * kPanelColumns<T>, k = task % chunks * kChunk;
        const FilterChunk<T> chunk(conv, packed.data(), k, std::min(kChunk, depth - k), column,
                                   std::min(kPanelColumns<T>, columns - column));
        chunk.read();
        channels.inspect(task % chunks, column, chunk.packed());
        transform_filters(tile, chunk.packed(),
                          points() + (column * depth + k * chunk.packed().width));
      }
    });
    find_noise(noise.data(), channels, 0, columns);
    std::fill_n(spoiled.data(), columns, false);
    channels.for_each_run(
        depth, [&](int64_t first, int64_t count) { std::fill_n(&spoiled[first], count, true); });
    // What a watched run has flushed must not be kept, since the next run would not notice.
    if (conv.kept && flushes_subnormals() && !elementwise_flushes() && met_subnormals()) {
      throw MetSubnormals();
    }
  }

  PointRows<T> points() const { return {memory.data(), stride}; }

  int64_t width, stride;
  Scratch<T> memory, noise;
  Scratch<bool> spoiled;
};

template <class T>
class WinogradForward {
 public:
  // The channels that are flagged as `exact` get direct sums.
  WinogradForward(const Convolution& conv, int tile, const bool* exact)
      : conv_(conv),
        exact_(exact),
        tile_(tile),
        points_((tile + 2) * (tile + 2)),
        depth_(product_depth(conv)),
        columns_(conv.weight.sizes[0]),
        padded_depth_(round_up(depth_, kLanes<T>)),
        width_(round_up(columns_, kLanes<T>)),
        bias_(width_),
        noise_(width_),
        spoiled_pixels_(conv) {
    std::memset(bias_.data(), 0, width_ * sizeof(T));
    if (const Volume& bias = conv.bias; bias.data != nullptr) {
      convert(bias_.data(), dtype_of<T>, 1, bias.data, bias.dtype, bias.strides[1], columns_);
    }
  }

  void run() const {
    const bool by_blocks = shares_filters(conv_, tile_);
    std::shared_ptr<const TransformedFilters<T>> filters;
    if (conv_.kept != nullptr) {
      filters = conv_.kept->get<TransformedFilters<T>>(weight_key(conv_, tile_), conv_, tile_);
    } else if (by_blocks) {
      filters = std::make_shared<const TransformedFilters<T>>(conv_, tile_);
    }
    const SpoiledChannels<T> spoiled_channels(columns_, 1);
    if (filters) {
      std::copy_n(filters->noise.data(), width_, noise_.data());
      for (int64_t o = 0; o < columns_; ++o) {
        if (filters->spoiled[o]) spoiled_channels.spoil(o);
      }
    }
    by_blocks ? run_by_blocks(filters->points()) : run_by_panels(filters.get(), spoiled_channels);
    redo(spoiled_channels);
  }

 private:
  // Threads take blocks of tiles through all the filters.
  void run_by_blocks(PointRows<T> filters) const {
    const int64_t row = std::max(padded_depth_, width_);
    const TileBlocks blocks(conv_, tile_, 32, thread_count());
    const int64_t stride = point_stride<T>(blocks.most_tiles() * row);
    parallel_for(blocks.count(), 1, [&](int64_t index, int64_t end) {
      const Scratch<T> staged(blocks.most_pixels() * row), slots((points_ + 1) * stride);
      const Scratch<TileSummary<T>> summaries(blocks.most_tiles());
      // A point's sums replace the patches of the point before, which are still in the cache.
      const PointRows<T> sums{slots.data(), stride}, patches = sums + stride;
      for (; index < end; ++index) {
        const TileBlock block = blocks[index];
        read(blocks, block, staged.data(), summaries.data(), patches, padded_depth_);
        Prefetcher output{blocks.output_of(block), points_}, input;
        if (index + 1 < end) input = {blocks.newest_input_of(blocks[index + 1]), points_};
        for (int point = 0; point < points_; ++point) {
          input.step();
          output.step();
          for (int64_t column = 0; column < width_; column += kPanelColumns<T>) {
            const T* panel = filters[point] + column * depth_;
            const int64_t width = std::min(kPanelColumns<T>, width_ - column);
            multiply_point(block.tiles(), patches[point], panel, width, sums[point] + column,
                           width_, panel + depth_ * width);
          }
        }
        write(blocks, block, staged.data(), summaries.data(), sums, 0, columns_);
      }
    });
  }

  void multiply_point(int64_t tiles, const T* patches, const T* panel, int64_t width, T* sums,
                      int64_t sums_stride, const T* next_panel) const {
    // The transform of the sums magnifies their rounding error, so they are kept short.
    const int64_t step = even_block(depth_, 128);
    PanelProduct<T> product{.rows = tiles,
                            .columns = width,
                            .a_row_stride = padded_depth_,
                            .a_depth_stride = 1,
                            .b_stride = width,
                            .c = sums,
                            .c_stride = sums_stride};
    for (int64_t k = 0; k < depth_; k += step) {
      product.depth = std::min(step, depth_ - k);
      product.a = patches + k;
      product.b = panel + k * width;
      product.next_b = k + step < depth_ ? product.b + step * width : next_panel;
      multiply_panel(product);
      product.accumulate();
    }
  }

  // Threads take panels of filters through a round of tiles, and transform them unless they are
  // given.
  void run_by_panels(const TransformedFilters<T>* filters,
                     const SpoiledChannels<T>& spoiled_channels) const {
    const TileBlocks blocks(conv_, tile_, 16, thread_count());
    const int64_t round_blocks = even_block(blocks.count(), kRoundTiles / blocks.most_tiles());
    const int64_t most_tiles = round_blocks * blocks.most_tiles();
    // Each chunk rereads the sums, which only many tiles make larger than its filters.
    const int64_t chunk = filters ? padded_depth_ : count_tiles(conv_, tile_) >= 64 ? 64 : 32;
    const int64_t share = round_up(ceil_div(width_, thread_count()), kLanes<T>);
    const int64_t panel = filters ? kPanelColumns<T> : std::min(kPanelColumns<T>, share);
    const int64_t stride = point_stride<T>(most_tiles * chunk);
    const Scratch<T> memory(ceil_div(depth_, chunk) * points_ * stride);
    const PointRows<T> patches{memory.data(), stride};
    const Scratch<TileSummary<T>> summaries(most_tiles);
    const Scratch<int64_t> starts(round_blocks + 1);
    for (int64_t first = 0; first < blocks.count(); first += round_blocks) {
      const int64_t count = std::min(round_blocks, blocks.count() - first);
      starts[0] = 0;
      for (int64_t i = 0; i < count; ++i) starts[i + 1] = starts[i] + blocks[first + i].tiles();
      parallel_for(count, 1, [&](int64_t i, int64_t end) {
        const Scratch<T> staged(blocks.most_pixels() * padded_depth_);
        for (; i < end; ++i) {
          read(blocks, blocks[first + i], staged.data(), &summaries[starts[i]],
               patches + starts[i] * chunk, chunk);
        }
      });
      parallel_for(ceil_div(columns_, panel), 1, [&](int64_t index, int64_t end) {
        const Scratch<T> staged(blocks.most_pixels() * panel);
        const Scratch<T> slots(points_ * point_stride<T>(most_tiles * panel));
        const PointRows<T> sums{slots.data(), point_stride<T>(most_tiles * panel)};
        for (; index < end; ++index) {
          const int64_t column = index * panel, columns = std::min(panel, columns_ - column);
          if (filters != nullptr) {
            const int64_t width = round_up(columns, kLanes<T>);
            const PointRows<T> panels = filters->points() + column * depth_;
            for (int point = 0; point < points_; ++point) {
              const T* next = point + 1 < points_ ? panels[point + 1] : panels[0] + width * depth_;
              multiply_point(starts[count], patches[point], panels[point], width, sums[point],
                             width, next);
            }
          } else {
            multiply_round(starts[count], patches, chunk, column, columns, sums,
                           first == 0 ? &spoiled_channels : nullptr);
            if (first == 0) find_noise(noise_.data(), spoiled_channels, column, columns);
          }
          for (int64_t i = 0; i < count; ++i) {
            write(blocks, blocks[first + i], staged.data(), &summaries[starts[i]],
                  sums + starts[i] * round_up(columns, kLanes<T>), column, columns);
          }
        }
      });
    }
  }

  void multiply_round(int64_t tiles, PointRows<T> patches, int64_t step, int64_t column,
                      int64_t columns, PointRows<T> sums,
                      const SpoiledChannels<T>* spoiled_channels) const {
    const int64_t width = round_up(columns, kLanes<T>);
    const Scratch<T> packed(9 * step * width), memory(points_ * point_stride<T>(step * width));
    const PointRows<T> filters{memory.data(), point_stride<T>(step * width)};
    for (int64_t k = 0; k < depth_; k += step, patches.data = patches[points_]) {
      const int64_t depth = std::min(step, depth_ - k);
      const FilterChunk<T> chunk(conv_, packed.data(), k, depth, column, columns);
      chunk.read();
      if (spoiled_channels != nullptr) spoiled_channels->inspect(0, column, chunk.packed());
      transform_filters(tile_, chunk.packed(), filters);
      Prefetcher next;
      if (k + step < depth_) next = {filters_of(conv_, k + step, step, column, columns), points_};
      for (int point = 0; point < points_; ++point) {
        next.step();
        PanelProduct<T> product{.rows = tiles,
                                .columns = width,
                                .depth = depth,
                                .a = patches[point],
                                .a_row_stride = step,
                                .a_depth_stride = 1,
                                .b = filters[point],
                                .b_stride = width,
                                .c = sums[point],
                                .c_stride = width};
        if (k > 0) product.accumulate();
        multiply_panel(product);
      }
    }
  }

  // Each `chunk` of the depth gets a matrix for each point, after those of the chunk before.
  void read(const TileBlocks& blocks, const TileBlock& block, T* staged, TileSummary<T>* summaries,
            PointRows<T> patches, int64_t chunk) const {
    blocks.read_input(block, staged, padded_depth_);
    spoiled_pixels_.inspect(block, staged, padded_depth_, summaries);
    for (int64_t k = 0; k < depth_; k += chunk, patches.data = patches[points_]) {
      block.for_each_tile([&](const TileBlock::Tile& tile) {
        int index[kMostPoints];
        block.index_input(tile, index);
        transform_input<T>(tile_, {staged + k, padded_depth_, index},
                           std::min(chunk, padded_depth_ - k), patches + tile.number * chunk);
      });
    }
  }

  void write(const TileBlocks& blocks, const TileBlock& block, T* staged,
             const TileSummary<T>* summaries, PointRows<T> sums, int64_t column,
             int64_t columns) const {
    const int64_t width = round_up(columns, kLanes<T>);
    bool has_zeros = false;
    for (int64_t o = column; o < column + columns; o += kLanes<T>) {
      has_zeros |= any(Vec<T>::load(&noise_[o]) > T(0));
    }
    block.for_each_tile([&](const TileBlock::Tile& tile) {
      int index[kMostPoints];
      block.index_output(tile, index);
      const TilePixels<T> pixels{staged, width, index};
      restore_output(tile_, sums + tile.number * width, width, &bias_[column], pixels);
      const auto [peak, blank] = summaries[tile.number];
      for (int i = 0; blank >> i != 0; ++i) {
        if (blank >> i & 1) std::memcpy(pixels[i], &bias_[column], width * sizeof(T));
      }
      if (has_zeros) {
        spoiled_pixels_.inspect_results(block, tile, pixels, column, peak, noise_.data(),
                                        bias_.data());
      }
    });
    blocks.write_output(block, staged, width, column, columns);
    if (conv_.epilogue == nullptr) return;
    Volume part = blocks.output_of(block);
    part.narrow(1, column, columns);
    apply_epilogue(conv_, part);
  }

  void redo(const SpoiledChannels<T>& spoiled_channels) const {
    spoiled_pixels_.redo();
    for (int64_t o = 0; o < columns_; ++o) {
      if (exact_[o]) spoiled_channels.spoil(o);
    }
    spoiled_channels.for_each_run(depth_, [&](int64_t first, int64_t count) {
      Convolution part = conv_;
      part.kept = nullptr;  // the runs depend on the input
      part.weight.narrow(0, first, count);
      part.output.narrow(1, first, count);
      if (part.bias.data != nullptr) part.bias.narrow(1, first, count);
      convolve_by_gemm(part);
    });
  }

  const Convolution& conv_;
  const bool* exact_;
  int tile_, points_;
  int64_t depth_, columns_;
  int64_t padded_depth_, width_;  // the same in whole vectors
  Scratch<T> bias_, noise_;
  SpoiledPixels<T> spoiled_pixels_;
};

}  // namespace

// Costs count multiply-adds of a vector, and what takes as long as one.
int winograd_tile(const Convolution& conv) {
  constexpr double kPixelTransform = 8, kFilterTransform = 5, kFetch = 20, kSetUp = 40000;
  const int64_t* taps = conv.weight.sizes;
  if (taps[3] != 3 || taps[4] != 3 || conv.stride[1] != 1 || conv.stride[2] != 1 ||
      std::min(taps[0], taps[1]) < kFewestWinogradChannels) {
    return 0;
  }
  const int64_t lanes = conv.output.dtype == DType::Float64 ? kLanes<double> : kLanes<float>;
  const auto depth = static_cast<double>(product_depth(conv));
  const auto inputs = static_cast<double>(ceil_div(product_depth(conv), lanes));
  const auto outputs = static_cast<double>(ceil_div(taps[0], lanes));
  // A direct kernel can run along the rows, and so waste no lanes on few channels.
  double least = 9 * depth * static_cast<double>(conv.output.numel()) / static_cast<double>(lanes);
  int best = 0;
  for (const int tile : {2, 4}) {
    const auto tiles = static_cast<double>(count_tiles(conv, tile));
    // Filters that are kept need no transform, but come from memory while they are multiplied.
    const double for_each_filter = conv.kept ? std::max(tiles, kFetch) : tiles + kFilterTransform;
    const double for_each_point =
        depth * outputs * for_each_filter + kPixelTransform * tiles * (inputs + outputs);
    const double cost = kSetUp + (tile + 2) * (tile + 2) * for_each_point;
    if (cost < least) {
      least = cost;
      best = tile;
    }
  }
  return best;
}

bool suits_winograd(const Convolution& conv) { return winograd_tile(conv) != 0; }

void convolve_by_winograd(const Convolution& conv) {
  const int tile = winograd_tile(conv);
  for_each_group(conv, true, [&](const Convolution& part) {
    const int64_t channels = part.weight.sizes[0];
    const Scratch<bool> exact(channels);
    // If over a quarter of the channels need direct sums, the whole group gets them.
    if (4 * find_exact_channels(part, exact.data()) > channels) return convolve_by_gemm(part);
    part.output.dtype == DType::Float64 ? WinogradForward<double>(part, tile, exact.data()).run()
                                        : WinogradForward<float>(part, tile, exact.data()).run();
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
