// Convolutions want their vectors across the channels, and transpose any other image on its way in
// and out. Every kernel takes any strides, so temporaries can have that layout in the first place.
#include <algorithm>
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

std::optional<ImageShape> image_shape_of(const Trace& trace, const Access& access) {
  if (access.sizes.size() < 3 || access.sizes[1] < kFewestChannels) return std::nullopt;
  const Buffer& buffer = trace.buffers[access.buffer];
  if (buffer.role != Buffer::Role::Temporary || is_constant(buffer) ||
      !covers_buffer(trace, access) || numel_of(access) == 0) {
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

class LayoutChooser {
 public:
  explicit LayoutChooser(Trace& trace) : trace_(trace), images_(trace.buffers.size()) {}

  int run() {
    for (const Call& call : trace_.calls) {
      for_each_access(call, [&](const Access& access) { note_shape(access); });
    }
    for (const Call& call : trace_.calls) {
      for_each_access(call, [&](const Access& access) {
        if (!translate(access)) images_[access.buffer].shape.reset();
      });
    }
    for (int i = 0; i < std::ssize(images_); ++i) images_[i].leader = i;
    for (const Call& call : trace_.calls) weigh(call);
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
    image.shape = image_shape_of(trace_, access);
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
    const Access* free = nullptr;
    for_each_access(call, [&](const Access& access) {
      if (!images_[access.buffer].shape) return;
      if (free != nullptr) images_[leader_of(access.buffer)].leader = leader_of(free->buffer);
      free = &access;
    });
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
  std::vector<Image> images_;
};

}  // namespace

int choose_layouts(Trace& trace) {
  const auto convolves = [](const Call& call) {
    return call.kernel == Kernel::conv_forward || call.kernel == Kernel::conv_backward_input;
  };
  return std::ranges::any_of(trace.calls, convolves) ? LayoutChooser(trace).run() : 0;
}

}  // namespace steppe::detail
