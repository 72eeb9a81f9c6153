#include "steppe/ops/fft/fft.h"

#include <nanobind/stl/string_view.h>

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

using NormName = std::optional<std::string_view>;

fft::Norm norm_named(const char* op, NormName name) {
  if (!name || *name == "backward") return fft::Norm::Backward;
  if (*name == "forward") return fft::Norm::Forward;
  if (*name == "ortho") return fft::Norm::Ortho;
  detail::fail(op, ": expected the norm backward, forward or ortho, but got \"", *name, "\"");
}

// None arrives with no data, and an empty sequence with some.
fft::Axes unless_none(IntList list) { return list.data() ? fft::Axes(list) : std::nullopt; }

// fft, fft2 and fftn, for example.
void bind_transform(Binder& bind, const char* name, decltype(&fft::fft) along_one,
                    decltype(&fft::fftn) along_several, const char* doc) {
  const auto one = [=](const Tensor& input, OptionalInt n, std::int64_t dim, NormName norm) {
    return along_one(input, n, dim, norm_named(name, norm));
  };
  const auto several = [=](const Tensor& input, IntList s, IntList dim, NormName norm) {
    return along_several(input, unless_none(s), unless_none(dim), norm_named(name, norm));
  };
  nb::module_& space = bind.module_of(Space::Fft);
  space.def(name, one, "input"_a, "n"_a = nb::none(), "dim"_a = -1, "norm"_a = nb::none(), doc);
  space.def(detail::join({name, "2"}).c_str(), several, "input"_a, "s"_a = nb::none(),
            "dim"_a = nb::make_tuple(-2, -1), "norm"_a = nb::none(),
            detail::join({"`", name, "` in two dimensions."}).c_str());
  space.def(detail::join({name, "n"}).c_str(), several, "input"_a, "s"_a = nb::none(),
            "dim"_a = nb::none(), "norm"_a = nb::none(),
            detail::join({"`", name, "` in several dimensions, by default all."}).c_str());
}

void bind_shift(Binder& bind, const char* name, decltype(&fft::fftshift) shift, const char* doc) {
  bind.module_of(Space::Fft)
      .def(
          name, [=](const Tensor& input, IntList dim) { return shift(input, unless_none(dim)); },
          "input"_a, "dim"_a = nb::none(), doc);
}

void bind_frequencies(Binder& bind, const char* name, decltype(&fft::fftfreq) make,
                      const char* doc) {
  bind.module_of(Space::Fft)
      .def(
          name,
          [=](std::int64_t n, double d, OptionalDType dtype, OptionalDevice device, bool grad) {
            return make(n, d, tensor_options(dtype, device, grad));
          },
          "n"_a, "d"_a = 1.0, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
          "requires_grad"_a = false, doc);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_transform(bind, "fft", fft::fft, fft::fftn,
                 "The discrete Fourier transform of the input, cut or padded to n points.");
  bind_transform(bind, "ifft", fft::ifft, fft::ifftn, "The inverse of `fft`.");
  bind_transform(bind, "rfft", fft::rfft, fft::rfftn,
                 "The first n // 2 + 1 points of a real signal's `fft`.");
  bind_transform(bind, "irfft", fft::irfft, fft::irfftn,
                 "The inverse of `rfft`. Give n to recover a signal of odd length.");
  bind_transform(bind, "hfft", fft::hfft, fft::hfftn,
                 "The real `fft` of a Hermitian signal, from its first n // 2 + 1 points.");
  bind_transform(bind, "ihfft", fft::ihfft, fft::ihfftn, "The inverse of `hfft`.");
  bind_shift(bind, "fftshift", fft::fftshift, "Moves the frequency zero to the middle.");
  bind_shift(bind, "ifftshift", fft::ifftshift, "The inverse of `fftshift`.");
  bind_frequencies(bind, "fftfreq", fft::fftfreq,
                   "The frequencies of `fft`'s points, for n samples that are d apart.");
  bind_frequencies(bind, "rfftfreq", fft::rfftfreq, "`fftfreq` for `rfft`.");
}

}  // namespace steppe::python
