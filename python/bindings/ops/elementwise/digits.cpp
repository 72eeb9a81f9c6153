#include "steppe/ops/elementwise/digits.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  using Binary = Tensor (*)(const Tensor&, const Tensor&);
  const auto binary = [&](const char* name, Binary op, Binary op_, const char* doc) {
    bind.function_and_method(name, op, "input"_a, "other"_a, doc);
    bind.function_and_method(detail::join({name, "_"}).c_str(), op_, "input"_a, "other"_a,
                             detail::join({"`", name, "`, in place."}).c_str());
  };
  binary("ldexp", ldexp, ldexp_, "input * 2 ** other.");
  binary("nextafter", nextafter, nextafter_, "The next number of the dtype, towards `other`.");
  binary("gcd", gcd, gcd_, "The greatest common divisor of integers.");
  binary("lcm", lcm, lcm_, "The least common multiple of integers.");
  bind.function_and_method(
      "frexp",
      [](const Tensor& input) {
        const auto [mantissa, exponent] = frexp(input);
        return named_tuple("MantissaAndExponent", nb::make_tuple(mantissa, exponent));
      },
      "input"_a, "What `ldexp` makes the input of, as (mantissa, exponent).");
}

}  // namespace steppe::python
