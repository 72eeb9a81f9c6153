#include "steppe/ops/nn/activation/softmax.h"

#include "bindings/runtime/binder.h"
#include "steppe/ops/nn/activation/activation.h"

namespace steppe::python {
namespace {

template <auto normalize>
Tensor with_optional_dim(const Tensor& input, std::optional<std::int64_t> dim, int stacklevel,
                         std::optional<DType> dtype) {
  if (dim) return normalize(input, *dim, dtype);
  // PyTorch's levels count two Python frames that a call of ours lacks.
  if (PyErr_WarnEx(PyExc_UserWarning, "softmax: an implicit dimension is deprecated; pass dim",
                   stacklevel - 2) < 0) {
    throw nb::python_error();
  }
  return normalize(input, input.dim() < 2 || input.dim() == 3 ? 0 : 1, dtype);
}

template <auto normalize>
void bind_normalizer(Binder& bind, const char* name, const char* doc) {
  bind.function_and_method(name, normalize, "input"_a, "dim"_a, "dtype"_a = nb::none(), doc);
  bind.functional(name, &with_optional_dim<normalize>, "input"_a, "dim"_a = nb::none(),
                  "_stacklevel"_a = 3, "dtype"_a = nb::none(), doc);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_normalizer<&softmax>(bind, "softmax", "Gives exp(input), scaled to sum to 1 along `dim`.");
  bind.functional("softmin", &with_optional_dim<&softmin>, "input"_a, "dim"_a = nb::none(),
                  "_stacklevel"_a = 3, "dtype"_a = nb::none(), "Gives softmax(-input).");
  bind_normalizer<&log_softmax>(bind, "log_softmax",
                                "Gives the logarithm of softmax, without overflow or underflow.");
}

}  // namespace steppe::python
