#include "bindings/ops/shape/pad.h"

#include <string_view>

#include "bindings/runtime/binder.h"

namespace steppe::python {

PadMode pad_mode_named(std::string_view name) {
  if (name == "constant") return PadMode::Constant;
  if (name == "reflect") return PadMode::Reflect;
  if (name == "replicate") return PadMode::Replicate;
  if (name == "circular") return PadMode::Circular;
  detail::fail<ErrorKind::NotImplemented>(
      "pad: expected the mode constant, reflect, replicate or circular, but got \"", name, "\"");
}

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind.functional(
      "pad",
      [](const Tensor& input, IntList amounts, const char* mode, std::optional<Scalar> value) {
        return pad(input, amounts, pad_mode_named(mode), value.value_or(0));
      },
      "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none(),
      "Pads by a pair (before, after) for each dimension, starting from the last. A negative "
      "amount crops. The mode is \"constant\", \"reflect\", \"replicate\" or \"circular\".");
  bind.function_and_method("flip", &flip, "input"_a, "dims"_a,
                           "A copy with the order along `dims` reversed.");
  bind.make_variadic("flip");
}

}  // namespace steppe::python
