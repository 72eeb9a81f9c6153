// Convolutions want their vectors across the channels, and transpose any other image on its way in
// and out. Every kernel takes any strides, so temporaries can have that layout in the first place.
// Likewise a density or a logsumexp over short rows wants its vectors across the rows.
#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "steppe/backend/calls/conv.h"
#include "steppe/compile/passes/passes.h"

namespace steppe::detail {
namespace {

// With fewer channels, vectors run along the rows.
constexpr std::int64_t kFewestChannels = 16;

// A buffer as a contiguous array of this shape.
struct ImageShape {
  std::int64_t batch, channels, pixels;
};

bool can_be_laid_out(const Trace& trace, const Access& access) {
  const Buffer& buffer = trace.buffers[access.buffer];
  return buffer.role == Buffer::Role::Temporary && !is_constant(buffer) &&
         covers_buffer(trace, access) && numel_of(access) > 0;
}

// As one image with a channel for each row.
std::optional<ImageShape> short_rows_of(const Trace& trace, const Access& access) {
  const std::int64_t count = numel_of(access);
  if (count <= kTinyCount || !can_be_laid_out(trace, access) ||
      !is_contiguous(access.sizes, access.strides)) {
    return std::nullopt;
  }
  std::size_t last = access.sizes.size() - 1;
  while (access.sizes[last] == 1) --last;
  const std::int64_t length = access.sizes[last];
  if (length >= kShortRow || count / length < kLongRow) return std::nullopt;
  return ImageShape{1, count / length, length};
}

std::optional<ImageShape> image_shape_of(const Trace& trace, const Access& access) {
  if (access.sizes.size() < 3 || access.sizes[1] < kFewestChannels ||
      !can_be_laid_out(trace, access)) {
    return std::nullopt;
  }
  const ImageShape shape{access.sizes[0], access.sizes[1],
                         numel_of(access) / access.sizes[0] / access.sizes[1]};
  if (shape.pixels == 1 || access.strides[1] != shape.pixels) return std::nullopt;
  return shape;
}

// The same elements once the channels are last, unless a dimension runs from one axis into another.
std::optional<Access> with_channels_last(Access access, const ImageShape& shape, DType dtype) {
  if (access.dtype != dtype || numel_of(access) == 0) return std::nullopt;
  const auto [batch, channels, pixels] = shape;
  const std::int64_t sizes[] = {batch, channels, pixels};
  const std::int64_t before[] = {channels * pixels, pixels, 1};
  const std::int64_t after[] = {channels * pixels, 1, channels};
  const std::int64_t first = access.offset / element_size(dtype);
  std::int64_t last[3];
  access.offset = 0;
  for (int axis = 0; axis < 3; ++axis) {
    last[axis] = first / before[axis] % sizes[axis];
    access.offset += last[axis] * after[axis] * element_size(dtype);
  }
  for (std::size_t dim = 0; dim < access.sizes.size(); ++dim) {
    std::int64_t& stride = access.strides[dim];
    if (stride == 0) continue;
    const int axis = stride >= before[0] ? 0 : stride >= before[1] ? 1 : 2;
    const std::int64_t step = stride / before[axis];
    last[axis] += step * (access.sizes[dim] - 1);
    if (access.sizes[dim] > 1 && (stride % before[axis] != 0 || last[axis] >= sizes[axis])) {
      return std::nullopt;
    }
    stride = step * after[axis];
  }
  return access;
}

// Whether a kernel is about as fast in either layout, as long as its images agree.
bool follows_its_operands(Kernel kernel) {
  using enum Kernel;
  constexpr Kernel kKernels[] = {copy,          elementwise,    batch_norm_forward,
                                 prelu_forward, prelu_backward, batch_norm_backward,
                                 pool_forward,  pool_backward,  reduce,
                                 resample,      remap};
  return std::ranges::find(kKernels, kernel) != std::end(kKernels);
}

bool is_density(const Call& call) {
  return call.kernel == Kernel::density_forward || call.kernel == Kernel::density_backward;
}

bool is_logsumexp(const Call& call) {
  return call.kernel == Kernel::logsumexp_forward || call.kernel == Kernel::logsumexp_backward;
}

class LayoutChooser {
 public:
  enum class Goal : std::uint8_t { ChannelsLast, TurnedRows };

  LayoutChooser(Trace& trace, Goal goal)
      : trace_(trace), turns_rows_(goal == Goal::TurnedRows), images_(trace.buffers.size()) {}

  int run() {
    for (const Call& call : trace_.calls) {
      for_each_access(call, [&](const Access& access) { note_shape(access); });
    }
    for (const Call& call : trace_.calls) {
      const bool pins = turns_rows_ && !is_elementwise(call) && call.kernel != Kernel::reduce &&
                        !is_density(call) && !is_logsumexp(call);
      for_each_access(call, [&](const Access& access) {
        if (pins || !translate(access)) images_[access.buffer].shape.reset();
      });
    }
    for (int i = 0; i < std::ssize(images_); ++i) images_[i].leader = i;
    for (const Call& call : trace_.calls) turns_rows_ ? weigh_rows(call) : weigh(call);
    for (int i = 0; i < std::ssize(images_); ++i) {
      if (leader_of(i) != i) images_[leader_of(i)].gain += images_[i].gain;
    }
    int count = 0;
    for (int i = 0; i < std::ssize(images_); ++i) {
      if (images_[leader_of(i)].gain <= 0) images_[i].shape.reset();
      count += images_[i].shape.has_value();
    }
    for (Call& call : trace_.calls) {
      for_each_access(call, [&](Access& access) {
        if (std::optional<Access> moved = translate(access)) access = std::move(*moved);
      });
    }
    return count;
  }

 private:
  // Images that must agree form a set, which changes its layout if that saves transposing.
  struct Image {
    std::optional<ImageShape> shape;  // if it can change
    DType dtype = DType::Float32;
    int leader = 0;
    std::int64_t gain = 0;  // in elements
  };

  void note_shape(const Access& access) {
    Image& image = images_[access.buffer];
    if (image.shape) return;
    image.shape = (turns_rows_ ? short_rows_of : image_shape_of)(trace_, access);
    image.dtype = access.dtype;
  }

  std::optional<Access> translate(const Access& access) const {
    const Image& image = images_[access.buffer];
    return image.shape ? with_channels_last(access, *image.shape, image.dtype) : std::nullopt;
  }

  int leader_of(int buffer) {
    while (images_[buffer].leader != buffer) {
      buffer = images_[buffer].leader = images_[images_[buffer].leader].leader;
    }
    return buffer;
  }

  void add_gain(const Access& access, int factor) {
    if (is_present(access)) images_[access.buffer].gain += factor * numel_of(access);
  }

  template <class K>
  void weigh_convolution(const Call& call, const Access& weight, const Access& first,
                         const Access& second) {
    const std::int64_t outputs = weight.sizes[0] / params_of<K>(call).groups;
    const bool is_depthwise = outputs == 1 && weight.sizes[1] == 1;
    // Narrow groups have their vectors along the rows too.
    const int factor = is_depthwise ? 2 : outputs < kFewestChannels ? -1 : 1;
    add_gain(first, factor);
    add_gain(second, factor);
    add_gain(weight, -2);
  }

  // Puts the call's images that can change in one set. Gives one of them, or null.
  const Access* join_sets(const Call& call) {
    const Access* free = nullptr;
    for_each_access(call, [&](const Access& access) {
      if (!images_[access.buffer].shape) return;
      if (free != nullptr) images_[leader_of(access.buffer)].leader = leader_of(free->buffer);
      free = &access;
    });
    return free;
  }

  void weigh_rows(const Call& call) {
    const Access* free = join_sets(call);
    if (free == nullptr) return;
    const std::int64_t count = numel_of(*free);
    bool gains = is_logsumexp(call) && call.inputs[0].sizes[2] == 1;
    for_each_access(call, [&](const Access& access) {
      if (images_[access.buffer].shape) return;
      const std::int64_t distinct = extent(access.sizes, access.strides);
      if (distinct >= count) add_gain(*free, -1);
      gains |= is_density(call) && distinct > 1 && distinct < count;
    });
    if (gains) add_gain(*free, 2);
  }

  void weigh(const Call& call) {
    const auto &out = call.outputs, &in = call.inputs;
    switch (call.kernel) {
      case Kernel::conv_forward:
        return weigh_convolution<kernel::ConvForward>(call, in[1], out[0], in[0]);
      case Kernel::conv_backward_input:
        return weigh_convolution<kernel::ConvBackwardInput>(call, in[1], out[0], in[0]);
      case Kernel::conv_backward_weight:
        return weigh_convolution<kernel::ConvBackwardWeight>(call, out[0], in[0], in[1]);
      default: break;
    }
    if (!follows_its_operands(call.kernel)) {
      return for_each_access(call, [&](const Access& access) { add_gain(access, -2); });
    }
    const Access* free = join_sets(call);
    if (free == nullptr) return;
    // An image whose layout is settled would need a pass to transpose it, or else no longer.
    for_each_access(call, [&](const Access& access) {
      if (images_[access.buffer].shape || access.sizes.size() != free->sizes.size()) return;
      if (access.sizes.size() < 3 ||
          extent(access.sizes, access.strides) <= access.sizes[0] * access.sizes[1])
        return;
      if (access.sizes[1] > 1) add_gain(*free, access.strides[1] == 1 ? 1 : -3);
    });
  }

  Trace& trace_;
  bool turns_rows_;
  std::vector<Image> images_;
};

// The length of the rows in memory, if a product with a vector reads all of a tall, thin constant.
std::int64_t thin_constant_width(const Trace& trace, const Call& call, const Access& matrix) {
  if (call.kernel != Kernel::matmul || matrix.sizes.size() != 2 || numel_of(matrix) <= kTinyCount ||
      !is_constant(trace.buffers[matrix.buffer]) || !covers_buffer(trace, matrix) ||
      std::ranges::min(call.outputs[0].sizes) > 1) {
    return 0;
  }
  const std::int64_t width = matrix.sizes[matrix.strides[0] == 1 ? 0 : 1];
  return width > 1 && width < kShortRow && numel_of(matrix) >= width * kShortRow ? width : 0;
}

}  // namespace

void turn_thin_constants(Trace& trace) {
  constexpr std::int64_t kUnread = -1;
  std::vector<std::int64_t> widths(trace.buffers.size(), kUnread);  // 0 if it stays as it is
  for (const Call& call : trace.calls) {
    for_each_access(call, [&](const Access& access) {
      const std::int64_t own = thin_constant_width(trace, call, access);
      std::int64_t& width = widths[access.buffer];
      width = width == kUnread || width == own ? own : 0;
    });
  }
  std::map<std::pair<int, int>, int> turned;  // by buffer and dtype
  for (Call& call : trace.calls) {
    for_each_access(call, [&](Access& matrix) {
      const std::int64_t width = widths[matrix.buffer];
      if (width <= 0) return;
      const Access source = matrix;
      for (std::int64_t& stride : matrix.strides)
        stride = stride == 1 ? numel_of(source) / width : 1;
      const auto [entry, is_new] =
          turned.try_emplace({source.buffer, static_cast<int>(source.dtype)}, trace.buffers.size());
      matrix.buffer = entry->second;
      if (!is_new) return;
      trace.buffers.push_back({Buffer::Role::Temporary, trace.buffers[source.buffer].bytes, {}});
      run_on_initial_contents(trace, {Kernel::copy, {}, {matrix}, {source}});
    });
  }
}

int choose_layouts(Trace& trace) {
  const auto convolves = [](const Call& call) {
    return call.kernel == Kernel::conv_forward || call.kernel == Kernel::conv_backward_input;
  };
  if (std::ranges::none_of(trace.calls, convolves)) return 0;
  return LayoutChooser(trace, LayoutChooser::Goal::ChannelsLast).run();
}

void turn_short_rows(Trace& trace) {
  const auto is_large = [](const Access& output) { return numel_of(output) > kTinyCount; };
  const auto may_gain = [&](const Call& call) {
    return is_logsumexp(call) || (is_density(call) && std::ranges::any_of(call.outputs, is_large));
  };
  if (std::ranges::none_of(trace.calls, may_gain)) return;
  LayoutChooser(trace, LayoutChooser::Goal::TurnedRows).run();
}

}  // namespace steppe::detail
