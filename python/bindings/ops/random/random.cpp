#include "steppe/ops/random/random.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/generator.h"

namespace steppe::python {
namespace {

using std::int64_t;

// Any whole number that fits 64 bits, signed or not.
std::uint64_t seed_from(nb::handle seed) {
  std::uint64_t value = 0;
  int64_t negative = 0;
  if (nb::try_cast(seed, value)) return value;
  if (nb::try_cast(seed, negative)) return static_cast<std::uint64_t>(negative);
  if (PyLong_Check(seed.ptr())) {
    detail::fail<ErrorKind::Value>("manual_seed: expected a seed that fits 64 bits, but got ",
                                   nb::repr(seed).c_str());
  }
  detail::fail<ErrorKind::Type>("manual_seed: expected an integer, but got ",
                                nb::repr(seed).c_str());
}

void bind_generator(Binder& bind) {
  using Self = nb::pointer_and_handle<PyGenerator>;
  nb::class_<PyGenerator>(bind.root(), "Generator",
                          "A stream of random numbers, for the `generator` argument of random ops.")
      .def(
          "__init__",
          [](PyGenerator* self, OptionalDevice device) {
            new (self) PyGenerator{Generator(), device.value_or(Device{})};
          },
          "device"_a = nb::none())
      .def_ro("device", &PyGenerator::device)
      .def(
          "manual_seed",
          [](Self self, nb::handle seed) {
            self.p->stream.manual_seed(seed_from(seed));
            return self.h;
          },
          "seed"_a, nb::sig("def manual_seed(self, seed: int) -> Generator"),
          "Restarts the stream from a seed.")
      .def(
          "seed", [](const PyGenerator& self) { return self.stream.seed(); },
          "Restarts the stream from the system's entropy, and returns the seed.")
      .def(
          "initial_seed", [](const PyGenerator& self) { return self.stream.initial_seed(); },
          "The seed that the stream started from.")
      .def(
          "get_state", [](const PyGenerator& self) { return self.stream.get_state(); },
          "The position in the stream, as a uint8 tensor.")
      .def(
          "set_state",
          [](Self self, const Tensor& state) {
            self.p->stream.set_state(state);
            return self.h;
          },
          "new_state"_a, nb::sig("def set_state(self, new_state: Tensor) -> Generator"),
          "Goes back to a position that `get_state` gave.")
      .def("__getstate__",
           [](const PyGenerator& self) { return std::pair(self.stream.get_state(), self.device); })
      .def("__setstate__", [](PyGenerator& self, const std::pair<Tensor, Device>& state) {
        const Generator stream;
        stream.set_state(state.first);
        new (&self) PyGenerator{stream, state.second};
      });
  bind.root().attr("default_generator") = PyGenerator{default_generator(), Device{}};
}

// The keywords that all random factories end with.
#define STEPPE_FACTORY_KEYWORDS                                                \
  "generator"_a = nb::none(), "dtype"_a = nb::none(), "device"_a = nb::none(), \
  "requires_grad"_a = false

template <auto draw, auto draw_like>
void bind_real_factories(Binder& bind, const char* name, const char* like_name, const char* doc) {
  bind.function(
      name,
      [](nb::args sizes, const PyGenerator* generator, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return draw(sizes_from(sizes), tensor_options(dtype, device, requires_grad),
                    stream_of(generator));
      },
      "sizes"_a, STEPPE_FACTORY_KEYWORDS, doc);
  bind.function(
      name,
      [](IntList size, const PyGenerator* generator, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return draw(size, tensor_options(dtype, device, requires_grad), stream_of(generator));
      },
      nb::kw_only(), "size"_a, STEPPE_FACTORY_KEYWORDS, doc);
  bind.function(
      like_name,
      [](const Tensor& input, const PyGenerator* generator, OptionalDType dtype,
         OptionalDevice device, bool requires_grad, MemoryFormat format) {
        return draw_like(input, {dtype, device, requires_grad, format}, stream_of(generator));
      },
      "input"_a, nb::kw_only(), STEPPE_FACTORY_KEYWORDS, "memory_format"_a = MemoryFormat::Preserve,
      doc);
}

// `Low` is int64_t or nothing: PyTorch lets the first of the bounds be left out.
template <class... Low>
void bind_integer_factories(Binder& bind) {
  const char* doc = "Whole numbers drawn evenly from [low, high).";
  bind.function(
      "randint",
      [](Low... low, int64_t high, IntList size, const PyGenerator* generator, OptionalDType dtype,
         OptionalDevice device, bool requires_grad) {
        return randint((low + ... + 0), high, size, tensor_options(dtype, device, requires_grad),
                       stream_of(generator));
      },
      (static_cast<void>(sizeof(Low)), "low"_a)..., "high"_a, "size"_a, nb::kw_only(),
      STEPPE_FACTORY_KEYWORDS, doc);
  bind.function(
      "randint_like",
      [](const Tensor& input, Low... low, int64_t high, const PyGenerator* generator,
         OptionalDType dtype, OptionalDevice device, bool requires_grad, MemoryFormat format) {
        return randint_like(input, (low + ... + 0), high, {dtype, device, requires_grad, format},
                            stream_of(generator));
      },
      "input"_a, (static_cast<void>(sizeof(Low)), "low"_a)..., "high"_a, nb::kw_only(),
      STEPPE_FACTORY_KEYWORDS, "memory_format"_a = MemoryFormat::Preserve, doc);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_generator(bind);
  bind_real_factories<rand, rand_like>(bind, "rand", "rand_like",
                                       "Numbers drawn evenly from [0, 1).");
  bind_real_factories<randn, randn_like>(bind, "randn", "randn_like",
                                         "Numbers drawn from the standard normal distribution.");
  bind_integer_factories<>(bind);
  bind_integer_factories<int64_t>(bind);
  bind.function(
      "randperm",
      [](int64_t n, const PyGenerator* generator, OptionalDType dtype, OptionalDevice device,
         bool requires_grad) {
        return randperm(n, tensor_options(dtype, device, requires_grad), stream_of(generator));
      },
      "n"_a, nb::kw_only(), STEPPE_FACTORY_KEYWORDS, "The numbers 0 to n - 1 in random order.");

  bind.method(
      "uniform_",
      [](const Tensor& self, double from, double to, const PyGenerator* generator) {
        return uniform_(self, from, to, stream_of(generator));
      },
      "self"_a, "from_"_a = 0.0, "to"_a = 1.0, nb::kw_only(), "generator"_a = nb::none(),
      "Fills the tensor with numbers drawn evenly from [from_, to).");
  bind.method(
      "normal_",
      [](const Tensor& self, double mean, double std, const PyGenerator* generator) {
        return normal_(self, mean, std, stream_of(generator));
      },
      "self"_a, "mean"_a = 0.0, "std"_a = 1.0, nb::kw_only(), "generator"_a = nb::none(),
      "Fills the tensor with numbers drawn from a normal distribution.");

  const char* whole_doc =
      "Fills the tensor with whole numbers drawn evenly from [from_, to). Without `to`, they reach "
      "as far as the dtype holds every whole number.";
  bind.method(
      "random_",
      [](const Tensor& self, std::optional<int64_t> to, const PyGenerator* generator) {
        return random_(self, 0, to, stream_of(generator));
      },
      "self"_a, "to"_a = nb::none(), nb::kw_only(), "generator"_a = nb::none(), whole_doc);
  bind.method(
      "random_",
      [](const Tensor& self, int64_t from, std::optional<int64_t> to,
         const PyGenerator* generator) { return random_(self, from, to, stream_of(generator)); },
      "self"_a, "from_"_a, "to"_a.none(), nb::kw_only(), "generator"_a = nb::none(), whole_doc);
}

#undef STEPPE_FACTORY_KEYWORDS

}  // namespace steppe::python
