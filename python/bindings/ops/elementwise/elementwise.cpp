#include <nanobind/stl/string_view.h>

#include <string>

#include "bindings/runtime/binder.h"
#include "steppe/ops/elementwise/math.h"

namespace steppe::python {
namespace {

using Value = const TensorOrScalar&;

// One signature for each kind of op, so that a new op compiles no new template.
struct Ops {
  void unary(const char* name, Tensor (*op)(const Tensor&), Tensor (*op_)(const Tensor&),
             const char* doc) {
    bind.function_and_method(name, op, "input"_a, doc);
    if (op_)
      bind.function_and_method(in_place_name(name).c_str(), op_, "input"_a,
                               in_place_doc(name).c_str());
  }

  void binary(const char* name, Tensor (*op)(Value, Value), Tensor (*op_)(const Tensor&, Value),
              const char* doc, const char* other = "other") {
    bind.function_and_method(name, op, "input"_a, nb::arg(other), doc);
    if (op_)
      bind.method(in_place_name(name).c_str(), op_, "self"_a, nb::arg(other),
                  in_place_doc(name).c_str());
  }

  void scaled(const char* name, Tensor (*op)(Value, Value, Scalar),
              Tensor (*op_)(const Tensor&, Value, Scalar)) {
    bind.function_and_method(name, op, "input"_a, "other"_a, nb::kw_only(), "alpha"_a,
                             "`other` is first multiplied by `alpha`.");
    bind.method(in_place_name(name).c_str(), op_, "self"_a, "other"_a, nb::kw_only(), "alpha"_a);
  }

  void logical(const char* name, Tensor (*op)(const Tensor&, const Tensor&), const char* doc) {
    bind.function_and_method(name, op, "input"_a, "other"_a, doc);
  }

  static std::string in_place_name(const char* name) { return detail::join({name, "_"}); }
  static std::string in_place_doc(const char* name) {
    return detail::join({"`", name, "`, in place."});
  }

  Binder& bind;
};

template <class Op>
Op division(std::optional<std::string_view> mode, Op exact, Op floored, Op truncated) {
  if (mode && mode != "floor" && mode != "trunc") {
    detail::fail("div: expected rounding_mode None, \"trunc\" or \"floor\", but got \"", *mode,
                 "\"");
  }
  return !mode ? exact : mode == "floor" ? floored : truncated;
}

void bind_unary(Ops ops) {
  ops.unary("neg", neg, neg_, "The negative of each element.");
  ops.unary("abs", abs, abs_, "The magnitude of each element.");
  ops.unary("sign", sign, sign_, "-1, 0 or 1, by the sign of each element.");
  ops.unary("square", square, square_, "The square of each element.");
  ops.unary("relu", relu, relu_, "Each element, with negative ones replaced by zero.");
  ops.unary("reciprocal", reciprocal, reciprocal_, "1 / x for each element.");
  ops.unary("sqrt", sqrt, sqrt_, "The square root of each element.");
  ops.unary("rsqrt", rsqrt, rsqrt_, "1 / sqrt(x) for each element.");
  ops.unary("exp", exp, exp_, "e to the power of each element.");
  ops.unary("expm1", expm1, expm1_, "exp(x) - 1, accurate near zero.");
  ops.unary("log", log, log_, "The natural logarithm of each element.");
  ops.unary("log1p", log1p, log1p_, "log(1 + x), accurate near zero.");
  ops.unary("log2", log2, log2_, "The base-2 logarithm of each element.");
  ops.unary("log10", log10, log10_, "The base-10 logarithm of each element.");
  ops.unary("sin", sin, sin_, "The sine of each element.");
  ops.unary("cos", cos, cos_, "The cosine of each element.");
  ops.unary("tanh", tanh, tanh_, "The hyperbolic tangent of each element.");
  ops.unary("sigmoid", sigmoid, sigmoid_, "1 / (1 + exp(-x)) for each element.");
  ops.unary("erf", erf, erf_, "The error function of each element.");
  ops.unary("floor", floor, floor_, "Each element, rounded down.");
  ops.unary("ceil", ceil, ceil_, "Each element, rounded up.");
  ops.unary("round", round, round_,
            "Each element, rounded to the nearest integer, with ties to even.");
  ops.unary("trunc", trunc, trunc_, "Each element, rounded towards zero.");
  ops.unary("bitwise_not", bitwise_not, bitwise_not_, "Each element, with its bits inverted.");
  ops.unary("logical_not", logical_not, nullptr, "Whether each element is zero.");
  ops.unary("isnan", isnan, nullptr, "Whether each element is NaN.");
  ops.unary("isinf", isinf, nullptr, "Whether each element is infinite.");
  ops.unary("isfinite", isfinite, nullptr, "Whether each element is neither NaN nor infinite.");
}

void bind_binary(Ops ops) {
  ops.binary("add", add, add_, "input + other.");
  ops.binary("sub", sub, sub_, "input - other.");
  ops.scaled("add", add, add_);
  ops.scaled("sub", sub, sub_);
  ops.binary("mul", mul, mul_, "input * other.");
  ops.binary("div", div, div_, "input / other.");
  ops.binary("floor_divide", floor_divide, floor_divide_, "input // other.");
  ops.binary("remainder", remainder, remainder_, "input % other, which has the sign of `other`.");
  ops.binary("pow", pow, pow_, "input ** exponent.", "exponent");
  ops.binary("bitwise_and", bitwise_and, bitwise_and_, "input & other.");
  ops.binary("bitwise_or", bitwise_or, bitwise_or_, "input | other.");
  ops.binary("bitwise_xor", bitwise_xor, bitwise_xor_, "input ^ other.");
  ops.binary("maximum", maximum, nullptr, "The larger of each pair, or NaN if either is.");
  ops.binary("minimum", minimum, nullptr, "The smaller of each pair, or NaN if either is.");
  ops.binary("eq", eq, nullptr, "input == other.");
  ops.binary("ne", ne, nullptr, "input != other.");
  ops.binary("lt", lt, nullptr, "input < other.");
  ops.binary("le", le, nullptr, "input <= other.");
  ops.binary("gt", gt, nullptr, "input > other.");
  ops.binary("ge", ge, nullptr, "input >= other.");
  ops.logical("logical_and", logical_and, "Whether both elements are non-zero.");
  ops.logical("logical_or", logical_or, "Whether either element is non-zero.");
  ops.logical("logical_xor", logical_xor, "Whether exactly one element is non-zero.");
}

void bind_math(Ops ops) {
  ops.unary("tan", tan, tan_, "The tangent of each element.");
  ops.unary("asin", asin, asin_, "The inverse sine of each element.");
  ops.unary("acos", acos, acos_, "The inverse cosine of each element.");
  ops.unary("atan", atan, atan_, "The inverse tangent of each element.");
  ops.unary("sinh", sinh, sinh_, "The hyperbolic sine of each element.");
  ops.unary("cosh", cosh, cosh_, "The hyperbolic cosine of each element.");
  ops.unary("asinh", asinh, asinh_, "The inverse hyperbolic sine of each element.");
  ops.unary("acosh", acosh, acosh_, "The inverse hyperbolic cosine of each element.");
  ops.unary("atanh", atanh, atanh_, "The inverse hyperbolic tangent of each element.");
  ops.unary("exp2", exp2, exp2_, "2 to the power of each element.");
  ops.unary("frac", frac, frac_, "x - trunc(x) for each element.");
  ops.unary("deg2rad", deg2rad, deg2rad_, "Each element, from degrees to radians.");
  ops.unary("rad2deg", rad2deg, rad2deg_, "Each element, from radians to degrees.");
  ops.unary("signbit", signbit, nullptr, "Whether each element has its sign bit set.");
  ops.unary("isposinf", isposinf, nullptr, "Whether each element is positive infinity.");
  ops.unary("isneginf", isneginf, nullptr, "Whether each element is negative infinity.");
  ops.binary("atan2", atan2, atan2_, "The angle of the point (other, input), from -pi to pi.");
  ops.binary("hypot", hypot, hypot_, "sqrt(input ** 2 + other ** 2), without overflow.");
  ops.binary("copysign", copysign, copysign_,
             "The magnitude of `input`, with the sign of `other`.");
  ops.binary("fmod", fmod, fmod_, "The remainder of a division, with the sign of `input`.");
  ops.binary("logaddexp", logaddexp, nullptr, "log(exp(input) + exp(other)), without overflow.");
  ops.binary("bitwise_left_shift", bitwise_left_shift, bitwise_left_shift_, "input << other.");
  ops.binary("bitwise_right_shift", bitwise_right_shift, bitwise_right_shift_, "input >> other.");
  ops.logical("fmax", fmax, "The larger of each pair, passing over a NaN.");
  ops.logical("fmin", fmin, "The smaller of each pair, passing over a NaN.");

  Binder& bind = ops.bind;
  bind.function_and_method("logit", logit, "input"_a, "eps"_a = nb::none(),
                           "log(x / (1 - x)), with x first brought into [eps, 1 - eps].");
  bind.function_and_method("logit_", logit_, "input"_a, "eps"_a = nb::none(), "`logit`, in place.");
  bind.function_and_method("lerp", lerp, "input"_a, "end"_a, "weight"_a,
                           "input + weight * (end - input).");
  bind.method("lerp_", lerp_, "input"_a, "end"_a, "weight"_a, "`lerp`, in place.");
  const auto accumulating = [&](const char* name, auto op, auto op_, const char* doc) {
    bind.function_and_method(name, op, "input"_a, "tensor1"_a, "tensor2"_a, nb::kw_only(),
                             "value"_a = 1, doc);
    bind.method(Ops::in_place_name(name).c_str(), op_, "input"_a, "tensor1"_a, "tensor2"_a,
                nb::kw_only(), "value"_a = 1, Ops::in_place_doc(name).c_str());
  };
  accumulating("addcmul", addcmul, addcmul_, "input + value * tensor1 * tensor2.");
  accumulating("addcdiv", addcdiv, addcdiv_, "input + value * tensor1 / tensor2.");
  for (const auto& [name, op] :
       {std::pair{"nan_to_num", &nan_to_num}, std::pair{"nan_to_num_", &nan_to_num_}}) {
    bind.function_and_method(
        name, op, "input"_a, "nan"_a = nb::none(), "posinf"_a = nb::none(), "neginf"_a = nb::none(),
        "Replaces NaN and the infinities: by default with zero and the dtype's extremes.");
  }
  ops.binary(
      "clamp_min", [](Value input, Value min) { return clamp(input.tensor(), min); },
      [](const Tensor& input, Value min) { return clamp_(input, min); },
      "Each element, raised to at least `min`.", "min");
  ops.binary(
      "clamp_max", [](Value input, Value max) { return clamp(input.tensor(), {}, max); },
      [](const Tensor& input, Value max) { return clamp_(input, {}, max); },
      "Each element, lowered to at most `max`.", "max");
}

// NumPy's names.
void bind_aliases(Ops ops) {
  ops.unary("absolute", abs, abs_, "The same as `abs`.");
  ops.unary("negative", neg, neg_, "The same as `neg`.");
  ops.unary("sgn", sign, sign_, "The same as `sign`.");
  ops.unary("fix", trunc, trunc_, "The same as `trunc`.");
  ops.unary("arcsin", asin, asin_, "The same as `asin`.");
  ops.unary("arccos", acos, acos_, "The same as `acos`.");
  ops.unary("arctan", atan, atan_, "The same as `atan`.");
  ops.unary("arcsinh", asinh, asinh_, "The same as `asinh`.");
  ops.unary("arccosh", acosh, acosh_, "The same as `acosh`.");
  ops.unary("arctanh", atanh, atanh_, "The same as `atanh`.");
  ops.binary("arctan2", atan2, atan2_, "The same as `atan2`.");
  ops.binary("subtract", sub, sub_, "The same as `sub`.");
  ops.scaled("subtract", sub, sub_);
  ops.binary("multiply", mul, mul_, "The same as `mul`.");
  ops.binary("divide", div, div_, "The same as `div`.");
  ops.binary("true_divide", div, div_, "input / other.");
  ops.binary("not_equal", ne, nullptr, "The same as `ne`.");
  ops.binary("less", lt, nullptr, "The same as `lt`.");
  ops.binary("less_equal", le, nullptr, "The same as `le`.");
  ops.binary("greater", gt, nullptr, "The same as `gt`.");
  ops.binary("greater_equal", ge, nullptr, "The same as `ge`.");
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_unary({bind});
  bind_binary({bind});
  bind_math({bind});
  bind_aliases({bind});

  using Mode = std::optional<std::string_view>;
  for (const char* name : {"div", "divide"}) {
    bind.function_and_method(
        name,
        [](Value input, Value other, Mode mode) {
          return division<Tensor (*)(Value, Value)>(mode, div, floor_divide, trunc_divide)(input,
                                                                                           other);
        },
        "input"_a, "other"_a, nb::kw_only(), "rounding_mode"_a.none(),
        "Rounded by \"floor\" or \"trunc\".");
    bind.method(
        Ops::in_place_name(name).c_str(),
        [](const Tensor& self, Value other, Mode mode) {
          return division(mode, div_, floor_divide_, trunc_divide_)(self, other);
        },
        "self"_a, "other"_a, nb::kw_only(), "rounding_mode"_a.none());
  }

  for (const char* name : {"clamp", "clip"}) {
    bind.function_and_method(name, clamp, "input"_a, "min"_a = nb::none(), "max"_a = nb::none(),
                             "Each element, brought into [min, max].");
    bind.function_and_method(Ops::in_place_name(name).c_str(), clamp_, "input"_a,
                             "min"_a = nb::none(), "max"_a = nb::none(),
                             Ops::in_place_doc(name).c_str());
  }
  bind.function("where", where, "condition"_a, "input"_a, "other"_a,
                "`input` where the condition holds, and `other` elsewhere.");
  bind.method(
      "where",
      [](const Tensor& self, const Tensor& condition, Value other) {
        return where(condition, self, other);
      },
      "self"_a, "condition"_a, "other"_a,
      "This tensor where the condition holds, and `other` elsewhere.");
  bind.function_and_method("masked_fill", masked_fill, "input"_a, "mask"_a, "value"_a,
                           "`input`, with `value` where the mask is true.");
  bind.method("masked_fill_", masked_fill_, "input"_a, "mask"_a, "value"_a,
              "`masked_fill`, in place.");
  bind.function_and_method("isclose", isclose, "input"_a, "other"_a, "rtol"_a = 1e-5,
                           "atol"_a = 1e-8, "equal_nan"_a = false,
                           "Whether |input - other| <= atol + rtol * |other|.");
  bind.function("result_type", result_type, "tensor"_a, "other"_a,
                "The dtype of an arithmetic op on the two.");
}

}  // namespace steppe::python
