#include "steppe/ops/random/sample.h"

#include <atomic>
#include <cmath>
#include <cstdio>
#include <numbers>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/sample.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/nn/activation/softmax.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

void check_floating_operand(const char* op, const Tensor& tensor) {
  if (!is_floating(tensor.dtype())) {
    fail<ErrorKind::NotImplemented>(op, ": expected a floating dtype, but got ", tensor.dtype());
  }
}

void check_same_device(const char* op, const Tensor& a, const Tensor& b) {
  if (a.device() != b.device()) {
    fail(op, ": expected all tensors on the same device, but got ", a.device(), " and ",
         b.device());
  }
}

double smallest_normal(DType dtype) {
  return dtype == DType::Float64 ? 0x1p-1022 : dtype == DType::Float16 ? 0x1p-14 : 0x1p-126;
}

// The distance from 1 to the number below it.
double step_below_one(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1p-11;
    case DType::BFloat16: return 0x1p-8;
    case DType::Float32: return 0x1p-24;
    default: return 0x1p-53;
  }
}

// On the host, and with one element or contiguous in the result's shape.
Tensor as_parameter(const Tensor& tensor, IntList sizes) {
  if (!tensor.defined()) return tensor;
  if (tensor.device().is_cpu() && tensor.is_contiguous() && tensor.sizes() == sizes) return tensor;
  const bool repeats_one = extent(tensor.sizes(), tensor.strides()) == 1;
  const Tensor source = repeats_one ? alias(tensor, {}, {}, tensor.storage_offset()) : tensor;
  if (repeats_one && source.device().is_cpu()) return source;
  Tensor staged = allocate(repeats_one ? IntList() : sizes, tensor.dtype(), Device{});
  launch<kernel::Copy>({staged}, {source});
  return staged;
}

// The kernel runs on the host, so other devices get the same draws by way of a copy.
Tensor run_sampler(const SampleParams& params, IntList sizes, DType dtype, const Tensor& state,
                   const Tensor& first, const Tensor& second = {}) {
  if (first.device().is_meta()) return allocate(sizes, dtype, first.device());
  static std::atomic_flag has_warned;
  if (!first.device().is_cpu() && !has_warned.test_and_set()) {
    std::fputs(
        "steppe: gamma, Dirichlet, Poisson, binomial and multinomial draws have no CUDA "
        "kernel, so they go through the CPU and wait for the device\n",
        stderr);
  }
  const Tensor result = allocate(sizes, dtype, Device{});
  launch<kernel::Sample>(
      params, {result},
      {.state = state, .first = as_parameter(first, sizes), .second = as_parameter(second, sizes)});
  return to(result, first.device());
}

void record_zero_gradient(const char* name, const Tensor& result, const Tensor& first,
                          const Tensor& second = {}) {
  if (!wants_grad(first, second)) return;
  record(name, {result}, {first, second}, {}, [](Backward& b) {
    for (const int input : {0, 1}) {
      if (b.wants(input)) b.give(input, zero_gradient(b.input_type(input)));
    }
  });
}

Tensor draw_gamma(const Tensor& concentration, bool as_logarithm, const Generator& generator) {
  const DType dtype = concentration.dtype();
  const SampleParams params{.sampler = as_logarithm ? Sampler::LogGamma : Sampler::Gamma,
                            .value = smallest_normal(dtype)};
  Tensor result =
      run_sampler(params, concentration.sizes(), dtype, generator.next_draw(), concentration);
  if (!wants_grad(concentration)) return result;
  const auto gradient = [as_logarithm](Backward& b) {
    const Tensor shape = b.saved(0), draws = b.saved(1);
    const Tensor slope = run_sampler({as_logarithm ? Sampler::LogGammaSlope : Sampler::GammaSlope},
                                     draws.sizes(), draws.dtype(), {}, shape, draws);
    if (wants_grad(shape, draws)) {
      record("StandardGammaGradBackward0", {slope}, {shape, draws}, {}, [](Backward&) {
        fail<ErrorKind::NotImplemented>("_standard_gamma: draws have no second derivative");
      });
    }
    b.give(0, b.grad() * slope);
  };
  record("StandardGammaBackward0", {result}, {concentration}, {concentration, result}, gradient);
  return result;
}

bool is_wide(const Tensor& tensor) { return tensor.dtype() == DType::Float64; }

Tensor draw_bernoulli(const Tensor& probability, IntList sizes, DType dtype,
                      const Generator& generator) {
  if (has_kernel<kernel::Sample>(probability)) {
    const SampleParams params{Sampler::Bernoulli, is_wide(probability), 1};
    return run_sampler(params, sizes, dtype, generator.next_draw(), probability);
  }
  require(ge(probability, 0) & le(probability, 1), ErrorKind::Runtime,
          "bernoulli: expected probabilities from 0 to 1");
  const TensorOptions options{compute_type(probability.dtype()), probability.device()};
  return to(lt(rand(sizes, options, generator), probability), dtype);
}

// Lets `fill` work on a contiguous tensor of the compute type with no grad_fn, which is the target
// itself where that can be.
template <class Fill>
Tensor fill_reals(const char* op, const Tensor& target, const Fill& fill) {
  check_floating_operand(op, target);
  check_writable(op, target, wants_grad(target));
  const DType dtype = compute_type(target.dtype());
  if (dtype == target.dtype() && target.is_contiguous() && !wants_grad(target)) {
    fill(alias(target));
    return target;
  }
  const Tensor values = allocate(target.sizes(), dtype, target.device());
  fill(values);
  return copy_(target, values);
}

}  // namespace

void detail::fill_by_chance(const Tensor& result, double chance, double value,
                            const Generator& generator) {
  if (result.device().is_meta()) return;
  if (has_kernel<kernel::Sample>(result)) {
    launch<kernel::Sample>(
        {Sampler::Bernoulli, is_wide(result), value}, {result},
        {.state = generator.next_draw(), .first = number(chance), .second = Tensor()});
    return;
  }
  const DType dtype = is_wide(result) ? DType::Float64 : DType::Float32;
  const Tensor hit = lt(rand(result.sizes(), {dtype, result.device()}, generator), chance);
  launch<kernel::Elementwise>({Formula::mul, dtype}, {result}, {TensorRefs{hit, number(value)}});
}

void detail::require(const Tensor& conditions, ErrorKind error, std::string_view message) {
  if (conditions.dtype() != DType::Bool) {
    fail<ErrorKind::Type>("require: expected bools, but got ", conditions.dtype());
  }
  if (conditions.device().is_meta()) return;
  RequireParams params{error, {}};
  message.copy(params.message, sizeof(params.message) - 1);
  launch<kernel::Require>(
      params, {},
      {conditions.device().is_cpu() ? contiguous(conditions) : to(all(conditions), Device{})});
}

Tensor bernoulli(const Tensor& probability, const Generator& generator) {
  check_floating_operand("bernoulli", probability);
  Tensor result = draw_bernoulli(probability, probability.sizes(), probability.dtype(), generator);
  record_zero_gradient("BernoulliBackward0", result, probability);
  return result;
}

Tensor bernoulli_(const Tensor& target, const TensorOrScalar& probability,
                  const Generator& generator) {
  const Tensor& chance = probability.tensor();
  check_writable("bernoulli_", target, wants_grad(target));
  if (!chance.impl().is_number) {
    check_floating_operand("bernoulli_", chance);
    if (!broadcasts_to(chance.sizes(), target.sizes())) {
      fail("bernoulli_: probabilities of shape ", chance.sizes(),
           " do not broadcast to the target's shape ", target.sizes());
    }
    const Tensor values = draw_bernoulli(chance, target.sizes(), target.dtype(), generator);
    if (is_floating(target.dtype())) record_zero_gradient("BernoulliBackward1", values, chance);
    return copy_(target, values);
  }
  const double p = load_scalar(chance.impl().data(), chance.dtype()).to_double();
  if (!(p >= 0 && p <= 1)) fail("bernoulli_: expected a probability from 0 to 1, but got ", p);
  const bool direct = target.is_contiguous() && !wants_grad(target);
  const Tensor values = direct ? target : allocate(target.sizes(), target.dtype(), target.device());
  fill_by_chance(values, p, 1, generator);
  return direct ? target : copy_(target, values);
}

Tensor poisson(const Tensor& rate, const Generator& generator) {
  check_floating_operand("poisson", rate);
  Tensor result =
      run_sampler({Sampler::Poisson}, rate.sizes(), rate.dtype(), generator.next_draw(), rate);
  record_zero_gradient("PoissonBackward0", result, rate);
  return result;
}

Tensor binomial(const Tensor& count, const Tensor& probability, const Generator& generator) {
  if (!is_floating(count.dtype()) || !is_floating(probability.dtype())) {
    fail<ErrorKind::Value>("binomial: expected floating counts and probabilities, but got ",
                           count.dtype(), " and ", probability.dtype());
  }
  check_same_device("binomial", count, probability);
  Dims sizes(count.sizes());
  broadcast_into("binomial", sizes, probability.sizes());
  return run_sampler({Sampler::Binomial}, sizes, count.dtype(), generator.next_draw(), count,
                     probability);
}

Tensor normal(const TensorOrScalar& mean, const TensorOrScalar& std, const Generator& generator) {
  const Tensor &centre = mean.tensor(), &spread = std.tensor();
  const Tensor& model = centre.impl().is_number ? spread : centre;
  if (model.impl().is_number) fail<ErrorKind::Type>("normal: expected a size with two numbers");
  check_floating_operand("normal", model);
  Dims sizes(centre.sizes());
  broadcast_into("normal", sizes, spread.sizes());
  require(ge(spread, 0), ErrorKind::Runtime, "normal: expected std >= 0");
  const Tensor values = randn(sizes, {compute_type(model.dtype()), model.device()}, generator);
  const auto constant = [](const Tensor& x) { return x.requires_grad() ? alias(x) : x; };
  Tensor result = to(add_(mul_(values, constant(spread)), constant(centre)), model.dtype());
  record_zero_gradient("NormalBackward0", result, centre, spread);
  return result;
}

Tensor standard_gamma(const Tensor& concentration, const Generator& generator) {
  check_floating_operand("_standard_gamma", concentration);
  return draw_gamma(concentration, false, generator);
}

// By way of logarithms, since at small concentrations every gamma draw of a point can underflow.
Tensor sample_dirichlet(const Tensor& concentration, const Generator& generator) {
  check_floating_operand("_sample_dirichlet", concentration);
  const DType dtype = concentration.dtype();
  const Tensor point = softmax(draw_gamma(to(concentration, DType::Float64), true, generator), -1);
  return to(clamp(point, smallest_normal(dtype), 1 - step_below_one(dtype)), dtype);
}

Tensor multinomial(const Tensor& weights, std::int64_t num_samples, bool replacement,
                   const Generator& generator) {
  if (weights.dim() != 1 && weights.dim() != 2) {
    fail("multinomial: expected 1-d or 2-d weights, but got shape ", weights.sizes());
  }
  if (!is_floating(weights.dtype())) {
    fail("multinomial: expected floating weights, but got ", weights.dtype());
  }
  if (num_samples < 1) fail("multinomial: expected num_samples >= 1, but got ", num_samples);
  if (const std::int64_t categories = weights.size(-1);
      categories < (replacement ? 1 : num_samples)) {
    fail("multinomial: cannot draw ", num_samples, " of ", categories, " categories",
         replacement ? "" : " without replacement");
  }
  Dims sizes(weights.sizes());
  sizes[weights.dim() - 1] = num_samples;
  if (weights.device().is_meta()) return allocate(sizes, DType::Int64, weights.device());
  const Tensor result = allocate(sizes, DType::Int64, Device{});
  const Tensor rows = contiguous(to(alias(weights), Device{}));
  const bool distinct = !replacement && num_samples > 1;
  launch<kernel::Sample>({distinct ? Sampler::DistinctCategories : Sampler::Categories}, {result},
                         {.state = generator.next_draw(), .first = rows, .second = Tensor()});
  return to(result, weights.device());
}

Tensor exponential_(const Tensor& target, double rate, const Generator& generator) {
  if (!(rate > 0)) fail("exponential_: expected lambd > 0, but got ", rate);
  return fill_reals("exponential_", target, [&](const Tensor& values) {
    // Neither end of the unit interval is drawn, so a result is finite and above zero.
    uniform_(values, step_below_one(values.dtype()) / 2, 1, generator);
    mul_(log_(values), -1 / rate);
  });
}

Tensor geometric_(const Tensor& target, double p, const Generator& generator) {
  if (!(p > 0 && p < 1)) fail("geometric_: expected p in (0, 1), but got ", p);
  if (!is_floating(target.dtype()) && !is_integer(target.dtype())) {
    fail<ErrorKind::NotImplemented>("geometric_: not defined for ", target.dtype(), " tensors");
  }
  const DType dtype = is_floating(target.dtype()) ? compute_type(target.dtype()) : DType::Float64;
  const Tensor waits = allocate(target.sizes(), dtype, target.device());
  return copy_(target, ceil_(exponential_(waits, -std::log1p(-p), generator)));
}

Tensor cauchy_(const Tensor& target, double median, double sigma, const Generator& generator) {
  if (!(sigma > 0)) fail("cauchy_: expected sigma > 0, but got ", sigma);
  return fill_reals("cauchy_", target, [&](const Tensor& values) {
    uniform_(values, -std::numbers::pi / 2, std::numbers::pi / 2, generator);
    const Tensor run = cos(values);
    add_(mul_(div_(sin_(values), run), sigma), median);
  });
}

Tensor log_normal_(const Tensor& target, double mean, double std, const Generator& generator) {
  if (!(std > 0)) fail("log_normal_: expected std > 0, but got ", std);
  return fill_reals("log_normal_", target,
                    [&](const Tensor& values) { exp_(normal_(values, mean, std, generator)); });
}

}  // namespace steppe
