#include "steppe/autograd/reshape_in_place.h"

#include "steppe/autograd/autograd.h"
#include "steppe/core/function_ref.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

using namespace detail;

namespace {

Tensor become(const char* op, const Tensor& tensor, FunctionRef<Tensor()> make_view) {
  const bool computed = grad_fn_of(tensor) != nullptr;
  if (wants_grad(tensor) && !computed) {
    fail(op, ": a leaf tensor that requires grad is being used in an in-place operation");
  }
  // A grad_fn must give gradients of the new shape, whatever the mode.
  const GradMode mode(computed);
  const Tensor view = make_view();
  Leaf* leaf = existing_leaf(tensor);
  if (leaf && !computed) {
    set_data(tensor, view);
    return tensor;
  }
  TensorImpl& impl = tensor.impl();
  impl.sizes = view.impl().sizes;
  impl.strides = view.impl().strides;
  impl.refresh_layout();
  if (computed) set_grad_fn(tensor, edge_to(view));
  if (leaf) {
    leaf->grad = {};
    leaf->describe(tensor);
  }
  return tensor;
}

}  // namespace

Tensor t_(const Tensor& input) {
  return become("t_", input, [&] { return t(input); });
}

Tensor transpose_(const Tensor& input, std::int64_t dim0, std::int64_t dim1) {
  return become("transpose_", input, [&] { return transpose(input, dim0, dim1); });
}

Tensor squeeze_(const Tensor& input) {
  return become("squeeze_", input, [&] { return squeeze(input); });
}

Tensor squeeze_(const Tensor& input, IntList dims) {
  return become("squeeze_", input, [&] { return squeeze(input, dims); });
}

Tensor unsqueeze_(const Tensor& input, std::int64_t dim) {
  return become("unsqueeze_", input, [&] { return unsqueeze(input, dim); });
}

}  // namespace steppe
