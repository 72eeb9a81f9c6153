#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "steppe/infer/nuts.h"
#include "steppe/infer/sampler.h"

namespace steppe::detail {

class BoundPlan;
struct PureTrace;

// A log density over tensors, as a front end gives it.
struct Model {
  std::function<Tensor(const std::vector<Tensor>&)> log_density;
  std::vector<Tensor> init = {};
  std::vector<std::string> names = {};  // of each tensor, as an error should print it
  std::function<void(const std::string&)> warn = {};
  std::function<std::string()> locate = {};  // the user's line that is running, or nothing
};

// The model as a density over one vector of doubles, in which its tensors follow one another.
class Posterior {
 public:
  // Checks the model at its initial point, and records it, or else warns. It must outlive this.
  explicit Posterior(const Model& model);
  ~Posterior();

  std::span<const double> initial() const { return initial_; }
  // If so, its targets run no code of the model's, and may run on any thread.
  bool is_recorded() const { return plan_ != nullptr; }
  // This must outlive the target.
  std::unique_ptr<Target> make_target() const;

 private:
  void check_start() const;
  void check_is_repeatable() const;
  PureTrace record_at(const double* position) const;
  PureTrace record_nearby() const;

  const Model& model_;
  std::vector<double> initial_;
  std::unique_ptr<BoundPlan> plan_;
};

infer::Fit<std::vector<Tensor>> sample_model(const Model& model, const infer::NutsOptions& options);

}  // namespace steppe::detail
