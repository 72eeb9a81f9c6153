#include "steppe/ops/random/sample.h"

#include "bindings/runtime/binder.h"
#include "bindings/runtime/generator.h"

namespace steppe::python {
namespace {

#define STEPPE_GENERATOR "generator"_a = nb::none()

template <auto draw>
Tensor from_parameter(const Tensor& input, const PyGenerator* generator) {
  return draw(input, stream_of(generator));
}

template <auto fill>
Tensor with_two_numbers(const Tensor& self, double first, double second,
                        const PyGenerator* generator) {
  return fill(self, first, second, stream_of(generator));
}

void bind_bernoulli(Binder& bind) {
  bind.function("bernoulli", &from_parameter<bernoulli>, "input"_a, nb::kw_only(), STEPPE_GENERATOR,
                "1 with the probability in `input`, else 0.");
  bind.function_and_method(
      "bernoulli",
      [](const Tensor& input, double p, const PyGenerator* generator) {
        return bernoulli_(empty(input.sizes(), {input.dtype(), input.device()}), p,
                          stream_of(generator));
      },
      "input"_a, "p"_a, nb::kw_only(), STEPPE_GENERATOR, "1 with probability `p`, else 0.");
  bind.method(
      "bernoulli_",
      [](const Tensor& self, const TensorOrScalar& p, const PyGenerator* generator) {
        return bernoulli_(self, p, stream_of(generator));
      },
      "self"_a, "p"_a = 0.5, nb::kw_only(), STEPPE_GENERATOR,
      "Sets each element to 1 with probability `p`, else to 0.");
}

void bind_normal(Binder& bind) {
  const char* doc = "Numbers drawn from normal distributions.";
  bind.function(
      "normal",
      [](const TensorOrScalar& mean, const TensorOrScalar& std, const PyGenerator* generator) {
        return normal(mean, std, stream_of(generator));
      },
      "mean"_a, "std"_a = 1.0, nb::kw_only(), STEPPE_GENERATOR, doc);
  bind.function(
      "normal",
      [](double mean, double std, IntList size, const PyGenerator* generator,
         std::optional<DType> dtype, std::optional<Device> device, bool requires_grad) {
        return detail::finish_factory(
            normal_(empty(size, {dtype, device}), mean, std, stream_of(generator)),
            {.requires_grad = requires_grad});
      },
      "mean"_a, "std"_a, "size"_a, nb::kw_only(), STEPPE_GENERATOR, "dtype"_a = nb::none(),
      "device"_a = nb::none(), "requires_grad"_a = false, doc);
}

void bind_fills(Binder& bind) {
  bind.method(
      "exponential_",
      [](const Tensor& self, double lambd, const PyGenerator* generator) {
        return exponential_(self, lambd, stream_of(generator));
      },
      "self"_a, "lambd"_a = 1.0, nb::kw_only(), STEPPE_GENERATOR,
      "Fills the tensor from the exponential distribution of rate `lambd`.");
  bind.method(
      "geometric_",
      [](const Tensor& self, double p, const PyGenerator* generator) {
        return geometric_(self, p, stream_of(generator));
      },
      "self"_a, "p"_a, nb::kw_only(), STEPPE_GENERATOR,
      "Fills the tensor with the numbers of trials up to a first success.");
  bind.method("cauchy_", &with_two_numbers<cauchy_>, "self"_a, "median"_a = 0.0, "sigma"_a = 1.0,
              nb::kw_only(), STEPPE_GENERATOR, "Fills the tensor from a Cauchy distribution.");
  bind.method("log_normal_", &with_two_numbers<log_normal_>, "self"_a, "mean"_a = 1.0,
              "std"_a = 2.0, nb::kw_only(), STEPPE_GENERATOR,
              "Fills the tensor with numbers whose logarithms are normal.");
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_bernoulli(bind);
  bind_normal(bind);
  bind_fills(bind);
  bind.function("poisson", &from_parameter<poisson>, "input"_a, STEPPE_GENERATOR,
                "Poisson counts, with the rates in `input`.");
  bind.function(
      "binomial",
      [](const Tensor& count, const Tensor& prob, const PyGenerator* generator) {
        return binomial(count, prob, stream_of(generator));
      },
      "count"_a, "prob"_a, STEPPE_GENERATOR, "How many of `count` trials succeed.");
  bind.function_and_method(
      "multinomial",
      [](const Tensor& input, std::int64_t num_samples, bool replacement,
         const PyGenerator* generator) {
        return multinomial(input, num_samples, replacement, stream_of(generator));
      },
      "input"_a, "num_samples"_a, "replacement"_a = false, nb::kw_only(), STEPPE_GENERATOR,
      "Indices into each row of `input`, drawn in proportion to its weights.");

  bind.root().def("_standard_gamma", &from_parameter<standard_gamma>, "input"_a, STEPPE_GENERATOR,
                  "Gamma draws of scale 1, which have a gradient for their concentrations.");
  bind.root().def("_sample_dirichlet", &from_parameter<sample_dirichlet>, "input"_a,
                  STEPPE_GENERATOR,
                  "Dirichlet draws along the last dimension, which have a gradient.");
  bind.root().def(
      "_require",
      [](const Tensor& conditions, const char* message) {
        detail::require(conditions, ErrorKind::Value, message);
      },
      "Raises ValueError unless all of a bool tensor is true.");
  bind.root().def(
      "_assert_all",
      [](const Tensor& conditions, const char* message) {
        detail::require(conditions, ErrorKind::Runtime, message);
      },
      "The same check as `_require`, which raises RuntimeError.");
}

#undef STEPPE_GENERATOR

}  // namespace steppe::python
