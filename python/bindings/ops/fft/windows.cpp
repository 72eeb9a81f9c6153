#include "steppe/ops/fft/windows.h"

#include <nanobind/stl/vector.h>

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

// The window's function with its options as keywords.
template <class... Settings, class Make>
auto with_window_options(Make make) {
  return [make](std::int64_t length, bool periodic, Settings... settings, OptionalDType dtype,
                OptionalDevice device, bool requires_grad) {
    return make(length, periodic, settings..., tensor_options(dtype, device, requires_grad));
  };
}

template <class... Settings, class Make, class... Names>
void bind_window(Binder& bind, const char* name, Make make, const char* doc, Names... settings) {
  bind.function(name, with_window_options<Settings...>(make), "window_length"_a,
                "periodic"_a = true, settings..., nb::kw_only(), "dtype"_a = nb::none(),
                "device"_a = nb::none(), "requires_grad"_a = false, doc);
}

// For steppe.signal.windows, which names the arguments.
template <class... Settings, class Make, class... Names>
void bind_private_window(Binder& bind, const char* name, Make make, Names... settings) {
  bind.root().def(name, with_window_options<Settings...>(make), "length"_a, "periodic"_a,
                  settings..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
                  "requires_grad"_a = false);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_window(bind, "hann_window", hann_window, "One period of a cosine, raised to start at 0.");
  bind_window<double, double>(bind, "hamming_window", hamming_window,
                              "One period of alpha - beta * cos(x).", "alpha"_a = 0.54,
                              "beta"_a = 0.46);
  bind_window(bind, "blackman_window", blackman_window,
              "One period of 0.42 - 0.5 cos(x) + 0.08 cos(2x).");
  bind_window(bind, "bartlett_window", bartlett_window, "A triangle that starts at 0.");
  bind_window<double>(bind, "kaiser_window", kaiser_window,
                      "I0(beta * sqrt(1 - x * x)) / I0(beta), for x from -1 to 1.",
                      "beta"_a = 12.0);
  bind_private_window(bind, "_cosine_window", cosine_window);
  bind_private_window<std::vector<double>>(bind, "_general_cosine_window", general_cosine_window,
                                           "weights"_a);
  bind_private_window<double>(bind, "_gaussian_window", gaussian_window, "deviation"_a);
  bind_private_window<std::optional<double>, double>(
      bind, "_exponential_window", exponential_window, "center"_a.none(), "tau"_a);
}

}  // namespace steppe::python
