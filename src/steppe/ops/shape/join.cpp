#include "steppe/ops/shape/join.h"

#include <algorithm>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kCat{"cat", "CatBackward0"};
constexpr Op kStack{"stack", "StackBackward0"};

DType joined_dtype(const char* op, const std::vector<Tensor>& tensors) {
  DType dtype = tensors[0].dtype();
  for (const Tensor& tensor : tensors) {
    dtype = promote_types(dtype, tensor.dtype());
    if (tensor.device() != tensors[0].device()) {
      fail(op, ": expected all tensors on the same device, but got ", tensors[0].device(), " and ",
           tensor.device());
    }
  }
  return dtype;
}

template <class Gradient>
void record_join(const char* node_name, const Tensor& result, const std::vector<Tensor>& tensors,
                 Gradient gradient) {
  if (!is_grad_enabled() || std::ranges::none_of(tensors, requires_grad)) return;
  SmallVector<TensorRef, 8> inputs;
  for (const Tensor& tensor : tensors) inputs.emplace_back(tensor);
  record(node_name, {result}, inputs, {}, std::move(gradient));
}

// Programs start a growing result from `tensor([])`, so that shape joins with any other.
bool is_placeholder(const Tensor& tensor) { return tensor.dim() == 1 && tensor.numel() == 0; }

// Whether pieces that alternate in the result every `run` elements would each visit all of its
// cache lines.
bool interleaves_finely(const Tensor& result, std::int64_t count, std::int64_t run) {
  constexpr std::int64_t kLeastPiece = 512, kLongestBytes = 32;
  if (!result.device().is_cpu() || count < 2 || result.numel() < count * kLeastPiece) return false;
  return run == 1 || (count >= 4 && run * element_size(result.dtype()) <= kLongestBytes);
}

// Lays pieces of one shape end to end, and then transposes them all at once. In the result they
// have the given strides, and start `run` elements apart.
void interleave(const Tensor& result, const std::vector<Tensor>& tensors, Dims strides,
                std::int64_t run) {
  const Tensor& model = tensors[0];
  const Dims own[] = {Dims(model.strides())};
  Dims sizes(model.sizes()), packed = strides_following(sizes, own);
  const Tensor pile = allocate({result.numel()}, result.dtype(), result.device());
  const Tensor slot = alias(pile, sizes, packed, 0);
  for (const Tensor& tensor : tensors) {
    launch<kernel::Copy>({slot}, {tensor});
    slot.impl().offset += model.numel();
  }
  sizes.push_back(std::ssize(tensors));
  packed.push_back(model.numel());
  strides.push_back(run);
  launch<kernel::Copy>({alias(result, sizes, strides, 0)}, {alias(pile, sizes, packed, 0)});
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim) {
  if (has_op_mode()) return call_in_mode(kCat, cat, tensors, dim);
  if (tensors.empty()) fail<ErrorKind::Value>("cat: expected a non-empty list of tensors");
  const auto found = std::ranges::find_if_not(tensors, is_placeholder);
  const Tensor& model = found == tensors.end() ? tensors[0] : *found;
  if (model.dim() == 0) fail("cat: 0-d tensors cannot be concatenated. Use stack.");
  const int d = wrap_dim("cat", found == tensors.end() ? 0 : dim, model.dim());

  Dims sizes(model.sizes());
  Dims lengths;
  std::int64_t total = 0;
  bool channels_last = true;
  for (const Tensor& tensor : tensors) {
    const bool skipped = is_placeholder(tensor);
    sizes[d] = !skipped && tensor.dim() == model.dim() ? tensor.sizes()[d] : 0;
    if (!skipped && tensor.sizes() != sizes) {
      fail("cat: sizes must match except in dimension ", d, ", but got ", model.sizes(),
           " and, for ", "tensor ", lengths.size(), ", ", tensor.sizes());
    }
    if (__builtin_add_overflow(total, sizes[d], &total)) fail("cat: the result's size overflows");
    lengths.push_back(sizes[d]);
    channels_last = channels_last && suggests_channels_last(tensor.sizes(), tensor.strides());
  }
  sizes[d] = total;
  Tensor result = allocate(sizes, channels_last, joined_dtype("cat", tensors), model.device());

  const std::int64_t run = lengths[0] * result.strides()[d];
  if (interleaves_finely(result, std::ssize(tensors), run) && result.dim() < kMaxDims &&
      std::ranges::count(lengths, lengths[0]) == std::ssize(lengths)) {
    interleave(result, tensors, Dims(result.strides()), run);
  } else {
    std::int64_t offset = 0;
    for (const Tensor& tensor : tensors) {
      if (tensor.numel() == 0) continue;
      launch<kernel::Copy>({alias(result, tensor.sizes(), result.strides(), offset)}, {tensor});
      offset += tensor.sizes()[d] * result.strides()[d];
    }
  }
  record_join(kCat.node_name, result, tensors, [d, lengths](Backward& b) {
    std::int64_t start = 0;
    for (std::size_t i = 0; i < lengths.size(); start += lengths[i++]) {
      if (!b.wants(i)) continue;
      b.give(i, lengths[i] == 0 ? zero_gradient(b.input_type(i))
                                : slice(b.grad(), d, start, start + lengths[i]));
    }
  });
  return result;
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim) {
  if (has_op_mode()) return call_in_mode(kStack, stack, tensors, dim);
  if (tensors.empty()) fail("stack: expected a non-empty list of tensors");
  const Tensor& model = tensors[0];
  const int d = wrap_dim("stack", dim, model.dim() + 1);
  const std::int64_t count = std::ssize(tensors);
  for (std::int64_t i = 1; i < count; ++i) {
    if (tensors[i].sizes() == model.sizes()) continue;
    fail("stack: expected tensors of equal size, but got ", model.sizes(), " at entry 0 and ",
         tensors[i].sizes(), " at entry ", i);
  }
  Dims sizes(model.sizes());
  sizes.insert(d, count);
  const bool channels_last = std::ranges::all_of(tensors, [&](const Tensor& tensor) {
    const bool possible = sizes.size() == 4 || sizes.size() == 5;
    if (!possible || tensor.is_contiguous()) return false;
    const Tensor piece = unsqueeze(detach(tensor), d);
    return suggests_channels_last(piece.sizes(), piece.strides());
  });
  Tensor result = allocate(sizes, channels_last, joined_dtype("stack", tensors), model.device());

  Dims strides(result.strides());
  strides.erase(d);
  const std::int64_t run = result.strides()[d];
  if (interleaves_finely(result, count, run)) {
    interleave(result, tensors, strides, run);
  } else {
    const Tensor slot = alias(result, model.sizes(), strides, 0);
    for (const Tensor& tensor : tensors) {
      launch<kernel::Copy>({slot}, {tensor});
      slot.impl().offset += run;
    }
  }
  record_join(kStack.node_name, result, tensors, [d, count](Backward& b) {
    for (std::int64_t i = 0; i < count; ++i) {
      if (b.wants(i)) b.give(i, select(b.grad(), d, i));
    }
  });
  return result;
}

Tensor repeat(const Tensor& input, IntList repeats) {
  const int lead = static_cast<int>(repeats.size()) - input.dim();
  if (lead < 0 || std::ranges::any_of(repeats, [](std::int64_t count) { return count < 0; })) {
    fail("repeat: expected a count that is not negative for each dimension of shape ",
         input.sizes(), ", but got ", repeats);
  }
  Dims spaced;
  Dims tiled;
  Dims merged;
  for (int d = 0; d < std::ssize(repeats); ++d) {
    const std::int64_t size = d < lead ? 1 : input.sizes()[d - lead];
    spaced.append(IntList{1, size});
    tiled.append(IntList{repeats[d], size});
    merged.push_back(checked_numel("repeat", {repeats[d], size}));
  }
  return view(clone(expand(view(input, spaced), tiled), MemoryFormat::Contiguous), merged);
}

}  // namespace steppe
