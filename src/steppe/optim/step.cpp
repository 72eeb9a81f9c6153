#include "steppe/optim/step.h"

#include "steppe/autograd/autograd.h"
#include "steppe/backend/calls/optimizer.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/observer.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {
namespace {

using namespace optim;

void check_not_negative(const char* op, const char* name, double value) {
  if (!(value >= 0)) {
    fail<ErrorKind::Value>(op, ": expected ", name, " of 0 or more, but got ", value);
  }
}

void check_matches(const char* op, const char* name, const Tensor& tensor, const Tensor& parameter,
                   DType dtype) {
  if (tensor.sizes() != parameter.sizes() || tensor.dtype() != dtype ||
      tensor.device() != parameter.device()) {
    fail(op, ": expected ", name, " to suit its parameter, as ", dtype, " ", parameter.sizes(),
         " on ", parameter.device(), ", but got ", tensor.dtype(), " ", tensor.sizes(), " on ",
         tensor.device());
  }
}

void check_elements_distinct(const char* op, const Tensor& target) {
  if (!target.is_contiguous()) check_writable(op, target, false);
}

void prepare_grad(const char* op, const Tensor& parameter, Tensor& grad) {
  if (!is_differentiable(parameter.dtype())) {
    fail(op, ": expected floating or complex parameters, but got ", parameter.dtype());
  }
  check_elements_distinct(op, parameter);
  check_matches(op, "grad", grad, parameter, parameter.dtype());
  if (may_overlap(parameter, grad)) grad = clone(detach(grad));
}

// State is at least float32: in half precision, squares underflow and running means stall.
void prepare_moment(const char* op, const char* name, Tensor& moment, const Tensor& parameter,
                    double initial = 0) {
  const DType dtype = compute_type(parameter.dtype());
  if (!moment.defined()) {
    const Scalar value = is_complex(dtype) ? Scalar::complex(initial, initial) : Scalar(initial);
    moment = full_like(parameter, value, {.dtype = dtype});
  }
  if (moment.dtype() == parameter.dtype() && moment.dtype() != dtype) {
    moment = to(detach(moment), dtype);
  }
  check_matches(op, name, moment, parameter, dtype);
  check_elements_distinct(op, moment);
}

void prepare_count(const char* op, Tensor& step, double initial = 0) {
  if (!step.defined()) step = full({}, initial, {.dtype = DType::Float32, .device = Device{}});
  if (step.numel() != 1) fail(op, ": expected one step count, but got shape ", step.sizes());
  if (step.dim() != 0 || step.dtype() != DType::Float32 || !step.device().is_cpu()) {
    step = full({}, item(step), {.dtype = DType::Float32, .device = Device{}});
  }
}

// Gathers parameters into as few kernel calls as their devices allow.
template <class K>
class Batch {
 public:
  using Params = typename K::Params;
  using Settings = typename K::Settings;

  Batch(const Params& params, const Settings& settings, double Settings::*momentum = nullptr)
      : params_(params),
        settings_(host_values(&settings, sizeof(settings) / sizeof(double), DType::Float64)) {
    Observer* seen_by = observer();
    if (!seen_by || !seen_by->learning_rate) return;
    seen_by->varies(settings_, [momentum, read_rate = seen_by->learning_rate,
                                read_momentum = seen_by->momentum](void* values) {
      auto& current = *static_cast<Settings*>(values);
      current.lr = read_rate();
      if (momentum && read_momentum) current.*momentum = read_momentum();
    });
  }

  void add(TensorRefs outputs, const Tensor& grad) {
    if (!grads_.empty() && grads_[0]->device() != grad.device()) flush();
    outputs_.append(outputs);
    grads_.emplace_back(grad);
  }

  void flush() {
    if (grads_.empty()) return;
    launch<K>(params_, {outputs_}, {grads_, settings_});
    outputs_.clear();
    grads_.clear();
  }

 private:
  Params params_;
  Tensor settings_;
  SmallVector<TensorRef, 80> outputs_;
  SmallVector<TensorRef, 16> grads_;
};

void check_adam_family(const char* op, const auto& options) {
  check_not_negative(op, "lr", options.lr);
  check_not_negative(op, "eps", options.eps);
  check_not_negative(op, "weight_decay", options.weight_decay);
  for (const double beta : {options.beta1, options.beta2}) {
    if (!(beta >= 0 && beta < 1)) {
      fail<ErrorKind::Value>(op, ": expected betas from 0 to below 1, but got ", beta);
    }
  }
}

Batch<kernel::AdamStep> adam_batch(const auto& options, AdamRule rule, bool decoupled_weight_decay,
                                   double momentum_decay = 0) {
  return {AdamParams{decoupled_weight_decay, options.maximize, rule},
          AdamSettings{options.lr, options.beta1, options.beta2, options.eps, options.weight_decay,
                       momentum_decay},
          &AdamSettings::beta1};
}

}  // namespace

void check_options(const SgdOptions& options) {
  check_not_negative("SGD", "lr", options.lr);
  check_not_negative("SGD", "momentum", options.momentum);
  check_not_negative("SGD", "weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail<ErrorKind::Value>("SGD: nesterov needs momentum and no dampening, but got momentum ",
                           options.momentum, " and dampening ", options.dampening);
  }
}

void check_options(const AdamOptions& options) { check_adam_family("Adam", options); }
void check_options(const AdamaxOptions& options) { check_adam_family("Adamax", options); }
void check_options(const RAdamOptions& options) { check_adam_family("RAdam", options); }

void check_options(const NAdamOptions& options) {
  check_adam_family("NAdam", options);
  check_not_negative("NAdam", "momentum_decay", options.momentum_decay);
}

void check_options(const RmsPropOptions& options) {
  check_not_negative("RMSprop", "lr", options.lr);
  check_not_negative("RMSprop", "alpha", options.alpha);
  check_not_negative("RMSprop", "eps", options.eps);
  check_not_negative("RMSprop", "weight_decay", options.weight_decay);
  check_not_negative("RMSprop", "momentum", options.momentum);
}

void check_options(const AdadeltaOptions& options) {
  check_not_negative("Adadelta", "lr", options.lr);
  check_not_negative("Adadelta", "eps", options.eps);
  check_not_negative("Adadelta", "weight_decay", options.weight_decay);
  if (!(options.rho >= 0 && options.rho <= 1)) {
    fail<ErrorKind::Value>("Adadelta: expected rho from 0 to 1, but got ", options.rho);
  }
}

void check_options(const AdagradOptions& options) {
  check_not_negative("Adagrad", "lr", options.lr);
  check_not_negative("Adagrad", "lr_decay", options.lr_decay);
  check_not_negative("Adagrad", "weight_decay", options.weight_decay);
  check_not_negative("Adagrad", "initial_accumulator_value", options.initial_accumulator_value);
  check_not_negative("Adagrad", "eps", options.eps);
}

void run_step(const SgdOptions& options, std::span<Update<SgdState>> updates) {
  const bool has_momentum = options.momentum != 0;
  SmallVector<bool, 64> is_first;
  for (auto& [parameter, grad, state] : updates) {
    prepare_grad("SGD", parameter, grad);
    is_first.push_back(has_momentum && !state.momentum_buffer.defined());
    if (has_momentum) prepare_moment("SGD", "momentum_buffer", state.momentum_buffer, parameter);
  }
  const SgdSettings settings{options.lr, options.momentum, options.dampening, options.weight_decay};
  const Tensor absent;
  for (const bool first_step : {false, true}) {
    Batch<kernel::SgdStep> batch(SgdParams{options.nesterov, options.maximize, first_step},
                                 settings, &SgdSettings::momentum);
    for (std::size_t i = 0; i < updates.size(); ++i) {
      const auto& [parameter, grad, state] = updates[i];
      if (is_first[i] != first_step) continue;
      batch.add({parameter, has_momentum ? state.momentum_buffer : absent}, grad);
    }
    batch.flush();
  }
}

void run_step(const AdamOptions& options, std::span<Update<AdamState>> updates) {
  for (auto& [parameter, grad, state] : updates) {
    prepare_grad("Adam", parameter, grad);
    prepare_count("Adam", state.step);
    prepare_moment("Adam", "exp_avg", state.exp_avg, parameter);
    prepare_moment("Adam", "exp_avg_sq", state.exp_avg_sq, parameter);
    if (options.amsgrad) prepare_moment("Adam", "max_exp_avg_sq", state.max_exp_avg_sq, parameter);
  }
  auto batch = adam_batch(options, AdamRule::Adam, options.decoupled_weight_decay);
  const Tensor absent;
  for (const auto& [parameter, grad, state] : updates) {
    batch.add({parameter, state.exp_avg, state.exp_avg_sq,
               options.amsgrad ? state.max_exp_avg_sq : absent, absent, state.step},
              grad);
  }
  batch.flush();
}

void run_step(const AdamaxOptions& options, std::span<Update<AdamaxState>> updates) {
  for (auto& [parameter, grad, state] : updates) {
    prepare_grad("Adamax", parameter, grad);
    prepare_count("Adamax", state.step);
    prepare_moment("Adamax", "exp_avg", state.exp_avg, parameter);
    prepare_moment("Adamax", "exp_inf", state.exp_inf, parameter);
  }
  auto batch = adam_batch(options, AdamRule::Adamax, false);
  const Tensor absent;
  for (const auto& [parameter, grad, state] : updates) {
    batch.add({parameter, state.exp_avg, state.exp_inf, absent, absent, state.step}, grad);
  }
  batch.flush();
}

void run_step(const NAdamOptions& options, std::span<Update<NAdamState>> updates) {
  for (auto& [parameter, grad, state] : updates) {
    prepare_grad("NAdam", parameter, grad);
    prepare_count("NAdam", state.step);
    prepare_count("NAdam", state.mu_product, 1);
    prepare_moment("NAdam", "exp_avg", state.exp_avg, parameter);
    prepare_moment("NAdam", "exp_avg_sq", state.exp_avg_sq, parameter);
  }
  auto batch =
      adam_batch(options, AdamRule::NAdam, options.decoupled_weight_decay, options.momentum_decay);
  const Tensor absent;
  for (const auto& [parameter, grad, state] : updates) {
    batch.add({parameter, state.exp_avg, state.exp_avg_sq, absent, state.mu_product, state.step},
              grad);
  }
  batch.flush();
}

void run_step(const RAdamOptions& options, std::span<Update<RAdamState>> updates) {
  for (auto& [parameter, grad, state] : updates) {
    prepare_grad("RAdam", parameter, grad);
    prepare_count("RAdam", state.step);
    prepare_moment("RAdam", "exp_avg", state.exp_avg, parameter);
    prepare_moment("RAdam", "exp_avg_sq", state.exp_avg_sq, parameter);
  }
  auto batch = adam_batch(options, AdamRule::RAdam, options.decoupled_weight_decay);
  const Tensor absent;
  for (const auto& [parameter, grad, state] : updates) {
    batch.add({parameter, state.exp_avg, state.exp_avg_sq, absent, absent, state.step}, grad);
  }
  batch.flush();
}

void run_step(const RmsPropOptions& options, std::span<Update<RmsPropState>> updates) {
  const bool has_momentum = options.momentum > 0;
  for (auto& [parameter, grad, state] : updates) {
    prepare_grad("RMSprop", parameter, grad);
    prepare_count("RMSprop", state.step);
    prepare_moment("RMSprop", "square_avg", state.square_avg, parameter);
    if (has_momentum)
      prepare_moment("RMSprop", "momentum_buffer", state.momentum_buffer, parameter);
    if (options.centered) prepare_moment("RMSprop", "grad_avg", state.grad_avg, parameter);
  }
  Batch<kernel::AdaptiveStep> batch(
      AdaptiveParams{AdaptiveRule::RmsProp, options.maximize, has_momentum, options.centered},
      AdaptiveSettings{options.lr, options.eps, options.weight_decay, options.alpha,
                       options.momentum},
      &AdaptiveSettings::momentum);
  const Tensor absent;
  for (const auto& [parameter, grad, state] : updates) {
    const Tensor& mean = options.centered ? state.grad_avg : absent;
    batch.add({parameter, state.square_avg, has_momentum ? state.momentum_buffer : mean,
               has_momentum ? mean : absent, state.step},
              grad);
  }
  batch.flush();
}

void run_step(const AdadeltaOptions& options, std::span<Update<AdadeltaState>> updates) {
  for (auto& [parameter, grad, state] : updates) {
    prepare_grad("Adadelta", parameter, grad);
    prepare_count("Adadelta", state.step);
    prepare_moment("Adadelta", "square_avg", state.square_avg, parameter);
    prepare_moment("Adadelta", "acc_delta", state.acc_delta, parameter);
  }
  Batch<kernel::AdaptiveStep> batch(
      AdaptiveParams{AdaptiveRule::Adadelta, options.maximize},
      AdaptiveSettings{options.lr, options.eps, options.weight_decay, options.rho});
  const Tensor absent;
  for (const auto& [parameter, grad, state] : updates) {
    batch.add({parameter, state.square_avg, state.acc_delta, absent, state.step}, grad);
  }
  batch.flush();
}

void run_step(const AdagradOptions& options, std::span<Update<AdagradState>> updates) {
  for (auto& [parameter, grad, state] : updates) {
    prepare_grad("Adagrad", parameter, grad);
    prepare_count("Adagrad", state.step);
    prepare_moment("Adagrad", "sum", state.sum, parameter, options.initial_accumulator_value);
  }
  Batch<kernel::AdaptiveStep> batch(AdaptiveParams{AdaptiveRule::Adagrad, options.maximize},
                                    AdaptiveSettings{.lr = options.lr,
                                                     .eps = options.eps,
                                                     .weight_decay = options.weight_decay,
                                                     .lr_decay = options.lr_decay});
  const Tensor absent;
  for (const auto& [parameter, grad, state] : updates) {
    batch.add({parameter, state.sum, absent, absent, state.step}, grad);
  }
  batch.flush();
}

void clear_grad(const Tensor& parameter, bool set_to_none) {
  if (set_to_none) return set_grad(parameter, Tensor());
  Tensor grad = grad_of(parameter);
  if (!grad.defined()) return;
  if (grad.requires_grad()) set_grad(parameter, grad = detach(grad));
  zero_(grad);
}

}  // namespace steppe::detail
