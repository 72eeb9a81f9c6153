#include "steppe/backend/cpu/kernels/loops/channelwise.h"

#include <numeric>

#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int64_t kTileElements = 8192;
constexpr int64_t kMaxColumns = 1024;   // keeps the spread-out coefficients and sums in L1
constexpr int64_t kShortRow = 48;       // below this, a row's partial last vector costs too much
constexpr int64_t kTransposeSide = 32;  // a tile's least extent along any operand's fastest axis
constexpr int64_t kRowsPerSum = 64;     // rows that column sums take before they move to double
constexpr int64_t kMaxSharesOfSums = 64;

struct TiledAxis {
  int64_t size;
  int64_t extent;  // of a tile
  int64_t stride[kMaxChannelOperands];
};

// The axes in memory order, which makes them (outer..., channel, inner...), cut into tiles. An
// operand whose part of a tile is not rows of adjacent T is staged through a dense buffer.
struct ChannelPlan {
  ChannelPlan(int64_t channels, std::span<const Operand* const> outputs,
              std::span<const Operand* const> inputs, DType dtype, int64_t lanes)
      : output_count(static_cast<int>(outputs.size())) {
    for (const Operand* operand : outputs) operands[operand_count++] = operand;
    for (const Operand* operand : inputs) operands[operand_count++] = operand;
    order_axes(channels);
    choose_tile(lanes);
    for (int i = 0; i < operand_count; ++i) {
      staged[i] = operands[i]->dtype != dtype || !is_rows(i);
      staged_count += staged[i];
    }
  }

  const TiledAxis& channel() const { return axes[channel_axis]; }

  const Operand* operands[kMaxChannelOperands];
  int output_count;
  int operand_count = 0;
  TiledAxis axes[kMaxDims + 1];
  int rank = 0;
  int channel_axis = 0;
  int64_t inner = 1;
  int64_t tile_elements = 1;
  int64_t tiles_per_channel = 1;
  bool channel_per_row = true;
  int64_t joined_rows = 1;  // how many short rows are walked as one
  bool staged[kMaxChannelOperands];
  int staged_count = 0;
  int64_t outer_stride[kMaxChannelOperands];

 private:
  void order_axes(int64_t channels) {
    const Operand& model = *operands[0];
    const auto key = [&](int dim) { return static_cast<std::uint64_t>(model.strides[dim] - 1); };
    int order[kMaxDims];
    int count = 0;
    for (int dim = 0; dim < model.ndim; ++dim) {
      if (model.sizes[dim] == 1) continue;
      int slot = count++;
      for (; slot > 0 && key(order[slot - 1]) < key(dim); --slot) order[slot] = order[slot - 1];
      order[slot] = dim;
    }
    if (channels == 1) axes[rank++] = {1, 1, {}};
    bool may_merge = false;
    for (int slot = 0; slot < count; ++slot) {
      const int dim = order[slot];
      const bool is_channel = dim == 1 && channels > 1;
      TiledAxis axis{model.sizes[dim], 1, {}};
      bool merges = may_merge && !is_channel;
      for (int i = 0; i < operand_count; ++i) {
        axis.stride[i] = operands[i]->strides[dim];
        merges = merges && axes[rank - 1].stride[i] == axis.size * axis.stride[i];
      }
      if (merges) axis.size *= axes[--rank].size;
      if (is_channel) channel_axis = rank;
      axes[rank++] = axis;
      may_merge = !is_channel;
    }
    for (int a = channel_axis + 1; a < rank; ++a) inner *= axes[a].size;
  }

  void choose_tile(int64_t lanes) {
    const int64_t period = channel().size * inner;
    const int64_t numel = operands[0]->numel;
    const bool repeats_often = period <= kMaxColumns && numel >= 16 * period;
    channel_per_row = channel().size == 1 || (inner >= kShortRow && !repeats_often);
    if (numel <= kMaxColumns) {
      for (int a = 0; a < rank; ++a) axes[a].extent = axes[a].size;
      tile_elements = numel;
    } else {
      cut_axes();
    }
    if (!channel_per_row && period <= kMaxColumns / lanes && numel >= 4 * lanes * period) {
      // Whole vectors, and enough of them that a row never waits for the sums of the one before.
      joined_rows = lanes / std::gcd(lanes, period);
      while (joined_rows * period < 8 * lanes) joined_rows *= 2;
    }
  }

  void cut_axes() {
    for (int i = 0; i < operand_count; ++i) {
      TiledAxis* fastest = nullptr;
      for (TiledAxis& axis : std::span(axes, rank)) {
        if (axis.stride[i] > 0 && (!fastest || axis.stride[i] < fastest->stride[i])) {
          fastest = &axis;
        }
      }
      if (fastest) fastest->extent = std::min(fastest->size, kTransposeSide);
    }
    for (int a = 0; a < rank; ++a) tile_elements *= axes[a].extent;
    for (int a = rank - 1; a >= 0; --a) {
      TiledAxis& axis = axes[a];
      const int64_t rest = tile_elements / axis.extent;
      int64_t most = std::max(axis.extent, kTileElements / rest);
      if (!channel_per_row && a > channel_axis) most = axis.size;
      if (!channel_per_row && a == channel_axis) most = kMaxColumns / inner;
      const int64_t tiles = ceil_div(axis.size, most);
      const int64_t even = round_up(ceil_div(axis.size, tiles), kTransposeSide);
      axis.extent = std::min({even, most, axis.size});
      tile_elements = rest * axis.extent;
      if (a != channel_axis) tiles_per_channel *= ceil_div(axis.size, axis.extent);
    }
  }

  // Whether a tile of operand `i` has one stride across axes [first, last), and which.
  bool has_one_stride(int i, int first, int last, int64_t& stride) const {
    const TiledAxis* previous = nullptr;
    for (int a = last - 1; a >= first; --a) {
      const TiledAxis& axis = axes[a];
      if (axis.extent == 1) continue;
      if (!previous) {
        stride = axis.stride[i];
      } else if (previous->extent != previous->size ||
                 axis.stride[i] != previous->size * previous->stride[i]) {
        return false;
      }
      previous = &axis;
    }
    return true;
  }

  bool is_rows(int i) {
    int64_t column_stride = 1;
    outer_stride[i] = 0;
    return has_one_stride(i, channel_axis + (channel_per_row ? 1 : 0), rank, column_stride) &&
           column_stride == 1 && has_one_stride(i, 0, channel_axis, outer_stride[i]) &&
           (joined_rows == 1 || outer_stride[i] == channel().size * inner);
  }
};

// One thread's walk over tiles.
template <class T>
class Walker {
 public:
  Walker(const ChannelPlan& plan, const ChannelJob<T>& job,
         FunctionRef<void(const ChannelBlock<T>&)> body)
      : plan_(plan),
        job_(job),
        body_(body),
        buffer_elements_(round_up(plan.tile_elements, kLanes<T>)),
        padded_columns_(
            plan.channel_per_row
                ? 0
                : round_up(plan.channel().extent * plan.inner * plan.joined_rows, kLanes<T>) +
                      kLanes<T>),
        buffers_(plan.staged_count * buffer_elements_),
        columns_((std::ssize(job.coefficients) + std::ssize(job.sums)) * padded_columns_),
        column_totals_(std::ssize(job.sums) * padded_columns_) {
    block_.channel_per_row = plan.channel_per_row;
  }

  // Walks tiles [first, last) of the channels from `channel` on, adding to sums[i][channel...].
  void walk(int64_t channel, int64_t first, int64_t last, double* const* sums) {
    int64_t rest = first;
    for (int a = plan_.rank - 1; a >= 0; --a) {
      start_[a] = a == plan_.channel_axis ? channel : 0;
      if (a == plan_.channel_axis || rest == 0) continue;
      const int64_t tiles = ceil_div(plan_.axes[a].size, plan_.axes[a].extent);
      start_[a] = rest % tiles * plan_.axes[a].extent;
      rest /= tiles;
    }
    channels_ = std::min(plan_.channel().extent, plan_.channel().size - channel);
    if (plan_.channel_per_row) {
      for (int i = 0; i < std::ssize(job_.coefficients); ++i) {
        block_.coefficients[i] = job_.coefficients[i] + channel;
      }
      for (int i = 0; i < std::ssize(job_.sums); ++i) block_.row_sums[i] = sums[i] + channel;
    } else {
      prepare_columns(channel);
    }
    for (int64_t tile = first; tile < last; ++tile) {
      run_tile();
      advance();
    }
    if (!plan_.channel_per_row) finish_columns(channel, sums);
  }

 private:
  static constexpr Tag<T> d{};

  void advance() {
    for (int a = plan_.rank - 1; a >= 0; --a) {
      if (a == plan_.channel_axis) continue;
      start_[a] += plan_.axes[a].extent;
      if (start_[a] < plan_.axes[a].size) return;
      start_[a] = 0;
    }
  }

  void prepare_columns(int64_t channel) {
    const int64_t inner = plan_.inner;
    T* next = columns_.data();
    for (int i = 0; i < std::ssize(job_.coefficients); ++i, next += padded_columns_) {
      block_.coefficients[i] = next;
      if (channel == spread_channel_) continue;
      const T* values = job_.coefficients[i] + channel;
      T* run = next;
      for (int64_t row = 0; row < plan_.joined_rows; ++row) {
        for (int64_t c = 0; c < channels_; ++c, run += inner) {
          if (inner == 1) {
            *run = values[c];
            continue;
          }
          // What spills past a run is overwritten by the next.
          for (int64_t k = 0; k < inner; k += kLanes<T>) {
            hn::StoreU(hn::Set(d, values[c]), d, run + k);
          }
        }
      }
      hn::StoreU(hn::Zero(d), d, run);
    }
    spread_channel_ = channel;
    const int64_t sum_count = std::ssize(job_.sums);
    for (int i = 0; i < sum_count; ++i) block_.column_sums[i] = next + i * padded_columns_;
    std::fill_n(next, sum_count * padded_columns_, T{0});
    std::fill_n(column_totals_.data(), sum_count * padded_columns_, 0.0);
  }

  void flush_column_sums() {
    const Tag<double> wide;
    const hn::Rebind<T, Tag<double>> narrow;
    for (int64_t c = 0; c < std::ssize(job_.sums) * padded_columns_; c += kLanes<double>) {
      T* sums = block_.column_sums[0] + c;
      Native<double> value;
      if constexpr (std::is_same_v<T, double>) {
        value = hn::LoadU(narrow, sums);
      } else {
        value = hn::PromoteTo(wide, hn::LoadU(narrow, sums));
      }
      hn::StoreU(hn::Add(value, hn::LoadU(wide, &column_totals_[c])), wide, &column_totals_[c]);
      hn::StoreU(hn::Zero(narrow), narrow, sums);
    }
    pending_rows_ = 0;
  }

  void finish_columns(int64_t channel, double* const* sums) {
    flush_column_sums();
    for (int i = 0; i < std::ssize(job_.sums); ++i) {
      const double* column = &column_totals_[i * padded_columns_];
      for (int64_t row = 0; row < plan_.joined_rows; ++row) {
        for (int64_t c = 0; c < channels_; ++c, column += plan_.inner) {
          sums[i][channel + c] += std::accumulate(column, column + plan_.inner, 0.0);
        }
      }
    }
  }

  void copy_tile(int i, void* memory, T* buffer, int64_t numel) const {
    int64_t strides[kMaxDims + 1];
    int64_t dense_strides[kMaxDims + 1];
    const int skipped = plan_.rank > 1 && extent_[0] == 1 ? 1 : 0;
    for (int64_t a = plan_.rank - 1, step = 1; a >= 0; step *= extent_[a--]) {
      strides[a] = plan_.axes[a].stride[i];
      dense_strides[a] = step;
    }
    const int rank = plan_.rank - skipped;
    const int64_t* sizes = extent_ + skipped;
    const Operand part{memory, sizes, strides + skipped, numel, rank, plan_.operands[i]->dtype};
    const Operand dense{buffer, sizes, dense_strides + skipped, numel, rank, dtype_of<T>};
    if (i < plan_.output_count) return copy_operand(part, dense);
    copy_operand(dense, part);
  }

  void run_tile() {
    int64_t outer = 1;
    int64_t inner = 1;
    int64_t offset[kMaxChannelOperands] = {};
    std::uint64_t clipped_axes = 0;
    for (int a = 0; a < plan_.rank; ++a) {
      const TiledAxis& axis = plan_.axes[a];
      extent_[a] = std::min(axis.extent, axis.size - start_[a]);
      clipped_axes |= std::uint64_t{extent_[a] != axis.extent} << a;
      if (a < plan_.channel_axis) outer *= extent_[a];
      if (a > plan_.channel_axis) inner *= extent_[a];
      for (int i = 0; i < kMaxChannelOperands; ++i) offset[i] += start_[a] * axis.stride[i];
    }
    const int64_t period = channels_ * inner;
    void* memory[kMaxChannelOperands] = {};
    T* data[kMaxChannelOperands] = {};
    int64_t outer_stride[kMaxChannelOperands];
    T* buffer = buffers_.data();
    for (int i = 0; i < plan_.operand_count; ++i) {
      const Operand& operand = *plan_.operands[i];
      const bool staged = plan_.staged[i];
      memory[i] = operand.as<std::byte>() + offset[i] * element_size(operand.dtype);
      data[i] = staged ? buffer : static_cast<T*>(memory[i]);
      outer_stride[i] = staged ? period : plan_.outer_stride[i];
      block_.row_stride[i] = !plan_.channel_per_row ? outer_stride[i] * plan_.joined_rows
                             : staged               ? inner
                                                    : plan_.channel().stride[i];
      if (!staged) continue;
      buffer += buffer_elements_;
      // A broadcast input, such as the gradient of a sum, is often in its buffer already.
      if (i >= plan_.output_count && (memory[i] != held_[i] || clipped_axes != held_clipping_)) {
        copy_tile(i, memory[i], data[i], outer * period);
        held_[i] = memory[i];
      }
    }
    held_clipping_ = clipped_axes;

    const auto run_block = [&](int64_t first_outer, int64_t rows, int64_t columns) {
      for (int i = 0; i < plan_.operand_count; ++i) {
        block_.data[i] = data[i] + first_outer * outer_stride[i];
      }
      block_.rows = rows;
      block_.columns = columns;
      body_(block_);
    };
    if (plan_.channel_per_row) {
      for (int64_t o = 0; o < outer; ++o) run_block(o, channels_, inner);
    } else {
      const int64_t joined = plan_.joined_rows;
      for (int64_t o = 0; o < outer;) {
        const int64_t width = std::min(joined, outer - o);
        const int64_t rows = std::min((outer - o) / width, kRowsPerSum - pending_rows_);
        run_block(o, rows, width * period);
        o += rows * width;
        pending_rows_ += rows;
        if (pending_rows_ == kRowsPerSum) flush_column_sums();
      }
    }
    for (int i = 0; i < plan_.output_count; ++i) {
      if (plan_.staged[i]) copy_tile(i, memory[i], data[i], outer * period);
    }
  }

  const ChannelPlan& plan_;
  const ChannelJob<T>& job_;
  FunctionRef<void(const ChannelBlock<T>&)> body_;
  int64_t buffer_elements_;
  int64_t padded_columns_;
  Scratch<T> buffers_;
  Scratch<T, 16384> columns_;  // the coefficients, then the sums
  Scratch<double> column_totals_;
  ChannelBlock<T> block_;
  int64_t start_[kMaxDims + 1];
  int64_t extent_[kMaxDims + 1];
  int64_t channels_ = 0;
  int64_t spread_channel_ = -1;
  int64_t pending_rows_ = 0;
  const void* held_[kMaxChannelOperands] = {};
  std::uint64_t held_clipping_ = 0;
};

}  // namespace

template <class T>
void for_each_channel_block(const ChannelJob<T>& job,
                            FunctionRef<void(const ChannelBlock<T>&)> body) {
  const int64_t channels = job.channels;
  const int64_t numel = job.inputs[0]->numel;
  for (double* sums : job.sums) std::fill_n(sums, channels, 0.0);
  if (numel == 0) return;
  const ChannelPlan plan(channels, job.outputs, job.inputs, dtype_of<T>, kLanes<T>);
  if (plan.tile_elements == numel) return Walker<T>(plan, job, body).walk(0, 0, 1, job.sums.data());

  // A task is one share of the tiles of one group of channels. Each share has sums of its own.
  const int64_t groups = ceil_div(channels, plan.channel().extent);
  const int64_t tiles = plan.tiles_per_channel;
  const int64_t shares = std::clamp<int64_t>(
      std::min(ceil_div(kMaxSharesOfSums, groups), numel / groups / kElementsPerThread), 1, tiles);
  const int64_t sum_count = std::ssize(job.sums);
  const int64_t pitch = round_up(channels, 8);  // so that shares write to cache lines of their own
  const Scratch<double> partial(shares * sum_count * pitch);
  std::fill_n(partial.data(), shares * sum_count * pitch, 0.0);
  const int64_t tasks = groups * shares;
  parallel_for(tasks, grain_for(numel / tasks), [&](int64_t begin, int64_t end) {
    Walker<T> walker(plan, job, body);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t share = task / groups;
      double* sums[kMaxChannelSums] = {};
      for (int i = 0; i < sum_count; ++i) sums[i] = &partial[(share * sum_count + i) * pitch];
      walker.walk(task % groups * plan.channel().extent, share * tiles / shares,
                  (share + 1) * tiles / shares, sums);
    }
  });
  for (int64_t row = 0; row < shares * sum_count; ++row) {
    double* sums = job.sums[row % sum_count];
    for (int64_t c = 0; c < channels; ++c) sums[c] += partial[row * pitch + c];
  }
}

template void for_each_channel_block(const ChannelJob<float>&,
                                     FunctionRef<void(const ChannelBlock<float>&)>);
template void for_each_channel_block(const ChannelJob<double>&,
                                     FunctionRef<void(const ChannelBlock<double>&)>);

}  // namespace steppe::detail::cpu::STEPPE_SIMD
