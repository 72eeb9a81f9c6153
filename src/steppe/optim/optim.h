#pragma once

#include <memory>
#include <vector>

#include "steppe/core/tensor.h"

// Optimizers with PyTorch's formulas. A step updates all the parameters in one kernel call.
namespace steppe::optim {

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;

  bool operator==(const SgdOptions&) const = default;
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  bool decoupled_weight_decay = false;  // AdamW: shrinks the parameter, and leaves the gradient

  bool operator==(const AdamOptions&) const = default;
};

struct AdamaxOptions {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool maximize = false;

  bool operator==(const AdamaxOptions&) const = default;
};

struct NAdamOptions {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool maximize = false;
  bool decoupled_weight_decay = false;
  double momentum_decay = 4e-3;

  bool operator==(const NAdamOptions&) const = default;
};

struct RAdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool maximize = false;
  bool decoupled_weight_decay = false;

  bool operator==(const RAdamOptions&) const = default;
};

struct RmsPropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;

  bool operator==(const RmsPropOptions&) const = default;
};

struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;

  bool operator==(const AdadeltaOptions&) const = default;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;

  bool operator==(const AdagradOptions&) const = default;
};

// What is kept for one parameter. The first step that needs a tensor makes it.
struct SgdState {
  Tensor momentum_buffer;
};
struct AdamState {
  Tensor step, exp_avg, exp_avg_sq, max_exp_avg_sq;
};
struct AdamaxState {
  Tensor step, exp_avg, exp_inf;
};
struct NAdamState {
  Tensor step, mu_product, exp_avg, exp_avg_sq;
};
struct RAdamState {
  Tensor step, exp_avg, exp_avg_sq;
};
struct RmsPropState {
  Tensor step, square_avg, momentum_buffer, grad_avg;
};
struct AdadeltaState {
  Tensor step, square_avg, acc_delta;
};
struct AdagradState {
  Tensor step, sum;
};

class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  // Updates the parameters that have a gradient.
  virtual void step() = 0;
  // Drops the gradients, or else fills them with zeros.
  void zero_grad(bool set_to_none = true);

  const std::vector<Tensor>& parameters() const { return parameters_; }

 protected:
  // The parameters must be distinct leaves.
  explicit Optimizer(std::vector<Tensor> parameters);

  // Internal: tells a compiled function whether the optimizer still exists.
  const std::shared_ptr<const int> lifetime_ = std::make_shared<int>();

 private:
  std::vector<Tensor> parameters_;
};

// As in `SGD optimizer({weight, bias}, {.lr = 0.1, .momentum = 0.9})`. The options and the state,
// which has an entry for each parameter, may be changed between steps.
class SGD final : public Optimizer {
 public:
  explicit SGD(std::vector<Tensor> parameters, const SgdOptions& initial = {});
  void step() override;

  SgdOptions options;
  std::vector<SgdState> state;
};

class Adam final : public Optimizer {
 public:
  explicit Adam(std::vector<Tensor> parameters, const AdamOptions& initial = {});
  void step() override;

  AdamOptions options;
  std::vector<AdamState> state;
};

class Adamax final : public Optimizer {
 public:
  explicit Adamax(std::vector<Tensor> parameters, const AdamaxOptions& initial = {});
  void step() override;

  AdamaxOptions options;
  std::vector<AdamaxState> state;
};

class NAdam final : public Optimizer {
 public:
  explicit NAdam(std::vector<Tensor> parameters, const NAdamOptions& initial = {});
  void step() override;

  NAdamOptions options;
  std::vector<NAdamState> state;
};

class RAdam final : public Optimizer {
 public:
  explicit RAdam(std::vector<Tensor> parameters, const RAdamOptions& initial = {});
  void step() override;

  RAdamOptions options;
  std::vector<RAdamState> state;
};

class RMSprop final : public Optimizer {
 public:
  explicit RMSprop(std::vector<Tensor> parameters, const RmsPropOptions& initial = {});
  void step() override;

  RmsPropOptions options;
  std::vector<RmsPropState> state;
};

class Adadelta final : public Optimizer {
 public:
  explicit Adadelta(std::vector<Tensor> parameters, const AdadeltaOptions& initial = {});
  void step() override;

  AdadeltaOptions options;
  std::vector<AdadeltaState> state;
};

class Adagrad final : public Optimizer {
 public:
  explicit Adagrad(std::vector<Tensor> parameters, const AdagradOptions& initial = {});
  void step() override;

  AdagradOptions options;
  std::vector<AdagradState> state;
};

}  // namespace steppe::optim
