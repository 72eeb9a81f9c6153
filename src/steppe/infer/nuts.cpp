#include "steppe/infer/nuts.h"

#include <algorithm>
#include <cstdio>
#include <limits>

#include "steppe/core/error.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/observer.h"
#include "steppe/infer/climb.h"
#include "steppe/infer/posterior.h"

namespace steppe::detail {
namespace {

// The chains and the draws that a fit holds. After an interruption, the most that are equally long.
struct KeptDraws {
  KeptDraws(const Samples& samples, std::int64_t planned) : planned(planned) {
    const std::vector<std::int64_t>& finished = samples.finished;
    std::int64_t most = 0;
    for (const std::int64_t candidate : finished) {
      const std::int64_t total =
          candidate * std::ranges::count_if(finished, [&](auto n) { return n >= candidate; });
      if (total > most || (total == most && candidate < length)) most = total, length = candidate;
    }
    for (std::int64_t chain = 0; chain < std::ssize(finished); ++chain) {
      if (finished[chain] >= length) chains.push_back(chain);
    }
  }

  // A tensor of (chains, draws, ...), in which each draw has what `source(row)` points at.
  template <class T>
  Tensor gather(IntList sizes, const auto& source) const {
    Dims all = {std::ssize(chains), length};
    all.append(sizes);
    Tensor result = allocate(all, dtype_of<T>, Device());
    if (result.numel() == 0) return result;
    const std::int64_t width = result.numel() / (std::ssize(chains) * length);
    T* next = reinterpret_cast<T*>(result.impl().data());
    for (const std::int64_t chain : chains) {
      for (std::int64_t draw = 0; draw < length; ++draw) {
        next = std::copy_n(source(chain * planned + draw), width, next);
      }
    }
    return result;
  }

  template <class T>
  Tensor statistic(const auto& values) const {
    return gather<T>({}, [&](std::int64_t row) { return &values[row]; });
  }

  std::int64_t planned, length = 0;
  std::vector<std::int64_t> chains;
};

infer::Fit<std::vector<Tensor>> fit_of(const Samples& samples, const Model& model,
                                       std::int64_t dimension, std::int64_t planned) {
  const KeptDraws kept(samples, planned);
  std::vector<Tensor> draws;
  const double* first = samples.draws.data();
  for (const Tensor& like : model.init) {
    const auto source = [&](std::int64_t row) { return first + row * dimension; };
    draws.push_back(like.dtype() == DType::Float64 ? kept.gather<double>(like.sizes(), source)
                                                   : kept.gather<float>(like.sizes(), source));
    first += like.numel();
  }
  const auto step_size = [&](std::int64_t row) { return &samples.step_size[row / planned]; };
  infer::Statistics statistics{
      .log_density = kept.statistic<double>(samples.log_density),
      .energy = kept.statistic<double>(samples.energy),
      .acceptance = kept.statistic<double>(samples.acceptance),
      .step_size = kept.gather<double>({}, step_size),
      .tree_depth = kept.statistic<std::int64_t>(samples.tree_depth),
      .leapfrog_steps = kept.statistic<std::int64_t>(samples.leapfrog_steps),
      .diverged = kept.statistic<bool>(samples.diverged)};
  const auto* diverged = reinterpret_cast<const bool*>(statistics.diverged.impl().data());
  const std::int64_t divergences =
      std::count(diverged, diverged + statistics.diverged.numel(), true);
  return {std::move(draws), std::move(statistics), divergences, samples.gradient_evaluations,
          samples.interrupted};
}

double epsilon_of(const Model& model) {
  const auto is_single = [](const Tensor& tensor) { return tensor.dtype() == DType::Float32; };
  return std::ranges::any_of(model.init, is_single) ? std::numeric_limits<float>::epsilon()
                                                    : std::numeric_limits<double>::epsilon();
}

// For a program in C++, whose warnings go to stderr.
infer::Fit<std::vector<Tensor>> sample_plainly(Model model, const infer::NutsOptions& options) {
  model.warn = [](const std::string& text) { std::fprintf(stderr, "steppe: %s\n", text.c_str()); };
  model.locate = [] { return std::string(); };
  return sample_model(model, options);
}

}  // namespace

infer::Fit<std::vector<Tensor>> sample_model(const Model& model,
                                             const infer::NutsOptions& options) {
  note_unrepeatable("runs a sampler");
  const Posterior posterior(model);
  const SamplerOptions settings{.chains = options.chains,
                                .warmup = options.warmup,
                                .draws = options.draws,
                                .seed = options.seed,
                                .target_accept = options.target_accept,
                                .max_tree_depth = options.max_tree_depth,
                                .metric = static_cast<MetricKind>(options.metric),
                                .side_by_side = posterior.is_recorded()};
  Samples samples;
  const auto run = [&] {
    const hmc::Climb climb = hmc::climb_out_of_rounding(*posterior.make_target(),
                                                        posterior.initial(), epsilon_of(model));
    samples = run_chains(
        climb.position, settings, [&] { return posterior.make_target(); },
        [&](std::int64_t done) { return !options.progress || options.progress(done); });
    samples.gradient_evaluations += climb.evaluations;
  };
  posterior.is_recorded() ? without_host_lock(run) : run();
  return fit_of(samples, model, std::ssize(posterior.initial()), options.draws);
}

}  // namespace steppe::detail

namespace steppe::infer {

Fit<Tensor> nuts(const std::function<Tensor(const Tensor&)>& log_density, const Tensor& init,
                 const NutsOptions& options) {
  if (!log_density) detail::fail("nuts: expected a function, but got an empty one");
  const auto of_list = [&](const std::vector<Tensor>& point) { return log_density(point[0]); };
  const auto fit = detail::sample_plainly({of_list, {init}, {"init"}}, options);
  return {fit.draws[0], fit.statistics, fit.divergences, fit.gradient_evaluations, fit.interrupted};
}

Fit<NamedTensors> nuts(const std::function<Tensor(const NamedTensors&)>& log_density,
                       const NamedTensors& init, const NutsOptions& options) {
  if (!log_density) detail::fail("nuts: expected a function, but got an empty one");
  const auto named = [&](const std::vector<Tensor>& tensors) {
    NamedTensors all = init;
    auto next = tensors.begin();
    for (auto& entry : all) entry.second = *next++;
    return all;
  };
  detail::Model model{[&](const std::vector<Tensor>& point) { return log_density(named(point)); }};
  for (const auto& [name, tensor] : init) {
    model.init.push_back(tensor);
    model.names.push_back("init[\"" + name + "\"]");
  }
  const auto fit = detail::sample_plainly(std::move(model), options);
  return {named(fit.draws), fit.statistics, fit.divergences, fit.gradient_evaluations,
          fit.interrupted};
}

}  // namespace steppe::infer
