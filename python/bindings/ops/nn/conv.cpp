#include "steppe/ops/nn/conv.h"

#include <string_view>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

template <class Pad>
using Conv = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, IntList, Pad, IntList,
                        std::int64_t);

Padding padding_named(const char* op, std::string_view name) {
  if (name != "same" && name != "valid") {
    detail::fail(op, ": expected padding to be sizes, \"same\" or \"valid\", but got \"", name,
                 "\"");
  }
  return name == "same" ? Padding::Same : Padding::Valid;
}

void bind_conv(Binder& bind, const char* name, Conv<IntList> by_sizes, Conv<Padding> by_name) {
  const auto overload = [&](auto function, auto padding, const char* doc) {
    bind.function(name, function, "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1,
                  padding, "dilation"_a = 1, "groups"_a = 1, doc);
  };
  overload(by_sizes, "padding"_a = 0,
           "Cross-correlates an input (N, C, *size) or (C, *size) with a weight "
           "(O, C / groups, *kernel), and adds a bias (O).");
  overload(
      [name, by_name](const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
                      const char* padding, IntList dilation, std::int64_t groups) {
        return by_name(input, weight, bias, stride, padding_named(name, padding), dilation, groups);
      },
      "padding"_a = "valid", "Pads nothing (\"valid\"), or enough to keep the size (\"same\").");
  bind.reexport(Space::Functional, name);
}

void bind_transposed(Binder& bind, const char* name, decltype(&conv_transpose1d) function) {
  bind.function(name, function, "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1,
                "padding"_a = 0, "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1,
                "The gradient of a convolution by its input. Spreads an input (N, C, *size) or "
                "(C, *size) through a weight (C, O / groups, *kernel), and adds a bias (O).");
  bind.reexport(Space::Functional, name);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind_conv(bind, "conv1d", &conv1d, &conv1d);
  bind_conv(bind, "conv2d", &conv2d, &conv2d);
  bind_conv(bind, "conv3d", &conv3d, &conv3d);
  bind_transposed(bind, "conv_transpose1d", &conv_transpose1d);
  bind_transposed(bind, "conv_transpose2d", &conv_transpose2d);
  bind_transposed(bind, "conv_transpose3d", &conv_transpose3d);
}

}  // namespace steppe::python
