#include <nanobind/stl/string.h>

#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "steppe/core/error.h"
#include "steppe/infer/posterior.h"

namespace steppe::python {
namespace {

infer::Metric metric_named(const std::string& name) {
  if (name == "auto") return infer::Metric::Auto;
  if (name == "diagonal") return infer::Metric::Diagonal;
  if (name == "low_rank") return infer::Metric::LowRank;
  detail::fail<ErrorKind::Value>(
      "nuts: expected metric to be 'auto', 'diagonal' or 'low_rank', but got '", name, "'");
}

// The first call is at init, where the user should see any error with its traceback.
Tensor call_density(nb::handle log_density, const std::vector<Tensor>& point, bool is_first) {
  try {
    return nb::cast<Tensor>(log_density(point));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_ArithmeticError) &&
        !error.matches(linalg_error_type())) {
      throw;
    }
    if (!is_first) throw Error(ErrorKind::Value, nb::str(error.value()).c_str());
    error.value().attr("add_note")("nuts: log_density fails at init. Start where it is valid.");
    throw;
  }
}

nb::dict statistics_by_name(const infer::Statistics& statistics) {
  nb::dict all;
  all["log_density"] = statistics.log_density;
  all["energy"] = statistics.energy;
  all["acceptance"] = statistics.acceptance;
  all["tree_depth"] = statistics.tree_depth;
  all["leapfrog_steps"] = statistics.leapfrog_steps;
  all["diverged"] = statistics.diverged;
  all["step_size"] = statistics.step_size;
  return all;
}

nb::tuple run_nuts(const nb::callable& log_density, const std::vector<Tensor>& init,
                   const nb::list& names, std::int64_t chains, std::int64_t warmup,
                   std::int64_t draws, std::uint64_t seed, double target_accept,
                   std::int64_t max_tree_depth, const std::string& metric,
                   const nb::callable& progress, const nb::callable& warn) {
  bool is_first = true;
  detail::Model model{.log_density =
                          [&](const std::vector<Tensor>& point) {
                            return call_density(log_density, point, std::exchange(is_first, false));
                          },
                      .init = init,
                      .warn = [&](const std::string& message) { warn(message); },
                      .locate =
                          [] {
                            return nb::cast<std::string>(
                                nb::module_::import_("steppe._compile").attr("user_line")());
                          }};
  for (const nb::handle name : names) model.names.push_back(nb::cast<std::string>(name));
  const auto poll = [&](std::int64_t done) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<bool>(progress(done));
  };
  const auto fit = detail::sample_model(model, {chains, warmup, draws, seed, target_accept,
                                                max_tree_depth, metric_named(metric), poll});
  return nb::make_tuple(fit.draws, statistics_by_name(fit.statistics), fit.gradient_evaluations,
                        fit.interrupted);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root().def(
      "_nuts", run_nuts, "log_density"_a, "init"_a, "names"_a, nb::kw_only(), "chains"_a,
      "warmup"_a, "draws"_a, "seed"_a, "target_accept"_a, "max_tree_depth"_a, "metric"_a,
      "progress"_a, "warn"_a,
      "The draws, the statistics, the gradients evaluated, and whether `progress` ended "
      "the run.");
}

}  // namespace steppe::python
