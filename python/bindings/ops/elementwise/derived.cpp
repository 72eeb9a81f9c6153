#include "steppe/ops/elementwise/derived.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.function_and_method("positive", positive, "input"_a, "The input itself.");
  bind.function("rsub", rsub, "input"_a, "other"_a, "alpha"_a = 1, "other - alpha * input.");
  bind.function_and_method("float_power", float_power, "input"_a, "exponent"_a,
                           "`pow` in float64.");
  bind.method("float_power_", float_power_, "self"_a, "exponent"_a, "`float_power`, in place.");
  bind.function_and_method("logaddexp2", logaddexp2, "input"_a, "other"_a,
                           "log2(2 ** input + 2 ** other), with no overflow on the way.");
  bind.function_and_method("heaviside", heaviside, "input"_a, "values"_a,
                           "0 below zero, 1 above it, and `values` at zero.");
  bind.method("heaviside_", heaviside_, "self"_a, "values"_a, "`heaviside`, in place.");
  bind.method("logical_and_", logical_and_, "self"_a, "other"_a, "`logical_and`, in place.");
  bind.method("logical_or_", logical_or_, "self"_a, "other"_a, "`logical_or`, in place.");
  bind.method("logical_xor_", logical_xor_, "self"_a, "other"_a, "`logical_xor`, in place.");
}

}  // namespace steppe::python
