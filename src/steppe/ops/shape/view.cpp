// Views that rearrange a whole tensor.
#include "steppe/ops/shape/view.h"

#include <algorithm>

#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

namespace {

// `result` is an alias of `input` whose sizes and strides have been edited.
template <class Gradient>
Tensor finish_view(const char* node_name, Tensor result, const Tensor& input, Gradient gradient) {
  result.impl().refresh_layout();
  mark_view(result, input);
  if (wants_grad(input)) record(node_name, {result}, {input}, {}, std::move(gradient));
  return result;
}

Tensor finish_reshape(const char* node_name, Tensor result, const Tensor& input) {
  return finish_view(node_name, std::move(result), input,
                     [](Backward& b) { b.give(0, reshape(b.grad(), b.input_sizes(0))); });
}

Tensor swap_dims(const char* node_name, const Tensor& input, int first, int second) {
  Tensor result = alias(input);
  if (first != second) {
    std::swap(result.impl().sizes[first], result.impl().sizes[second]);
    std::swap(result.impl().strides[first], result.impl().strides[second]);
  }
  return finish_view(node_name, std::move(result), input, [first, second](Backward& b) {
    b.give(0, transpose(b.grad(), first, second));
  });
}

Dims resolve_sizes(const char* op, IntList requested, std::int64_t numel) {
  Dims sizes(requested);
  auto* unknown = std::ranges::find(sizes, -1);
  if (unknown != sizes.end()) *unknown = 1;
  bool valid = std::ranges::none_of(sizes, [](std::int64_t size) { return size < 0; });
  if (valid) {
    const std::int64_t known = checked_numel(op, sizes);
    valid = unknown == sizes.end() ? known == numel : known > 0 && numel % known == 0;
    if (valid && unknown != sizes.end()) *unknown = numel / known;
  }
  if (!valid) fail(op, ": shape ", requested, " is invalid for input of size ", numel);
  return sizes;
}

// A run of dimensions that steps through memory evenly may be divided anew; a size may not straddle
// two runs. Returns false if one would.
bool find_view_strides(const Tensor& input, IntList sizes, Dims& strides) {
  const IntList old_sizes = input.sizes();
  const IntList old_strides = input.strides();
  if (input.numel() == 0 || input.dim() == 0) {
    strides = sizes == old_sizes ? Dims(old_strides) : contiguous_strides(sizes);
    return true;
  }
  strides.resize(sizes.size());
  int next = static_cast<int>(sizes.size()) - 1;
  for (int d = input.dim() - 1; d >= 0;) {
    const std::int64_t step = old_strides[d];
    std::int64_t run = old_sizes[d--];
    while (d >= 0 && (old_sizes[d] == 1 || old_strides[d] == run * step)) run *= old_sizes[d--];
    std::int64_t taken = 1;
    for (; next >= 0 && (taken < run || sizes[next] == 1); --next) {
      strides[next] = taken * step;
      taken *= sizes[next];
    }
    if (taken != run) return false;
  }
  return true;
}

// Undefined if the strides do not allow it.
Tensor try_view(const Tensor& input, IntList sizes) {
  Dims strides;
  if (!find_view_strides(input, sizes, strides)) return {};
  return finish_reshape("ViewBackward0", alias(input, sizes, strides, input.storage_offset()),
                        input);
}

Tensor view_or_copy(const Tensor& input, IntList sizes) {
  if (Tensor result = try_view(input, sizes); result.defined()) return result;
  Tensor result = try_view(clone(input, MemoryFormat::Contiguous), sizes);
  // Nothing else holds the copy, so the result is a tensor of its own.
  result.impl().base = {};
  result.impl().view_kind = ViewKind::Tracked;
  return result;
}

Tensor squeeze_where(const Tensor& input, std::uint64_t mask) {
  Tensor result = alias(input);
  for (int d = input.dim() - 1; d >= 0; --d) {
    if (!(mask >> d & 1) || input.sizes()[d] != 1) continue;
    result.impl().sizes.erase(d);
    result.impl().strides.erase(d);
  }
  return finish_reshape("SqueezeBackward0", std::move(result), input);
}

}  // namespace

Tensor transpose(const Tensor& input, std::int64_t dim0, std::int64_t dim1) {
  return swap_dims("TransposeBackward0", input, wrap_dim("transpose", dim0, input.dim()),
                   wrap_dim("transpose", dim1, input.dim()));
}

Tensor t(const Tensor& input) {
  if (input.dim() > 2) fail("t: expected at most 2 dimensions, but got shape ", input.sizes());
  return swap_dims("TBackward0", input, 0, input.dim() == 2 ? 1 : 0);
}

Tensor permute(const Tensor& input, IntList dims) {
  if (std::ssize(dims) != input.dim()) {
    fail("permute: expected ", input.dim(), " dimensions for shape ", input.sizes(), ", but got ",
         dims);
  }
  dim_mask("permute", dims, input.dim());
  Tensor result = alias(input);
  Dims inverse(dims);
  for (int d = 0; d < input.dim(); ++d) {
    const int from = wrap_dim("permute", dims[d], input.dim());
    result.impl().sizes[d] = input.sizes()[from];
    result.impl().strides[d] = input.strides()[from];
    inverse[from] = d;
  }
  return finish_view("PermuteBackward0", std::move(result), input,
                     [inverse](Backward& b) { b.give(0, permute(b.grad(), inverse)); });
}

Tensor movedim(const Tensor& input, IntList source, IntList destination) {
  if (source.size() != destination.size()) {
    fail("movedim: source ", source, " and destination ", destination, " differ in length");
  }
  const std::uint64_t moved = dim_mask("movedim", source, input.dim());
  dim_mask("movedim", destination, input.dim());
  Dims order(input.dim(), -1);
  for (std::size_t i = 0; i < source.size() && input.dim() > 0; ++i) {
    order[wrap_dim("movedim", destination[i], input.dim())] =
        wrap_dim("movedim", source[i], input.dim());
  }
  int next = 0;
  for (std::int64_t& from : order) {
    if (from >= 0) continue;
    while (moved >> next & 1) ++next;
    from = next++;
  }
  return permute(input, order);
}

Tensor view(const Tensor& input, IntList sizes) {
  Tensor result = try_view(input, resolve_sizes("view", sizes, input.numel()));
  if (!result.defined()) {
    fail("view: shape ", sizes, " is not compatible with a tensor of shape ", input.sizes(),
         " and strides ", input.strides(), ". Use reshape, which copies when it must.");
  }
  return result;
}

Tensor reshape(const Tensor& input, IntList sizes) {
  return view_or_copy(input, resolve_sizes("reshape", sizes, input.numel()));
}

Tensor flatten(const Tensor& input, std::int64_t start_dim, std::int64_t end_dim) {
  const int first = wrap_dim("flatten", start_dim, input.dim());
  const int last = wrap_dim("flatten", end_dim, input.dim());
  if (first > last) fail("flatten: start_dim ", start_dim, " comes after end_dim ", end_dim);
  if (input.dim() == 0) return reshape(input, {1});
  if (first == last) return input;
  Dims sizes(input.sizes());
  for (int d = last; d > first; --d) {
    sizes[first] *= sizes[d];
    sizes.erase(d);
  }
  return view_or_copy(input, sizes);
}

Tensor unflatten(const Tensor& input, std::int64_t dim, IntList sizes) {
  if (input.dim() == 0 || sizes.empty()) {
    fail("unflatten: cannot divide a dimension of shape ", input.sizes(), " into ", sizes);
  }
  const int d = wrap_dim("unflatten", dim, input.dim());
  Dims all(input.sizes().first(d));
  all.append(resolve_sizes("unflatten", sizes, input.sizes()[d]));
  all.append(input.sizes().subspan(d + 1));
  return view(input, all);
}

Tensor expand(const Tensor& input, IntList sizes) {
  const int lead = static_cast<int>(sizes.size()) - input.dim();
  Dims resolved(sizes);
  for (int d = std::max(lead, 0); d < std::ssize(sizes) && lead >= 0; ++d) {
    if (sizes[d] == -1) resolved[d] = input.sizes()[d - lead];
  }
  if (!broadcasts_to(input.sizes(), resolved)) {
    fail("expand: cannot expand shape ", input.sizes(), " to ", sizes);
  }
  checked_numel("expand", resolved);
  Dims strides(sizes.size());
  for (int d = static_cast<int>(sizes.size()) - 1; d >= 0; --d) {
    if (d >= lead) {
      if (input.sizes()[d - lead] == resolved[d]) strides[d] = input.strides()[d - lead];
    } else if (resolved[d] == 1 && input.dim() > 0) {
      strides[d] = resolved[d + 1] * strides[d + 1];
    }
  }
  return finish_view("ExpandBackward0", alias(input, resolved, strides, input.storage_offset()),
                     input, [](Backward& b) { b.give(0, b.grad()); });
}

Tensor squeeze(const Tensor& input) { return squeeze_where(input, ~std::uint64_t{0}); }

Tensor squeeze(const Tensor& input, IntList dims) {
  return squeeze_where(input, dim_mask("squeeze", dims, input.dim()));
}

Tensor unsqueeze(const Tensor& input, std::int64_t dim) {
  const int d = wrap_dim("unsqueeze", dim, input.dim() + 1);
  Tensor result = alias(input);
  result.impl().sizes.insert(d, 1);
  result.impl().strides.insert(d, d < input.dim() ? input.sizes()[d] * input.strides()[d] : 1);
  if (result.dim() > kMaxDims) checked_numel("unsqueeze", result.sizes());
  return finish_reshape("UnsqueezeBackward0", std::move(result), input);
}

Tensor detach(const Tensor& input) { return alias(input); }

}  // namespace steppe
