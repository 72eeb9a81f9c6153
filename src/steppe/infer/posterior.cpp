#include "steppe/infer/posterior.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "steppe/autograd/autograd.h"
#include "steppe/compile/run/bound_plan.h"
#include "steppe/core/linalg_error.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {
namespace {

constexpr double kInvalidDensity = std::numeric_limits<double>::quiet_NaN();
// Another library's sums may round differently in each call.
constexpr double kHarmlessNoise = 1e-3, kRelativeNoise = 1e-6;
constexpr int kRepeats = 10;
// What a model computes once and keeps may have a few.
constexpr int kMostKeptNodes = 256;

// Whether the error says that the density has no value at this point, and not that it is faulty.
bool blames_point(const Error& error) {
  return error.kind() == ErrorKind::Value || dynamic_cast<const linalg::LinAlgError*>(&error) ||
         // Its kind is PyTorch's.
         std::string_view(error.what()).starts_with("binary_cross_entropy: all elements");
}

// Contiguous float32 or float64 elements.
struct Elements {
  Elements(const void* first, const Tensor& like)
      : data(const_cast<void*>(first)), count(like.numel()), dtype(like.dtype()) {}
  explicit Elements(const Tensor& tensor) : Elements(tensor.impl().data(), tensor) {}

  // Each returns where the next values are.
  const double* fill_from(const double* values) const {
    if (dtype == DType::Float64) {
      std::copy_n(values, count, static_cast<double*>(data));
    } else {
      std::copy_n(values, count, static_cast<float*>(data));
    }
    return values + count;
  }
  double* copy_to(double* values) const {
    return dtype == DType::Float64 ? std::copy_n(static_cast<const double*>(data), count, values)
                                   : std::copy_n(static_cast<const float*>(data), count, values);
  }

  void* data;
  std::int64_t count;
  DType dtype;
};

std::vector<double> as_doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.numel());
  Elements(contiguous(detach(tensor))).copy_to(values.data());
  return values;
}

void check_finite(const Tensor& tensor, const std::string& what) {
  for (const double value : as_doubles(tensor)) {
    if (!std::isfinite(value)) {
      fail<ErrorKind::Value>("nuts: expected ", what, " to be finite, but got ", value);
    }
  }
}

std::vector<Tensor> tensors_at(const Model& model, const double* position) {
  std::vector<Tensor> tensors;
  for (const Tensor& like : model.init) {
    tensors.push_back(allocate(like.sizes(), like.dtype(), Device()));
    position = Elements(tensors.back()).fill_from(position);
  }
  return tensors;
}

// A tensor that each call writes to holds the graphs of all the calls, which each next one walks.
// The earlier calls made the nodes after sequence `first`, up to `last`.
void check_graph_is_bounded(const Tensor& value, std::uint64_t first, std::uint64_t last) {
  std::vector<const Node*> waiting = {grad_fn_of(value)};
  std::unordered_set<const Node*> seen;
  for (int kept = 0; !waiting.empty();) {
    const Node* node = waiting.back();
    waiting.pop_back();
    if (!node || node->sequence <= first || !seen.insert(node).second) continue;
    if (node->sequence <= last && ++kept > kMostKeptNodes) {
      fail(
          "nuts: log_density writes values that require grad to a tensor that outlives the call, "
          "so each call is slower than the last. Make that tensor inside log_density, or write to "
          "a clone of it");
    }
    for (const Edge& edge : node->edges) waiting.push_back(edge.node.get());
  }
}

// The gradient by each tensor, and then the log density in float64. `since` is the newest sequence
// before a series of calls.
std::vector<Tensor> differentiate_model(const Model& model, const std::vector<Tensor>& point,
                                        std::uint64_t since = newest_sequence()) {
  const std::uint64_t before = newest_sequence();
  const GradMode recording(true);
  std::vector<Tensor> leaves;
  leaves.reserve(point.size());
  for (const Tensor& tensor : point) leaves.push_back(requires_grad_(detach(tensor)));
  const Tensor value = model.log_density(leaves);
  if (!value.defined()) fail("nuts: expected log_density to return a tensor");
  if (value.numel() != 1 || !is_floating(value.dtype())) {
    fail("nuts: expected log_density to return a floating-point scalar, but got a ", value.dtype(),
         " tensor of shape ", value.sizes(), value.numel() > 1 ? ". Sum its terms." : "");
  }
  if (since < before) check_graph_is_bounded(value, since, before);
  std::vector<Tensor> results = value.requires_grad()
                                    ? grad({value}, leaves, {}, {.allow_unused = true})
                                    : std::vector<Tensor>(leaves.size());
  results.push_back(to(detach(value), Device(), DType::Float64));
  return results;
}

class EagerTarget final : public Target {
 public:
  explicit EagerTarget(const Model& model) : model_(model) {}

  double evaluate(const double* position, double* gradient) override {
    std::vector<Tensor> results;
    try {
      results = differentiate_model(model_, tensors_at(model_, position), since_);
    } catch (const Error& error) {
      if (!blames_point(error)) throw;
      return kInvalidDensity;
    }
    for (std::size_t i = 0; i < model_.init.size(); ++i) {
      // A branch of the model may leave a tensor out.
      gradient = results[i].defined() ? Elements(contiguous(results[i])).copy_to(gradient)
                                      : std::fill_n(gradient, model_.init[i].numel(), 0.0);
    }
    return item(results.back()).to_double();
  }

 private:
  const Model& model_;
  std::uint64_t since_ = newest_sequence();
};

class PlanTarget final : public Target {
 public:
  PlanTarget(const BoundPlan& plan, std::span<const Tensor> init)
      : instance_(plan), value_(static_cast<const double*>(instance_.result(init.size()))) {
    for (std::size_t i = 0; i < init.size(); ++i) {
      arguments_.emplace_back(instance_.argument(i), init[i]);
      gradients_.emplace_back(instance_.result(i), init[i]);
    }
  }

  double evaluate(const double* position, double* gradient) override {
    for (const Elements& argument : arguments_) position = argument.fill_from(position);
    try {
      instance_.run();
    } catch (const Error& error) {
      if (!blames_point(error)) throw;
      return kInvalidDensity;
    }
    for (const Elements& part : gradients_) gradient = part.copy_to(gradient);
    return *value_;
  }

 private:
  BoundPlan::Instance instance_;
  const double* value_;
  std::vector<Elements> arguments_, gradients_;
};

}  // namespace

Posterior::Posterior(const Model& model) : model_(model) {
  for (std::size_t i = 0; i < model.init.size(); ++i) {
    const Tensor& tensor = model.init[i];
    const std::string& name = model.names[i];
    if (!tensor.defined()) fail<ErrorKind::Type>("nuts: expected ", name, " to be a tensor");
    if (tensor.dtype() != DType::Float32 && tensor.dtype() != DType::Float64) {
      fail<ErrorKind::Type>("nuts: expected ", name, " to be float32 or float64, but got ",
                            tensor.dtype());
    }
    if (!tensor.device().is_cpu()) {
      fail<ErrorKind::Value>("nuts: expected ", name, " on the CPU, but it is on ",
                             tensor.device());
    }
    check_finite(tensor, name);
    const std::vector<double> values = as_doubles(tensor);
    initial_.insert(initial_.end(), values.begin(), values.end());
  }
  if (initial_.empty()) fail<ErrorKind::Value>("nuts: init has no elements to sample");

  // This call also fills whatever the model caches on first use.
  check_start();
  try {
    // In this order, a model that remembers its last argument also sees two different ones.
    PureTrace first = record_nearby();
    if (!first.agrees_with(record_at(initial_.data()))) {
      throw Refusal("does different work in each call");
    }
    plan_ = std::make_unique<BoundPlan>(std::move(first));
  } catch (const Refusal& refusal) {
    check_is_repeatable();
    model.warn(join({"nuts: log_density is sampled eagerly, which is much slower, because it ",
                     refusal.what()}));
  }
}

Posterior::~Posterior() = default;

void Posterior::check_start() const {
  std::vector<Tensor> results;
  try {
    results = differentiate_model(model_, tensors_at(model_, initial_.data()));
  } catch (const Error& error) {
    if (!blames_point(error)) throw;
    const std::string message = join({"nuts: log_density fails at init: ", error.what()});
    if (dynamic_cast<const linalg::LinAlgError*>(&error)) throw linalg::LinAlgError(message);
    throw Error(error.kind(), message);
  }
  check_finite(results.back(), "the log density at init");
  for (std::size_t i = 0; i < model_.init.size(); ++i) {
    if (!results[i].defined()) {
      fail<ErrorKind::Value>("nuts: log_density does not depend on ", model_.names[i],
                             " through ops that have a gradient");
    }
    check_finite(results[i], "the gradient of the log density by " + model_.names[i]);
  }
}

// Noise would shrink the step size until every tree is full, for a very long and useless run.
void Posterior::check_is_repeatable() const {
  const auto evaluate = [&] {
    return item(differentiate_model(model_, tensors_at(model_, initial_.data())).back())
        .to_double();
  };
  const double first = evaluate();
  std::vector<double> elsewhere = initial_, gradient(initial_.size());
  for (double& value : elsewhere) value += 0.5;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    // This shows a model that reads what it wrote down at its last point.
    if (repeat == kRepeats - 1) EagerTarget(model_).evaluate(elsewhere.data(), gradient.data());
    const double next = evaluate();
    if (std::abs(next - first) > kHarmlessNoise + kRelativeNoise * std::abs(first)) {
      fail<ErrorKind::Value>(
          "nuts: expected log_density to give the same value each time, but got ", first,
          " and then ", next,
          " at init. Draw random numbers and batches outside it, call eval() on a network with "
          "dropout, and read nothing that an earlier call wrote");
    }
  }
}

PureTrace Posterior::record_at(const double* position) const {
  const std::vector<Tensor> point = tensors_at(model_, position);
  const auto run = [&] {
    std::vector<Tensor> results = differentiate_model(model_, point);
    if (!std::ranges::all_of(results, &Tensor::defined)) {
      throw Refusal("does different work in each call");
    }
    return results;
  };
  return {point, run, model_.locate};
}

// What a model learns of its arguments behind the recorder's back differs at another point.
PureTrace Posterior::record_nearby() const {
  for (const double step : {1e-2, -1e-2, 1e-5, -1e-5}) {
    std::vector<double> position = initial_;
    for (double& value : position) value += step * (1 + std::abs(value));
    try {
      return record_at(position.data());
    } catch (const Error& error) {
      if (!blames_point(error)) throw;
    }
  }
  return record_at(initial_.data());
}

std::unique_ptr<Target> Posterior::make_target() const {
  if (plan_) return std::make_unique<PlanTarget>(*plan_, model_.init);
  return std::make_unique<EagerTarget>(model_);
}

}  // namespace steppe::detail
