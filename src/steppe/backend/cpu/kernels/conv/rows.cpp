#include <algorithm>
#include <utility>

#include "steppe/backend/cpu/kernels/conv/pixel_blocks.h"
#include "steppe/backend/cpu/kernels/conv/row_kernels.h"
#include "steppe/backend/cpu/kernels/gemm/matrix.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Vectors run along the rows of the image, and weights are broadcast, so a group of any width fills
// them. Groups are staged several at a time, as a bundle: small images then share the cost of a
// call, and channels-last ones are transposed in whole squares.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using Block = PixelBlocks::Block;

int64_t taps_of(const Convolution& conv) { return conv.weight.sizes[1] * conv.weight.area(); }

bool has_channels_innermost(const Volume& image, int64_t groups) {
  return image.sizes[1] > 1 ? image.strides[1] == 1 : groups > 1 && image.group_stride == 1;
}

// Estimated cycles for one row of one group.
template <class T>
double row_cycles(const Convolution& conv) {
  const int64_t filters = conv.weight.sizes[0];
  const double for_each_tap = static_cast<double>(std::max<int64_t>(filters, 3)) / 2;
  return static_cast<double>(ceil_div(conv.output.sizes[4], kLanes<T>)) *
         static_cast<double>(taps_of(conv) + 3) * for_each_tap;
}

template <class T>
bool beats_gemm(const Convolution& conv) {
  const int64_t filters = conv.weight.sizes[0], channels = conv.weight.sizes[1];
  const int64_t width = conv.output.sizes[4];
  if (filters >= kLanes<T> && channels > 4) return false;
  // Each would rather have one layout, and transposes the other.
  const double transposing = 6.0 * static_cast<double>(width) / kLanes<T>;
  double rows = row_cycles<T>(conv), gemm = product_cycles<T>(width, filters, taps_of(conv));
  if (filters <= kLanes<T>) gemm *= 1.4;
  if (conv.input.is_channels_last()) rows += transposing * static_cast<double>(channels);
  (conv.output.is_channels_last() ? rows : gemm) += transposing * static_cast<double>(filters);
  return rows < gemm;
}

// What both directions share: the bundles, the blocks and the table of taps.
template <class T>
struct RowPlan {
  explicit RowPlan(const Convolution& convolution)
      : conv(convolution),
        filters(conv.weight.sizes[0]),
        taps(taps_of(conv)),
        cycles(row_cycles<T>(conv) *
               static_cast<double>(conv.groups * conv.output.sizes[0] * conv.output.sizes[2]) *
               static_cast<double>(conv.output.sizes[3])),
        bundle(bundle_size()),
        bundles(ceil_div(conv.groups, bundle)),
        bundled(first_bundle()),
        blocks(bundled, block_pixels(), bundles == 1 && cycles > 2 * kCyclesPerThread ? 2 : 1,
               PixelBlocks::Staging::Rows),
        in_place(conv.output.dtype == dtype_of<T> &&
                 (conv.output.strides[4] == 1 || conv.output.sizes[4] == 1)),
        by_columns(filters == 1 && conv.weight.sizes[3] > 1 && taps <= kMostTapsInOneSum &&
                   conv.output.sizes[3] > 1 && blocks.pixel_stride(2) == blocks.tap_stride(3)),
        tap_offsets(taps) {
    write_tap_offsets();
  }

  int64_t grain(int64_t tasks) const {
    return static_cast<int64_t>(kCyclesPerThread * static_cast<double>(tasks) / cycles) + 1;
  }

  const Convolution& conv;
  int64_t filters, taps;
  double cycles;
  int64_t bundle, bundles;
  Convolution bundled;
  PixelBlocks blocks;
  bool in_place;  // whether the kernels can address the output
  bool by_columns;
  Scratch<int64_t> tap_offsets;

 private:
  static constexpr int64_t kL1Elements = 16384 / sizeof(T), kL2Elements = 16 * kL1Elements;

  // About how much is staged for one pixel of one group.
  int64_t staged_per_pixel() const {
    int64_t elements = conv.weight.sizes[1];
    for (int axis = 0; axis < 3; ++axis) {
      elements *= std::min(conv.stride[axis], conv.weight.sizes[2 + axis]);
    }
    return elements;
  }

  int64_t bundle_size() const {
    if (!conv.input.groups_extend(1) || !conv.output.groups_extend(1)) return 1;
    int64_t size = kL1Elements / (conv.output.area() * staged_per_pixel());
    if (has_channels_innermost(conv.input, conv.groups) ||
        has_channels_innermost(conv.output, conv.groups)) {
      constexpr int64_t kLine = 64 / sizeof(T);
      const int64_t square = ceil_div(kLine, std::min(filters, conv.weight.sizes[1]));
      size = round_up(std::max<int64_t>(size, 1), square);
    }
    return std::clamp<int64_t>(size, 1, conv.groups);
  }

  Convolution first_bundle() const {
    Convolution result = conv;
    result.input = conv.input.joined(1, 0, bundle);
    result.output = conv.output.joined(1, 0, bundle);
    return result;
  }

  // A block stays in L1, unless it would then be mostly the margin that it shares with the next.
  int64_t block_pixels() const {
    const int64_t staged = bundle * staged_per_pixel();
    int64_t margin = 0;
    for (int64_t axis = 2, inner = 1; axis >= 0; inner *= conv.output.sizes[2 + axis--]) {
      const int64_t reach = (conv.weight.sizes[2 + axis] - 1) * conv.dilation[axis];
      margin += std::min(reach / conv.stride[axis], conv.output.sizes[2 + axis] - 1) * inner;
    }
    constexpr int64_t kLeast = 16 * kLanes<T>;
    const int64_t most = kL2Elements / std::max(staged, bundle * filters / 2);
    return std::max(kLeast,
                    std::min(std::max({kL1Elements / staged, 4 * margin, 4 * kLeast}), most));
  }

  void write_tap_offsets() const {
    const int64_t* sizes = conv.weight.sizes;
    const int64_t area = conv.weight.area();
    int64_t* const offsets = tap_offsets.data();
    for (int64_t z = 0, tap = 0; z < sizes[2]; ++z) {
      for (int64_t y = 0; y < sizes[3]; ++y) {
        const int64_t row = z * blocks.tap_stride(2) + y * blocks.tap_stride(3);
        for (int64_t x = 0; x < sizes[4]; ++x) offsets[tap++] = row + blocks.column_tap_offset(x);
      }
    }
    if (conv.flipped) std::reverse(offsets, offsets + area);
    for (int64_t tap = area; tap < taps; ++tap) {
      offsets[tap] = offsets[tap - area] + blocks.tap_stride(1);
    }
  }
};

// One thread's working memory, and the block of a bundle that it holds.
template <class T>
class RowWorker {
 public:
  explicit RowWorker(const RowPlan<T>& plan)
      : plan_(plan),
        plane_(spread_stride<T>(plan.blocks.most_pixels())),
        memory_(plan.blocks.staged_size() + 2 * kLanes<T>),
        // Rows are copied to whole cache lines if their padding ends one.
        staged_(memory_.data() +
                (plan.conv.stride[2] == 1 ? -plan.conv.pad[2] & (kLanes<T> - 1) : 0)),
        planes_(plan.in_place ? 0 : plan.bundle * plan.filters * plane_),
        pieces_(count_pieces(plan.blocks[0])) {
    // Lanes past the end of a row are multiplied too, and stray bits could be subnormal.
    std::memset(memory_.data(), 0, (plan.blocks.staged_size() + 2 * kLanes<T>)*sizeof(T));
  }

  void stage(int64_t block_index, int64_t bundle) {
    const Block& block = block_at(block_index);
    first_group = bundle * plan_.bundle;
    groups = std::min(plan_.bundle, plan_.conv.groups - first_group);
    plan_.blocks.stage(staged_, block, plan_.conv.input.joined(1, first_group, groups), cleared_);
    output = plan_.blocks.output(block, first_group, 0, groups * plan_.filters);
    rows = output;
    if (!plan_.in_place) {
      rows = output.dense(planes_.data(), {1, 0, 2, 3, 4});
      rows.strides[1] = plane_;
    }
    // Blocks differ along one axis at most, so their sizes tell their shapes apart.
    if (block.pixels() != listed_pixels_) list_pieces(block);
  }

  // `group` counts from the bundle's first.
  RowJob<T> job(int64_t group) const {
    const int64_t channel = group * plan_.conv.weight.sizes[1];
    return {.pieces = pieces_.data(),
            .piece_count = piece_count_,
            .tap_offsets = plan_.tap_offsets.data(),
            .taps = plan_.taps,
            .filters = plan_.filters,
            .input = staged_ + channel * plan_.blocks.tap_stride(1),
            .output = rows.template as<T>() + group * plan_.filters * rows.strides[1],
            .output_stride = rows.strides[1]};
  }

  // Says which block of which bundle will follow.
  void foresee(int64_t block_index, int64_t bundle) {
    if (!plan_.by_columns) return;
    const Convolution& conv = plan_.conv;
    const Block& block = block_at(block_index);
    next_input_ = conv.input.in_group(bundle * plan_.bundle);
    next_input_.shift(block.first[0] * conv.input.strides[0]);
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t first = block.first[1 + axis] * conv.stride[axis];
      next_input_.shift(std::min(first, conv.input.sizes[2 + axis]) * conv.input.strides[2 + axis]);
    }
    next_output_ = plan_.blocks.output(block, bundle * plan_.bundle, 0, 1);
  }

  Columns columns(int64_t group) const {
    const Convolution& conv = plan_.conv;
    return {.height = rows.sizes[3],
            .input_step = plan_.blocks.pixel_stride(2),
            .output_step = rows.strides[3],
            .window_height = conv.weight.sizes[3],
            .window_width = conv.weight.sizes[4],
            .flipped = conv.flipped,
            .next_input = next_input_.in_group(group).data,
            .next_output = next_output_.in_group(group).data};
  }

  int64_t first_group = 0, groups = 0;
  Volume output;
  Volume rows;  // the output itself, or its place in working memory

 private:
  // Finding a block takes divisions, and many bundles in a row have the same one.
  const Block& block_at(int64_t index) {
    if (std::exchange(block_index_, index) != index) block_ = plan_.blocks[index];
    return block_;
  }

  static int64_t count_pieces(const Block& block) {
    return block.pixels() / block.count[3] * ceil_div(block.count[3], kLanes<T>);
  }

  void list_pieces(const Block& block) {
    const PixelBlocks& blocks = plan_.blocks;
    const int64_t width = block.count[3];
    RowPiece* piece = pieces_.data();
    for (int64_t n = 0; n < block.count[0]; ++n) {
      for (int64_t z = 0; z < block.count[1]; ++z) {
        for (int64_t y = 0; y < (plan_.by_columns ? 1 : block.count[2]); ++y) {
          const int64_t from =
              n * blocks.pixel_stride(0) + z * blocks.pixel_stride(1) + y * blocks.pixel_stride(2);
          const int64_t to = n * rows.strides[0] + z * rows.strides[2] + y * rows.strides[3];
          for (int64_t x = 0; x < width; x += kLanes<T>) {
            *piece++ = {from + x, to + x, std::min(kLanes<T>, width - x)};
          }
        }
      }
    }
    piece_count_ = piece - pieces_.data();
    listed_pixels_ = block.pixels();
  }

  const RowPlan<T>& plan_;
  int64_t plane_;
  Scratch<T> memory_;
  T* staged_;
  PixelBlocks::Margins cleared_ = PixelBlocks::kAllCleared;
  Volume next_input_, next_output_;
  Scratch<T> planes_;
  Scratch<RowPiece> pieces_;
  Block block_{};
  int64_t block_index_ = -1;
  int64_t piece_count_ = 0, listed_pixels_ = 0;
};

template <class T>
void row_forward(const Convolution& conv) {
  const RowPlan<T> plan(conv);
  const int64_t all_filters = conv.groups * plan.filters;
  const Scratch<T> packed(all_filters * plan.taps), bias(all_filters);
  RowWeights<T> layout{.filter_stride = plan.taps, .tap_stride = 1};
  if (conv.weight.groups_extend(0)) {
    const Volume weight = conv.weight.joined(0, 0, conv.groups);
    copy_volume(weight.dense(packed.data()), weight);
  } else {
    // For the input's gradient, the groups continue the other channels.
    const Volume weight = conv.weight.joined(1, 0, conv.groups);
    copy_volume(weight.dense(packed.data(), {1, 2, 3, 4, 0}), weight);
    layout = {.filter_stride = 1, .tap_stride = plan.filters};
  }
  read_bias(bias.data(), conv);

  const int64_t tasks = plan.blocks.count() * plan.bundles;
  parallel_for(tasks, plan.grain(tasks), [&](int64_t task, int64_t end) {
    RowWorker<T> worker(plan);
    RowWeights<T> weights = layout;
    for (; task < end; ++task) {
      worker.stage(task / plan.bundles, task % plan.bundles);
      const int64_t next = std::min(task + 1, end - 1);
      worker.foresee(next / plan.bundles, next % plan.bundles);
      for (int64_t group = 0; group < worker.groups; ++group) {
        const int64_t filter = (worker.first_group + group) * plan.filters;
        weights.values = packed.data() + filter * plan.taps;
        weights.bias = bias.data() + filter;
        const RowJob<T> job = worker.job(group);
        plan.by_columns ? filter_columns(job, worker.columns(group), weights)
                        : filter_rows(job, weights);
      }
      if (!plan.in_place) copy_volume(worker.output, worker.rows);
      apply_epilogue(conv, worker.output);
    }
  });
}

// The blocks are shared among a capped number of parts, by shape alone, each with its own sums.
template <class T>
void row_weight_gradient(const Convolution& conv) {
  constexpr int64_t kWantedTasks = 32;
  const RowPlan<T> plan(conv);
  const int64_t blocks = plan.blocks.count();
  const int64_t parts = std::min(blocks, ceil_div(kWantedTasks, plan.bundles));
  const int64_t group_size = plan.filters * plan.taps, size = conv.groups * group_size;
  const Scratch<double> sums(parts * size);
  const int64_t tasks = parts * plan.bundles;
  parallel_for(tasks, plan.grain(tasks), [&](int64_t task, int64_t end) {
    RowWorker<T> worker(plan);
    for (; task < end; ++task) {
      const int64_t part = task / plan.bundles, bundle = task % plan.bundles;
      double* const own = sums.data() + part * size + bundle * plan.bundle * group_size;
      const int64_t first = part * blocks / parts, last = (part + 1) * blocks / parts - 1;
      const int64_t next = std::min(task + 1, end - 1);
      for (int64_t block = first; block <= last; ++block) {
        worker.stage(block, bundle);
        block < last ? worker.foresee(block + 1, bundle)
                     : worker.foresee(next / plan.bundles * blocks / parts, next % plan.bundles);
        if (block == first) std::fill_n(own, worker.groups * group_size, 0);
        if (!plan.in_place) copy_volume(worker.rows, worker.output);
        for (int64_t group = 0; group < worker.groups; ++group) {
          const RowJob<T> job = worker.job(group);
          double* const totals = own + group * group_size;
          plan.by_columns ? correlate_columns(job, worker.columns(group), totals)
                          : correlate_rows(job, totals);
        }
      }
    }
  });
  sum_parts(sums.data(), parts, size, size);
  const Volume weight = conv.weight.joined(0, 0, conv.groups);
  copy_volume(weight, weight.dense(sums.data()));
}

}  // namespace

bool suits_rows(const Convolution& conv) {
  return conv.output.dtype == DType::Float64 ? beats_gemm<double>(conv) : beats_gemm<float>(conv);
}

void convolve_by_rows(const Convolution& conv) {
  conv.output.dtype == DType::Float64 ? row_forward<double>(conv) : row_forward<float>(conv);
}

void weight_gradient_by_rows(const Convolution& conv) {
  conv.weight.dtype == DType::Float64 ? row_weight_gradient<double>(conv)
                                      : row_weight_gradient<float>(conv);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
