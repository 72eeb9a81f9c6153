#include <span>

#include "steppe/backend/cpu/kernels/conv/winograd_exact.h"
#include "steppe/backend/cpu/kernels/conv/winograd_prefetch.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Winograd's algorithm for the weight's gradient. At each point there is one matrix product:
//   sums[k, o] = sum over tile of patches[tile, k] * gradients[tile, o]
// Every cut of that sum follows from the shapes alone.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T>
class WinogradWeightGradient {
 public:
  WinogradWeightGradient(const Convolution& conv, int tile)
      : conv_(conv),
        tile_(tile),
        points_((tile + 2) * (tile + 2)),
        depth_(product_depth(conv)),
        columns_(conv.weight.sizes[0]),
        padded_depth_(round_up(depth_, kLanes<T>)),
        width_(round_up(columns_, kLanes<T>)),
        small_(points_ * depth_ * width_ * element_size(dtype_of<T>) <= 1 << 20),
        blocks_(conv, tile, small_ ? 48 : 16, 2),
        parts_(small_ ? count_parts() : even_block(blocks_.count(), 256 / blocks_.most_tiles())),
        spoiled_inputs_(depth_, parts_),
        spoiled_outputs_(columns_, parts_),
        zeros_(conv) {}

  void run() const {
    small_ ? run_by_parts() : run_by_rounds();
    redo();
  }

 private:
  // Transformed tiles. Each panel of channels has a dense matrix for each point.
  class Factor {
   public:
    Factor(int points, int64_t tiles, int64_t channels, int64_t panel)
        : points_(points),
          panel_(std::min(panel, channels)),
          stride_(point_stride<T>(tiles * panel_)),
          memory_(ceil_div(channels, panel_) * points * stride_) {}

    int64_t panel() const { return panel_; }
    PointRows<T> at(int64_t channel, int64_t tile = 0) const {
      return {&memory_[channel / panel_ * points_ * stride_ + tile * panel_], stride_};
    }

   private:
    int points_;
    int64_t panel_, stride_;
    Scratch<T> memory_;
  };

  int64_t count_parts() const {
    constexpr int64_t kMostParts = 32, kTilesPerPart = 192;
    const int64_t tiles = count_tiles(conv_, tile_);
    int64_t parts = std::min<int64_t>(2, blocks_.count());
    while (parts < kMostParts && 2 * parts <= blocks_.count() &&
           tiles >= 2 * parts * kTilesPerPart) {
      parts *= 2;
    }
    return parts;
  }

  // The sums fit the cache, so each part keeps its own while it goes through its blocks.
  void run_by_parts() const {
    // The transform of the sums magnifies their rounding error, so they are kept short.
    constexpr int64_t kBlocksPerSum = 32;
    const int64_t size = 9 * depth_ * width_;
    const Scratch<T> totals(parts_ * size);
    parallel_for(parts_, 1, [&](int64_t part, int64_t last_part) {
      const Scratch<T> staged(staged_size());
      const Factor patches(points_, blocks_.most_tiles(), padded_depth_, padded_depth_);
      const Factor gradients(points_, blocks_.most_tiles(), width_, kPanelColumns<T>);
      const Scratch<T> memory(points_ * point_stride<T>(depth_ * width_));
      const PointRows<T> sums{memory.data(), point_stride<T>(depth_ * width_)};
      for (; part < last_part; ++part) {
        const FilterChunk<T> total(conv_, &totals[part * size], 0, depth_, 0, columns_);
        const int64_t first = part * blocks_.count() / parts_;
        const int64_t count = (part + 1) * blocks_.count() / parts_ - first;
        for (int64_t i = 0; i < count; ++i) {
          const TileBlock block = blocks_[first + i];
          read(block, part, staged.data(), patches, gradients, 0);
          Prefetcher next[2];
          if (i + 1 < count) {
            next[0] = {blocks_.newest_input_of(blocks_[first + i + 1]), points_};
            next[1] = {blocks_.output_of(blocks_[first + i + 1]), points_};
          }
          for (int64_t column = 0; column < width_; column += gradients.panel()) {
            multiply(block.tiles(), patches, 0, gradients, column, sums + column, width_,
                     i % kBlocksPerSum > 0, next);
          }
          if ((i + 1) % kBlocksPerSum == 0 || i + 1 == count) {
            restore_filters(tile_, sums, total.packed(), i >= kBlocksPerSum);
          }
        }
      }
    });
    sum_parts(totals.data(), parts_, size, size);
    const FilterChunk<T> total(conv_, totals.data(), 0, depth_, 0, columns_);
    zeros_.set_noise(spoiled_inputs_, spoiled_outputs_);
    zeros_.clear(total.packed(), 0, 0);
    total.write();
  }

  // A round of blocks is transformed ahead, and then threads take chunks of the weight through it.
  void run_by_rounds() const {
    const int64_t most_tiles = parts_ * blocks_.most_tiles();
    const Factor patches(points_, most_tiles, padded_depth_, 32);
    const Factor gradients(points_, most_tiles, width_, kPanelColumns<T>);
    const int64_t chunks = ceil_div(depth_, patches.panel());
    const int64_t tasks = chunks * ceil_div(width_, gradients.panel());
    const int64_t size = patches.panel() * gradients.panel();
    const bool one_round = parts_ == blocks_.count();
    const Scratch<T> totals(one_round ? 0 : tasks * 9 * size);
    const Scratch<int64_t> starts(parts_ + 1);
    for (int64_t first = 0; first < blocks_.count(); first += parts_) {
      const int64_t count = std::min(parts_, blocks_.count() - first);
      starts[0] = 0;
      for (int64_t i = 0; i < count; ++i) starts[i + 1] = starts[i] + blocks_[first + i].tiles();
      parallel_for(count, 1, [&](int64_t i, int64_t end) {
        const Scratch<T> staged(staged_size());
        for (; i < end; ++i) {
          read(blocks_[first + i], i, staged.data(), patches, gradients, starts[i]);
        }
      });
      const bool last = first + count == blocks_.count();
      if (last) zeros_.set_noise(spoiled_inputs_, spoiled_outputs_);
      parallel_for(tasks, 1, [&](int64_t task, int64_t end) {
        const Scratch<T> memory(points_ * point_stride<T>(size)), own(one_round ? 9 * size : 0);
        const PointRows<T> sums{memory.data(), point_stride<T>(size)};
        for (; task < end; ++task) {
          const int64_t k = task % chunks * patches.panel();
          const int64_t column = task / chunks * gradients.panel();
          const int64_t columns = std::min(gradients.panel(), columns_ - column);
          const FilterChunk<T> total(conv_, one_round ? own.data() : &totals[task * 9 * size], k,
                                     std::min(patches.panel(), depth_ - k), column, columns);
          Prefetcher target;
          if (last) target = {filters_of(conv_, k, patches.panel(), column, columns), points_};
          multiply(starts[count], patches, k, gradients, column, sums, total.packed().width, false,
                   {&target, 1});
          restore_filters(tile_, sums, total.packed(), first > 0);
          if (!last) continue;
          zeros_.clear(total.packed(), k, column);
          total.write();
        }
      });
    }
  }

  int64_t staged_size() const { return blocks_.most_pixels() * std::max(padded_depth_, width_); }

  void read(const TileBlock& block, int64_t part, T* staged, const Factor& patches,
            const Factor& gradients, int64_t first_tile) const {
    int index[kMostPoints];
    blocks_.read_input(block, staged, padded_depth_);
    block.for_each_tile([&](const TileBlock::Tile& tile) {
      block.index_input(tile, index);
      // Patches overlap, and a pixel that counted twice would not stand out from the rest.
      const auto own = [&](int axis, int64_t position) {
        const int64_t next =
            block.output.origin[axis] + (position + tile_) * conv_.dilation[1 + axis];
        return next < conv_.output.sizes[3 + axis] ? tile_ : tile_ + 2;
      };
      spoiled_inputs_.inspect(part, {staged, padded_depth_, index}, tile_ + 2, own(0, tile.row),
                              own(1, tile.column));
      for (int64_t k = 0; k < depth_; k += patches.panel()) {
        transform_input<T>(tile_, {staged + k, padded_depth_, index},
                           std::min(patches.panel(), padded_depth_ - k),
                           patches.at(k, first_tile + tile.number));
      }
    });
    blocks_.read_output(block, staged, width_);
    block.for_each_tile([&](const TileBlock::Tile& tile) {
      block.index_output(tile, index);
      spoiled_outputs_.inspect(part, {staged, width_, index}, tile_, tile_, tile_);
      for (int64_t column = 0; column < width_; column += gradients.panel()) {
        transform_gradient<T>(tile_, {staged + column, width_, index},
                              std::min(gradients.panel(), width_ - column),
                              gradients.at(column, first_tile + tile.number));
      }
    });
  }

  // One panel of each factor.
  void multiply(int64_t tiles, const Factor& patches, int64_t k, const Factor& gradients,
                int64_t column, PointRows<T> sums, int64_t sums_stride, bool add,
                std::span<Prefetcher> prefetchers) const {
    const PointRows<T> a = patches.at(k), b = gradients.at(column);
    for (int point = 0; point < points_; ++point) {
      for (Prefetcher& prefetcher : prefetchers) prefetcher.step();
      PanelProduct<T> product{.rows = std::min(patches.panel(), depth_ - k),
                              .columns = std::min(gradients.panel(), width_ - column),
                              .depth = tiles,
                              .a = a[point],
                              .a_row_stride = 1,
                              .a_depth_stride = patches.panel(),
                              .b = b[point],
                              .b_stride = gradients.panel(),
                              .c = sums[point],
                              .c_stride = sums_stride};
      if (add) product.accumulate();
      multiply_panel(product);
    }
  }

  void redo() const {
    if (zeros_.gave_up()) return weight_gradient_by_gemm(conv_);
    const int64_t channels = conv_.weight.sizes[1], tiles = count_tiles(conv_, tile_);
    spoiled_inputs_.for_each_run(tiles, [&](int64_t first, int64_t count) {
      first %= channels;
      if (first + count > channels) return weight_gradient_by_gemm(conv_);
      Convolution part = conv_;
      part.input.narrow(1, first, count);
      part.weight.narrow(1, first, count);
      weight_gradient_by_gemm(part);
    });
    spoiled_outputs_.for_each_run(tiles, [&](int64_t first, int64_t count) {
      Convolution part = conv_;
      part.output.narrow(1, first, count);
      part.weight.narrow(0, first, count);
      weight_gradient_by_gemm(part);
    });
  }

  const Convolution& conv_;
  int tile_, points_;
  int64_t depth_, columns_;
  int64_t padded_depth_, width_;  // the same in whole vectors
  bool small_;
  TileBlocks blocks_;
  int64_t parts_;  // of the sum, or else the blocks in a round
  SpoiledChannels<T> spoiled_inputs_, spoiled_outputs_;
  ZeroGradients<T> zeros_;
};

}  // namespace

void weight_gradient_by_winograd(const Convolution& conv) {
  const int tile = winograd_tile(conv);
  for_each_group(conv, false, [&](const Convolution& group) {
    if (has_exact_gradient(group)) return weight_gradient_by_gemm(group);
    group.weight.dtype == DType::Float64 ? WinogradWeightGradient<double>(group, tile).run()
                                         : WinogradWeightGradient<float>(group, tile).run();
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
