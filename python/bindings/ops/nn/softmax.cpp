#include "steppe/ops/nn/activation/softmax.h"

#include "bindings/runtime/binder.h"
#include "steppe/ops/nn/activation/activation.h"

namespace steppe::python {
namespace {

std::int64_t implicit_dim(const Tensor& input, int stacklevel) {
  // PyTorch's levels count two Python frames that a call of ours lacks.
  if (PyErr_WarnEx(PyExc_UserWarning, "softmax: an implicit dimension is deprecated; pass dim",
                   stacklevel - 2) < 0) {
    throw nb::python_error();
  }
  return input.dim() < 2 || input.dim() == 3 ? 0 : 1;
}

void bind_with_optional_dim(Binder& bind, const char* name, decltype(&softmax) op,
                            const char* doc) {
  bind.functional(
      name,
      [op](const Tensor& input, std::optional<std::int64_t> dim, int stacklevel,
           std::optional<DType> dtype) {
        return op(input, dim ? *dim : implicit_dim(input, stacklevel), dtype);
      },
      "input"_a, "dim"_a = nb::none(), "_stacklevel"_a = 3, "dtype"_a = nb::none(), doc);
}

void bind_normalizer(Binder& bind, const char* name, decltype(&softmax) op, const char* doc) {
  bind.function_and_method(name, op, "input"_a, "dim"_a, "dtype"_a = nb::none(), doc);
  bind_with_optional_dim(bind, name, op, doc);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind_normalizer(bind, "softmax", softmax, "Gives exp(input), scaled to sum to 1 along `dim`.");
  bind_with_optional_dim(bind, "softmin", softmin, "Gives softmax(-input).");
  bind_normalizer(bind, "log_softmax", log_softmax,
                  "Gives the logarithm of softmax, without overflow or underflow.");
}

}  // namespace steppe::python
