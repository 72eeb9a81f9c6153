#include "steppe/backend/cpu/kernels/conv/winograd_tiles.h"

#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

int64_t phases(const Convolution& conv, int axis) {
  return std::min(conv.dilation[1 + axis], conv.output.sizes[3 + axis]);
}

int64_t tiles_along(const Convolution& conv, int axis, int tile) {
  return ceil_div(ceil_div(conv.output.sizes[3 + axis], conv.dilation[1 + axis]), tile);
}

template <int kSide>
void index_square(const Frame& frame, const TileBlock::Tile& tile, int* index) {
  const int64_t rows = frame.rows(), columns = frame.columns();
  const int64_t top = tile.row - frame.begin[0], left = tile.column - frame.begin[1];
  int inside[kSide];
  for (int j = 0; j < kSide; ++j) inside[j] = left + j >= 0 && left + j < columns ? -1 : 0;
  for (int64_t row = top; row < top + kSide; ++row, index += kSide) {
    const int first = static_cast<int>(1 + (tile.plane * rows + row) * columns + left);
    const int row_inside = row >= 0 && row < rows ? -1 : 0;
#pragma GCC unroll 6
    for (int j = 0; j < kSide; ++j) index[j] = (first + j) & inside[j] & row_inside;
  }
}

// The staged pixels from index 1, with the sizes of `part`.
Volume as_staged(Volume part, void* staged, int64_t stride) {
  part.data = static_cast<std::byte*>(staged);
  part.dtype = compute_type(part.dtype);
  part.shift(stride);
  part.strides[1] = 1;
  for (const int dim : {4, 3, 2, 0}) {
    part.strides[dim] = stride;
    stride *= part.sizes[dim];
  }
  return part;
}

void clear(void* staged, int64_t elements, DType dtype) {
  std::memset(staged, 0, elements * element_size(compute_type(dtype)));
}

}  // namespace

int64_t count_tiles(const Convolution& conv, int tile) {
  return conv.output.sizes[0] * conv.output.sizes[2] * phases(conv, 0) * phases(conv, 1) *
         tiles_along(conv, 0, tile) * tiles_along(conv, 1, tile);
}

void for_each_group(const Convolution& conv, bool split_batch,
                    FunctionRef<void(const Convolution&)> body) {
  constexpr int64_t kMostPixels = int64_t{1} << 20;
  const int64_t batch = conv.output.sizes[0];
  const int64_t images = split_batch ? ceil_div(kMostPixels, conv.output.area()) : batch;
  const bool many = conv.groups % thread_count() == 0 || conv.groups >= 4 * thread_count();
  parallel_for(conv.groups, many ? 1 : conv.groups, [&](int64_t group, int64_t end) {
    for (; group < end; ++group) {
      for (int64_t first = 0; first < batch; first += images) {
        Convolution part = conv;
        part.groups = 1;
        for (Volume* volume : {&part.input, &part.weight, &part.output, &part.bias}) {
          if (volume->data != nullptr) *volume = volume->in_group(group);
        }
        part.input.narrow(0, first, std::min(images, batch - first));
        part.output.narrow(0, first, std::min(images, batch - first));
        body(part);
      }
    }
  });
}

void TileBlock::index_input(const Tile& tile, int* index) const {
  side == 2 ? index_square<4>(input, tile, index) : index_square<6>(input, tile, index);
}

void TileBlock::index_output(const Tile& tile, int* index) const {
  side == 2 ? index_square<2>(output, tile, index) : index_square<4>(output, tile, index);
}

// A block spans the inner axes whole, a piece of the next, and one index of the rest.
TileBlocks::TileBlocks(const Convolution& conv, int tile, int64_t most_tiles, int64_t multiple)
    : conv_(conv),
      tile_(tile),
      sizes_{conv.output.sizes[0], conv.output.sizes[2], tiles_along(conv, 0, tile),
             tiles_along(conv, 1, tile)},
      count_(phases(conv, 0) * phases(conv, 1)) {
  int split = 3;
  int64_t inner = 1;
  for (; split > 0 && inner * sizes_[split] <= most_tiles; --split) inner *= sizes_[split];
  while (split < 3 && sizes_[split] == 1) inner /= sizes_[++split];
  for (int i = 0; i < split; ++i) count_ *= sizes_[i];
  int64_t pieces = ceil_div(sizes_[split], most_tiles / inner);
  while (count_ * pieces % multiple != 0 && count_ * pieces < 8 * multiple &&
         pieces < sizes_[split]) {
    ++pieces;
  }
  count_ *= pieces;
  for (int i = 0; i < 4; ++i) {
    pieces_[i] = i < split ? sizes_[i] : i == split ? pieces : 1;
    extent_[i] = ceil_div(sizes_[i], pieces_[i]);
  }
}

TileBlock TileBlocks::operator[](int64_t index) const {
  TileBlock block{};
  block.side = tile_;
  int64_t phase[2], first[4];
  for (int axis = 1; axis >= 0; index /= phases(conv_, axis--)) {
    phase[axis] = index % phases(conv_, axis);
  }
  for (int i = 3; i >= 0; index /= pieces_[i--]) {
    const int64_t piece = index % pieces_[i];
    first[i] = piece * sizes_[i] / pieces_[i];
    block.count[i] = (piece + 1) * sizes_[i] / pieces_[i] - first[i];
  }
  for (int axis = 0; axis < 2; ++axis) {
    Frame &input = block.input, &output = block.output;
    const int64_t step = conv_.dilation[1 + axis];
    block.first[axis] = first[axis];
    output.origin[axis] = phase[axis] + first[2 + axis] * tile_ * step;
    input.origin[axis] = output.origin[axis] - conv_.pad[1 + axis];
    clip(output.origin[axis], step, block.count[2 + axis] * tile_, conv_.output.sizes[3 + axis],
         output.begin[axis], output.end[axis]);
    clip(input.origin[axis], step, output.end[axis] + 2, conv_.input.sizes[3 + axis],
         input.begin[axis], input.end[axis]);
    // A later phase can be a tile shorter than the first.
    block.count[2 + axis] = ceil_div(output.end[axis], tile_);
  }
  return block;
}

Volume TileBlocks::part_of(Volume volume, const TileBlock& block, const Frame& frame) const {
  volume.narrow(0, block.first[0], block.count[0]);
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t step = conv_.dilation[1 + axis];
    volume.narrow(3 + axis, frame.origin[axis] + frame.begin[axis] * step,
                  frame.end[axis] - frame.begin[axis], step);
  }
  return volume;
}

Volume TileBlocks::output_of(const TileBlock& block) const {
  Volume part = part_of(conv_.output, block, block.output);
  part.narrow(2, block.first[1], block.count[1]);
  return part;
}

Volume TileBlocks::newest_input_of(const TileBlock& block) const {
  Volume part = part_of(conv_.input, block, block.input);
  const int64_t step = conv_.stride[0];
  const int64_t first =
      block.first[1] * step - conv_.pad[0] + (conv_.weight.sizes[2] - 1) * conv_.dilation[0];
  int64_t begin = 0, end = 0;
  clip(first, step, block.count[1], part.sizes[2], begin, end);
  part.narrow(2, first + begin * step, end - begin, step);
  return part;
}

void TileBlocks::read_input(const TileBlock& block, void* staged, int64_t stride) const {
  stop_at_subnormals();
  const Volume slices = part_of(conv_.input, block, block.input);
  const int64_t taps = conv_.weight.sizes[2], step = conv_.stride[0];
  const int64_t origin = block.first[1] * step - conv_.pad[0];
  const int64_t last = origin + (block.count[1] - 1) * step + (taps - 1) * conv_.dilation[0];
  const bool gaps = stride != product_depth(conv_) || origin < 0 || last >= slices.sizes[2];
  clear(staged, (gaps ? block.staged_pixels(block.input) : 1) * stride, slices.dtype);
  Volume shape = slices;
  shape.sizes[2] = block.count[1];
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t first = origin + tap * conv_.dilation[0];
    int64_t begin = 0, end = 0;
    clip(first, step, block.count[1], slices.sizes[2], begin, end);
    Volume source = slices, target = as_staged(shape, staged, stride);
    source.narrow(2, first + begin * step, end - begin, step);
    target.narrow(2, begin, end - begin);
    target.shift(tap * slices.sizes[1]);
    copy_volume(target, source);
  }
}

void TileBlocks::read_output(const TileBlock& block, void* staged, int64_t stride) const {
  const Volume part = output_of(block);
  const bool gaps = stride != part.sizes[1];
  clear(staged, (gaps ? block.staged_pixels(block.output) : 1) * stride, part.dtype);
  copy_volume(as_staged(part, staged, stride), part);
}

void TileBlocks::write_output(const TileBlock& block, void* staged, int64_t stride,
                              int64_t first_channel, int64_t channels) const {
  Volume part = output_of(block);
  part.narrow(1, first_channel, channels);
  copy_volume(part, as_staged(part, staged, stride));
}

Volume filters_of(const Convolution& conv, int64_t first_depth, int64_t most_depth,
                  int64_t first_column, int64_t columns) {
  const int64_t channels = conv.weight.sizes[1], taps = conv.weight.sizes[2];
  const int64_t tap = first_depth / channels, first = first_depth % channels;
  Volume part = conv.weight;
  part.narrow(0, first_column, columns);
  part.narrow(1, first, std::min(most_depth, channels - first));
  part.narrow(2, conv.flipped ? taps - 1 - tap : tap, 1);
  return part;
}

// Taps and channels keep the weight's own order, so that moving them is one transpose.
template <class T>
FilterChunk<T>::FilterChunk(const Convolution& conv, T* memory, int64_t first_depth, int64_t depth,
                            int64_t first_column, int64_t columns)
    : conv_(conv), first_depth_(first_depth), first_column_(first_column), columns_(columns) {
  const int64_t width = round_up(columns, kLanes<T>);
  stored_ = conv.weight.is_channels_last()
                ? PackedFilters<T>{memory, depth, width, width, depth * width}
                : PackedFilters<T>{memory, depth, width, 9 * width, width};
}

template <class T>
PackedFilters<T> FilterChunk<T>::packed() const {
  PackedFilters<T> filters = stored_;
  if (conv_.flipped) {
    filters.data += 8 * filters.tap_stride;
    filters.tap_stride = -filters.tap_stride;
  }
  return filters;
}

template <class T>
void FilterChunk<T>::read() const {
  stop_at_subnormals();
  if (columns_ != stored_.width)
    clear(stored_.data, 9 * stored_.depth * stored_.width, dtype_of<T>);
  move(true);
}

template <class T>
void FilterChunk<T>::write() const {
  move(false);
}

template <class T>
void FilterChunk<T>::move(bool reading) const {
  for (int64_t done = 0; done < stored_.depth;) {
    const Volume part =
        filters_of(conv_, first_depth_ + done, stored_.depth - done, first_column_, columns_);
    const int64_t count = part.sizes[1];
    const Volume packed{reinterpret_cast<std::byte*>(stored_.data + done * stored_.depth_stride),
                        dtype_of<T>,
                        {columns_, count, 1, 3, 3},
                        {1, stored_.depth_stride, 0, 3 * stored_.tap_stride, stored_.tap_stride}};
    reading ? copy_volume(packed, part) : copy_volume(part, packed);
    done += count;
  }
}

template class FilterChunk<float>;
template class FilterChunk<double>;

}  // namespace steppe::detail::cpu::STEPPE_SIMD
