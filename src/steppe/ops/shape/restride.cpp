#include "steppe/ops/shape/restride.h"

#include <algorithm>

#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/factory.h"

namespace steppe {

namespace {

Window unfolded(IntList layout, int dim, std::int64_t step) {
  Window window{Dims(layout), Dims(layout), 0};
  window.strides.push_back(layout.empty() ? 1 : layout[dim]);
  if (!layout.empty()) window.strides[dim] *= step;
  return window;
}

void check_inside_storage(const Tensor& input, IntList sizes, IntList strides,
                          std::int64_t offset) {
  if (sizes.size() != strides.size() || offset < 0 ||
      std::ranges::any_of(strides, [](std::int64_t stride) { return stride < 0; })) {
    fail("as_strided: expected a stride for each size in ", sizes,
         " and an offset, none negative, ", "but got ", strides, " and ", offset);
  }
  if (checked_numel("as_strided", sizes) == 0) return;
  const auto held =
      static_cast<std::int64_t>(input.impl().storage->bytes()) / element_size(input.dtype());
  std::int64_t last = offset;
  bool overflows = false;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    std::int64_t reach = 0;
    overflows |= __builtin_mul_overflow(sizes[d] - 1, strides[d], &reach) ||
                 __builtin_add_overflow(last, reach, &last);
  }
  if (overflows || last >= held) {
    fail("as_strided: sizes ", sizes, ", strides ", strides, " and offset ", offset,
         " are out of bounds for a storage of ", held, " elements");
  }
}

// The gradient is laid into a model of the storage, and read back as the input views that.
// Elements of the input that share a place share its gradient.
Tensor gradient_through_storage(const Tensor& grad, const Window& written, IntList input_sizes,
                                const Window& read) {
  const std::int64_t span = std::max(written.offset + extent(grad.sizes(), written.strides),
                                     read.offset + extent(input_sizes, read.strides));
  const TensorOptions options{.dtype = grad.dtype(), .device = grad.device()};
  const Tensor sums = zeros({span}, options);
  add_to_window(sums, grad, written);
  Tensor gradient = view_window(sums, input_sizes, read);
  if (!repeats_elements(gradient)) return gradient;
  const Tensor sharers = zeros({span}, options);
  add_to_window(sharers, ones(input_sizes, options), read);
  return gradient / view_window(sharers, input_sizes, read);
}

}  // namespace

Tensor unfold(const Tensor& input, std::int64_t dim, std::int64_t size, std::int64_t step) {
  const int d = wrap_dim("unfold", dim, input.dim());
  const std::int64_t length = input.dim() > 0 ? input.size(d) : 1;
  if (size < 0 || size > length || step <= 0) {
    fail("unfold: expected a size from 0 to ", length, " and a positive step, but got ", size,
         " and ", step);
  }
  step = std::min(step, length + 1);  // so that a stride cannot overflow
  Dims sizes(input.sizes());
  if (input.dim() > 0) sizes[d] = (length - size) / step + 1;
  sizes.push_back(size);
  checked_numel("unfold", sizes);
  Tensor result =
      alias(input, sizes, unfolded(input.strides(), d, step).strides, input.storage_offset());
  mark_view(result, input);
  if (wants_grad(input)) {
    record("UnfoldBackward0", {result}, {input}, {},
           [window = unfolded(contiguous_strides(input.sizes()), d, step)](Backward& b) {
             b.give_window(0, b.grad(), window);
           });
  }
  return result;
}

Tensor as_strided(const Tensor& input, IntList sizes, IntList strides,
                  std::optional<std::int64_t> storage_offset) {
  if (storage_offset) note_unrepeatable("gives as_strided a storage offset");
  std::int64_t offset = storage_offset.value_or(input.storage_offset());
  check_inside_storage(input, sizes, strides, offset);
  if (std::ranges::count(sizes, 0) > 0) offset = input.storage_offset();
  Tensor result = alias(input, sizes, strides, offset);
  mark_view(result, input);
  if (!wants_grad(input)) return result;
  const std::int64_t start = std::min(offset, input.storage_offset());
  record("AsStridedBackward0", {result}, {input}, {},
         [written = Window{{1}, Dims(strides), offset - start},
          read = Window{{1}, Dims(input.strides()), input.storage_offset() - start}](Backward& b) {
           b.give(0, gradient_through_storage(b.grad(), written, b.input_sizes(0), read));
         });
  return result;
}

Tensor view_as_dtype(const Tensor& input, DType dtype) {
  const std::int64_t from = element_size(input.dtype()), to = element_size(dtype);
  Tensor result = alias(input);
  TensorImpl& impl = result.impl();
  impl.dtype = dtype;
  if (from == to) return result;
  bool fits = input.dim() > 0 && input.stride(-1) == 1 &&
              reinterpret_cast<std::uintptr_t>(input.impl().data()) % to == 0;
  const auto rescale = [&](std::int64_t& count) {
    fits = fits && count * from % to == 0;
    count = count * from / to;
  };
  rescale(impl.offset);
  for (int d = 0; d < input.dim(); ++d)
    rescale(d + 1 < input.dim() ? impl.strides[d] : impl.sizes[d]);
  if (!fits) {
    fail("view: ", input.dtype(), " can be viewed as ", dtype, " only with a contiguous last ",
         "dimension and whole, aligned elements, but got shape ", input.sizes(), ", strides ",
         input.strides(), " and offset ", input.storage_offset());
  }
  impl.refresh_layout();
  return result;
}

}  // namespace steppe
