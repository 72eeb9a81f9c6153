#include "steppe/ops/detail/inplace.h"

#include "steppe/graph/graph.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::detail {

bool repeats_elements(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  const IntList sizes = tensor.sizes();
  const IntList strides = tensor.strides();
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 1) continue;
    std::int64_t inner_reach = 0;
    for (std::size_t other = 0; other < sizes.size(); ++other) {
      if (other != d && strides[other] <= strides[d]) {
        inner_reach += (sizes[other] - 1) * strides[other];
      }
    }
    if (inner_reach >= strides[d]) return true;
  }
  return false;
}

namespace {

void check_grad_fn_can_change(const char* op, const Tensor& target) {
  const Tensor base = base_of(target);
  const Tensor& root = base.defined() ? base : target;
  if (root.requires_grad() && !grad_fn_of(root)) {
    fail(op, base.defined() ? ": a view of a leaf" : ": a leaf",
         " tensor that requires grad is being used in an in-place operation");
  }
  if (!base.defined()) return;
  if (target.impl().view_kind == ViewKind::MadeWithoutGrad) {
    fail(op, ": a view made under no_grad is being modified in place with grad mode on. ",
         "Make the view and modify it in the same mode.");
  }
  if (target.impl().view_kind == ViewKind::OneOfSeveral) {
    fail(op, ": a view that a custom function returned is being modified in place, which would ",
         "bypass its backward. Clone it first.");
  }
  if (repeats_elements(base)) fail(op, ": elements of the target's base share memory");
}

}  // namespace

void check_writable(const char* op, const Tensor& target, bool recording) {
  if (repeats_elements(target)) {
    fail(op, ": more than one element of the written-to tensor (shape ", target.sizes(),
         ", strides ", target.strides(), ") refers to a single memory location. Clone it first.");
  }
  const TensorImpl& impl = target.impl();
  if (impl.storage->is_read_only())
    fail(op, ": the target views read-only memory. Clone it first.");
  if (recording || (impl.base && impl.base->requires_grad && is_grad_enabled())) {
    check_grad_fn_can_change(op, target);
  }
}

Tensor apart_from(const Tensor& target, const Tensor& source) {
  return may_overlap(target, source) ? clone(source) : source;
}

void rewrite_grad_fn(const Tensor& target) {
  const Tensor base = base_of(target);
  if (!base.defined()) {
    ++target.impl().grad_fn_epoch;
    return;
  }
  if (!target.requires_grad()) return;
  // The new base is the old one outside the window, and the view's new value inside it.
  record("CopySlices", {base}, {base, target}, {},
         [window = window_in_base(target, base), sizes = Dims(target.sizes())](Backward& b) {
           const bool reusable = is_exclusive(b.grad()) && has_strides(b.grad(), window.layout);
           Tensor grad = reusable ? b.grad() : copy_with_strides(b.grad(), window.layout);
           if (b.wants(1)) b.give(1, clone(view_window(grad, sizes, window)));
           if (!b.wants(0)) return;
           zero_(view_window(grad, sizes, window));
           b.give(0, std::move(grad));
         });
  ++base.impl().grad_fn_epoch;
}

}  // namespace steppe::detail
