#include "steppe/ops/nn/activation/activation.h"

#include <string_view>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

using Plain = Tensor (*)(const Tensor&);
using Tuned = Tensor (*)(const Tensor&, double);

void bind_plain(Binder& bind, const char* name, Plain op, Plain op_, const char* doc) {
  bind.functional(
      name, [op, op_](const Tensor& input, bool inplace) { return (inplace ? op_ : op)(input); },
      "input"_a, "inplace"_a = false, doc);
}

void bind_tuned(Binder& bind, const char* name, Tuned op, Tuned op_, const char* setting,
                double usual, const char* doc) {
  bind.functional(
      name,
      [op, op_](const Tensor& input, double value, bool inplace) {
        return (inplace ? op_ : op)(input, value);
      },
      "input"_a, nb::arg(setting) = usual, "inplace"_a = false, doc);
  bind.functional(detail::join({name, "_"}).c_str(), op_, "input"_a, nb::arg(setting) = usual, doc);
}

Tensor bound_gelu(const Tensor& input, const char* approximate) {
  const std::string_view form = approximate;
  if (form != "none" && form != "tanh") {
    detail::fail("gelu: expected approximate 'none' or 'tanh', but got '", form, "'");
  }
  return gelu(input, form == "tanh" ? GeluForm::Tanh : GeluForm::Exact);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  const char* selu_doc = "ELU, with the constants that keep a mean of 0 and a variance of 1.";
  bind.functional(
      "relu",
      [](const Tensor& input, nb::handle inplace) {
        return nb::bool_(inplace) ? relu_(input) : relu(input);
      },
      "input"_a, "inplace"_a.none() = false, "max(x, 0).");
  bind_plain(bind, "relu6", relu6, relu6_, "Each element, brought into [0, 6].");
  bind_plain(bind, "selu", selu, selu_, selu_doc);
  bind_plain(bind, "silu", silu, silu_, "x * sigmoid(x).");
  bind_plain(bind, "mish", mish, mish_, "x * tanh(softplus(x)).");
  bind_plain(bind, "hardsigmoid", hardsigmoid, hardsigmoid_, "relu6(x + 3) / 6.");
  bind_plain(bind, "hardswish", hardswish, hardswish_, "x * relu6(x + 3) / 6.");
  bind.function("selu", Plain{selu}, "input"_a, selu_doc);
  bind.function("selu_", Plain{selu_}, "input"_a, "`selu`, in place.");
  bind_tuned(bind, "leaky_relu", leaky_relu, leaky_relu_, "negative_slope", 0.01,
             "x where it is positive, and negative_slope * x elsewhere.");
  bind_tuned(bind, "elu", elu, elu_, "alpha", 1,
             "x where it is positive, and alpha * (exp(x) - 1) elsewhere.");
  bind_tuned(bind, "celu", celu, celu_, "alpha", 1,
             "x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere.");
  bind.functional(
      "hardtanh",
      [](const Tensor& input, Scalar min_val, Scalar max_val, bool inplace) {
        return (inplace ? hardtanh_ : hardtanh)(input, min_val, max_val);
      },
      "input"_a, "min_val"_a = -1.0, "max_val"_a = 1.0, "inplace"_a = false,
      "Each element, brought into [min_val, max_val].");
  bind.functional("hardtanh_", hardtanh_, "input"_a, "min_val"_a = -1.0, "max_val"_a = 1.0,
                  "`hardtanh`, in place.");
  bind.functional(
      "threshold",
      [](const Tensor& input, Scalar limit, Scalar value, bool inplace) {
        return (inplace ? threshold_ : threshold)(input, limit, value);
      },
      "input"_a, "threshold"_a, "value"_a, "inplace"_a = false,
      "x where it exceeds `threshold`, and `value` elsewhere.");
  bind.functional("threshold_", threshold_, "input"_a, "threshold"_a, "value"_a,
                  "`threshold`, in place.");
  bind.functional("gelu", bound_gelu, "input"_a, "approximate"_a = "none",
                  "x times the normal distribution function, or its approximation by 'tanh'.");
  bind.functional("softplus", softplus, "input"_a, "beta"_a = 1.0, "threshold"_a = 20.0,
                  "log(1 + exp(beta * x)) / beta, or x where beta * x exceeds `threshold`.");
  bind.functional("logsigmoid", logsigmoid, "input"_a, "log(sigmoid(x)), without underflow.");
  bind.functional("softsign", softsign, "input"_a, "x / (1 + |x|).");
  bind.functional("tanhshrink", tanhshrink, "input"_a, "x - tanh(x).");
  bind.functional("hardshrink", hardshrink, "input"_a, "lambd"_a = 0.5,
                  "Zero within `lambd` of zero, and x elsewhere.");
  bind.functional("softshrink", softshrink, "input"_a, "lambd"_a = 0.5,
                  "Each element, moved towards zero by up to `lambd`.");
  bind.functional("glu", glu, "input"_a, "dim"_a = -1,
                  "The first half along `dim`, times the sigmoid of the second.");
  bind.reexport(Space::Functional, "selu_");
}

}  // namespace steppe::python
