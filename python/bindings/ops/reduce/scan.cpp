#include "steppe/ops/reduce/scan.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  const auto accumulation = [&](const char* name, decltype(&cumsum) op, const char* doc) {
    bind.function_and_method(name, op, "input"_a, "dim"_a, nb::kw_only(), "dtype"_a = nb::none(),
                             doc);
    bind.method(
        detail::join({name, "_"}).c_str(),
        [op, name](const Tensor& self, std::int64_t dim, OptionalDType dtype) {
          if (dtype && dtype != self.dtype()) {
            detail::fail(name, "_: dtype is ", *dtype, ", but the tensor has ", self.dtype());
          }
          return copy_(self, op(self.requires_grad() ? clone(self) : self, dim, self.dtype()));
        },
        "self"_a, "dim"_a, nb::kw_only(), "dtype"_a = nb::none(),
        detail::join({"`", name, "`, in place."}).c_str());
  };
  accumulation("cumsum", cumsum, "The running sum along `dim`. Integers give int64.");
  accumulation("cumprod", cumprod, "The running product along `dim`. Integers give int64.");
  bind.kind = OpKind::Other;
  bind.function_and_method("logcumsumexp", logcumsumexp, "input"_a, "dim"_a,
                           "log(cumsum(exp(input))) along `dim`, with no overflow on the way.");

  const auto extreme = [&](const char* name, decltype(&cummax) op) {
    bind.function_and_method(
        name,
        [op](const Tensor& input, std::int64_t dim) {
          const ValuesAndIndices result = op(input, dim);
          return named_pair(result.values, result.indices);
        },
        "input"_a, "dim"_a,
        "The running extreme along `dim` and where it was last seen, as (values, indices).");
  };
  extreme("cummax", cummax);
  extreme("cummin", cummin);

  bind.function_and_method("diff", diff, "input"_a, "n"_a = 1, "dim"_a = -1,
                           "prepend"_a = nb::none(), "append"_a = nb::none(),
                           "The differences of neighbours along `dim`, taken `n` times.");
}

}  // namespace steppe::python
