#include <nanobind/stl/string_view.h>

#include <string>

#include "bindings/runtime/binder.h"
#include "steppe/ops/elementwise/derived.h"
#include "steppe/ops/elementwise/digits.h"
#include "steppe/ops/elementwise/exports.h"

namespace steppe::python {
namespace {

using Value = const TensorOrScalar&;

std::string in_place_name(const char* name) { return detail::join({name, "_"}); }
std::string in_place_doc(const char* name) { return detail::join({"`", name, "`, in place."}); }

// One signature for each kind of op, so that a new op compiles no new template.
void bind_export(Binder& bind, const detail::Export& op) {
  const std::string name_ = in_place_name(op.name), doc_ = in_place_doc(op.name);
  const nb::arg second(op.second_name);
  if (op.unary) bind.function_and_method(op.name, op.unary, "input"_a, op.doc);
  if (op.binary) bind.function_and_method(op.name, op.binary, "input"_a, second, op.doc);
  if (op.of_tensors) bind.function_and_method(op.name, op.of_tensors, "input"_a, second, op.doc);
  if (op.unary_in_place) {
    bind.function_and_method(name_.c_str(), op.unary_in_place, "input"_a, doc_.c_str());
  }
  if (op.binary_in_place) {
    bind.method(name_.c_str(), op.binary_in_place, "self"_a, second, doc_.c_str());
  }
}

void bind_scaled(Binder& bind, const char* name, Tensor (*op)(Value, Value, Scalar),
                 Tensor (*op_)(const Tensor&, Value, Scalar)) {
  bind.function_and_method(name, op, "input"_a, "other"_a, nb::kw_only(), "alpha"_a,
                           "`other` is first multiplied by `alpha`.");
  bind.method(in_place_name(name).c_str(), op_, "self"_a, "other"_a, nb::kw_only(), "alpha"_a);
}

template <class Op>
Op division(std::optional<std::string_view> mode, Op exact, Op floored, Op truncated) {
  if (mode && mode != "floor" && mode != "trunc") {
    detail::fail("div: expected rounding_mode None, \"trunc\" or \"floor\", but got \"", *mode,
                 "\"");
  }
  return !mode ? exact : mode == "floor" ? floored : truncated;
}

void bind_with_settings(Binder& bind) {
  bind.function_and_method("logit", logit, "input"_a, "eps"_a = nb::none(),
                           "log(x / (1 - x)), with x first brought into [eps, 1 - eps].");
  bind.function_and_method("logit_", logit_, "input"_a, "eps"_a = nb::none(), "`logit`, in place.");
  bind.function_and_method("lerp", lerp, "input"_a, "end"_a, "weight"_a,
                           "input + weight * (end - input).");
  bind.method("lerp_", lerp_, "input"_a, "end"_a, "weight"_a, "`lerp`, in place.");
  const auto accumulating = [&](const char* name, auto op, auto op_, const char* doc) {
    bind.function_and_method(name, op, "input"_a, "tensor1"_a, "tensor2"_a, nb::kw_only(),
                             "value"_a = 1, doc);
    bind.method(in_place_name(name).c_str(), op_, "input"_a, "tensor1"_a, "tensor2"_a,
                nb::kw_only(), "value"_a = 1, in_place_doc(name).c_str());
  };
  accumulating("addcmul", addcmul, addcmul_, "input + value * tensor1 * tensor2.");
  accumulating("addcdiv", addcdiv, addcdiv_, "input + value * tensor1 / tensor2.");
  for (const auto& [name, op] :
       {std::pair{"nan_to_num", &nan_to_num}, std::pair{"nan_to_num_", &nan_to_num_}}) {
    bind.function_and_method(
        name, op, "input"_a, "nan"_a = nb::none(), "posinf"_a = nb::none(), "neginf"_a = nb::none(),
        "Replaces NaN and the infinities: by default with zero and the dtype's extremes.");
  }
  using Rounder = Tensor (*)(const Tensor&, std::int64_t);
  for (const auto& [name, op] :
       {std::pair{"round", Rounder{round}}, std::pair{"round_", Rounder{round_}}}) {
    bind.function_and_method(name, op, "input"_a, nb::kw_only(), "decimals"_a,
                             "To so many decimal places, or if negative, to a power of ten.");
  }
  bind_export(bind,
              {"clamp_min", +[](Value input, Value min) { return clamp(input.tensor(), min); },
               [](const Tensor& input, Value min) { return clamp_(input, min); },
               "Each element, raised to at least `min`.", "min"});
  bind_export(bind,
              {"clamp_max", +[](Value input, Value max) { return clamp(input.tensor(), {}, max); },
               [](const Tensor& input, Value max) { return clamp_(input, {}, max); },
               "Each element, lowered to at most `max`.", "max"});
}

constexpr detail::Export kNumpyNames[] = {
    {"absolute", abs, abs_, "The same as `abs`."},
    {"negative", neg, neg_, "The same as `neg`."},
    {"fix", trunc, trunc_, "The same as `trunc`."},
    {"arcsin", asin, asin_, "The same as `asin`."},
    {"arccos", acos, acos_, "The same as `acos`."},
    {"arctan", atan, atan_, "The same as `atan`."},
    {"arcsinh", asinh, asinh_, "The same as `asinh`."},
    {"arccosh", acosh, acosh_, "The same as `acosh`."},
    {"arctanh", atanh, atanh_, "The same as `atanh`."},
    {"arctan2", atan2, atan2_, "The same as `atan2`."},
    {"subtract", sub, sub_, "The same as `sub`."},
    {"multiply", mul, mul_, "The same as `mul`."},
    {"divide", div, div_, "The same as `div`."},
    {"true_divide", div, div_, "input / other."},
    {"not_equal", ne, ne_, "The same as `ne`."},
    {"less", lt, lt_, "The same as `lt`."},
    {"less_equal", le, le_, "The same as `le`."},
    {"greater", gt, gt_, "The same as `gt`."},
    {"greater_equal", ge, ge_, "The same as `ge`."},
};

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  for (const auto exports :
       {detail::unary_exports(), detail::trigonometry_exports(), detail::arithmetic_exports(),
        detail::clamp_exports(), detail::logic_exports()}) {
    for (const detail::Export& op : exports) bind_export(bind, op);
  }
  for (const detail::Export& op : kNumpyNames) bind_export(bind, op);
  bind_scaled(bind, "add", add, add_);
  bind_scaled(bind, "sub", sub, sub_);
  bind_scaled(bind, "subtract", sub, sub_);
  bind_with_settings(bind);
  for (const char* name : {"relu_", "sigmoid", "tanh"}) bind.reexport(Space::Functional, name);

  using Rounding = std::optional<std::string_view>;
  for (const char* name : {"div", "divide"}) {
    bind.function_and_method(
        name,
        [](Value input, Value other, Rounding mode) {
          return division<Tensor (*)(Value, Value)>(mode, div, floor_divide, trunc_divide)(input,
                                                                                           other);
        },
        "input"_a, "other"_a, nb::kw_only(), "rounding_mode"_a.none(),
        "Rounded by \"floor\" or \"trunc\".");
    bind.method(
        in_place_name(name).c_str(),
        [](const Tensor& self, Value other, Rounding mode) {
          return division(mode, div_, floor_divide_, trunc_divide_)(self, other);
        },
        "self"_a, "other"_a, nb::kw_only(), "rounding_mode"_a.none());
  }

  for (const char* name : {"clamp", "clip"}) {
    bind.function_and_method(name, clamp, "input"_a, "min"_a = nb::none(), "max"_a = nb::none(),
                             "Each element, brought into [min, max].");
    bind.function_and_method(in_place_name(name).c_str(), clamp_, "input"_a, "min"_a = nb::none(),
                             "max"_a = nb::none(), in_place_doc(name).c_str());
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
  bind.as(OpKind::Other)
      .function("result_type", result_type, "tensor"_a, "other"_a,
                "The dtype of an arithmetic op on the two.");
}

}  // namespace steppe::python
