#include "steppe/ops/linalg/products.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "steppe/autograd/autograd.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/autocast.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

// Alone among in-place ops, PyTorch's addbmm_ grows a target that broadcasts to the result.
Tensor addbmm_growing(const Tensor& self, const Tensor& batch1, const Tensor& batch2, Scalar beta,
                      Scalar alpha) {
  const bool grows = batch1.dim() == 3 && batch2.dim() == 3 &&
                     self.sizes() != IntList{batch1.size(1), batch2.size(2)};
  const bool is_fixed = detail::base_of(self).defined() ||
                        (self.requires_grad() && !(is_grad_enabled() && detail::grad_fn_of(self)));
  if (!grows || is_fixed) return addbmm_(self, batch1, batch2, beta, alpha);
  detail::note_unrepeatable("resizes a tensor");
  const detail::NoAutocast off;
  const Tensor result = addbmm(self, batch1, batch2, beta, alpha);
  set_data(detach_(self), detach(result));
  if (result.requires_grad()) detail::set_grad_fn(self, detail::edge_to(result));
  return self;
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.function_and_method("kron", kron, "input"_a, "other"_a, "The Kronecker product.");
  bind.function_and_method("inner", inner, "input"_a, "other"_a,
                           "Sums products over the last dimension of both.");
  bind.function_and_method("ger", outer, "input"_a, "vec2"_a, "The same as `outer`.");
  bind.function_and_method("addr", addr, "input"_a, "vec1"_a, "vec2"_a, nb::kw_only(), "beta"_a = 1,
                           "alpha"_a = 1, "`addmm` for the outer product of two vectors.");
  bind.function_and_method("addbmm", addbmm, "input"_a, "batch1"_a, "batch2"_a, nb::kw_only(),
                           "beta"_a = 1, "alpha"_a = 1,
                           "`addmm` for the sum of a batch of products.");
  bind.functional(
      "grouped_mm",
      [](const Tensor& mat_a, const Tensor& mat_b, const Tensor& offs, const Tensor& bias,
         OptionalDType out_dtype) {
        if (bias.defined() || out_dtype.value_or(mat_a.dtype()) != mat_a.dtype()) {
          detail::fail("grouped_mm: takes no bias, and no out_dtype but that of mat_a");
        }
        return grouped_mm(mat_a, mat_b, offs);
      },
      "mat_a"_a, "mat_b"_a, nb::kw_only(), "offs"_a = nb::none(), "bias"_a = nb::none(),
      "out_dtype"_a = nb::none(), "A matrix product for each group. `offs` has the groups' ends.");

  const auto in_place = [&](const char* name, decltype(&addmm_) op, const char* first,
                            const char* second) {
    bind.method(detail::join({name, "_"}).c_str(), op, "self"_a, nb::arg(first), nb::arg(second),
                nb::kw_only(), "beta"_a = 1, "alpha"_a = 1,
                detail::join({"`", name, "`, in place."}).c_str());
  };
  in_place("addmm", addmm_, "mat1", "mat2");
  in_place("addmv", addmv_, "mat", "vec");
  in_place("addr", addr_, "vec1", "vec2");
  in_place("addbmm", addbmm_growing, "batch1", "batch2");
  in_place("baddbmm", baddbmm_, "batch1", "batch2");
}

}  // namespace steppe::python
