#include "steppe/optim/optim.h"

#include <algorithm>
#include <unordered_set>

#include "steppe/autograd/autograd.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/optim/step.h"

namespace steppe::optim {

using namespace detail;

namespace {

// A state is a struct of tensors and nothing else.
template <class State>
std::span<const Tensor> tensors_of(const std::vector<State>& states) {
  static_assert(sizeof(State) % sizeof(Tensor) == 0);
  return {reinterpret_cast<const Tensor*>(states.data()),
          states.size() * (sizeof(State) / sizeof(Tensor))};
}

// A replay reads the learning rate anew, and needs all else to be as it is now.
template <class Options, class State>
void describe_to(Observer& seen_by, const Options& options, const std::vector<Tensor>& parameters,
                 const std::vector<State>& states, const std::weak_ptr<const int>& lifetime) {
  for (const Tensor& parameter : parameters) seen_by.captures(parameter);
  for (const Tensor& tensor : tensors_of(states)) seen_by.captures(tensor);
  seen_by.depends_on([&options, &states, lifetime, recorded = options, kept = states] {
    if (lifetime.expired()) return false;
    Options expected = recorded;
    expected.lr = options.lr;
    const auto is_same = [](const Tensor& a, const Tensor& b) { return a.is_same(b); };
    return options == expected && std::ranges::equal(tensors_of(states), tensors_of(kept), is_same);
  });
}

template <class Options, class State>
void step_all(const Options& options, const std::vector<Tensor>& parameters,
              std::vector<State>& states, const std::shared_ptr<const int>& lifetime) {
  if (states.size() != parameters.size()) {
    fail("optimizer: expected state for ", parameters.size(), " parameters, but got ",
         states.size());
  }
  Updates<State> updates;
  SmallVector<State*, 16> kept;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Tensor grad = grad_of(parameters[i]);
    if (!grad.defined()) continue;
    updates.push_back({parameters[i], std::move(grad), states[i]});
    kept.push_back(&states[i]);
  }
  Observer* seen_by = observer();
  if (seen_by) {
    seen_by->learning_rate = [&options] { return options.lr; };
    seen_by->momentum = nullptr;
  }
  run_step(options, updates);
  for (std::size_t i = 0; i < kept.size(); ++i) *kept[i] = std::move(updates[i].state);
  if (seen_by) describe_to(*seen_by, options, parameters, states, lifetime);
}

}  // namespace

Optimizer::Optimizer(std::vector<Tensor> parameters) : parameters_(std::move(parameters)) {
  if (parameters_.empty()) fail<ErrorKind::Value>("optimizer: expected parameters, but got none");
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& parameter : parameters_) {
    if (grad_fn_of(parameter)) {
      fail<ErrorKind::Value>("optimizer: parameter ", seen.size(), " is not a leaf");
    }
    if (!seen.insert(&parameter.impl()).second) {
      fail<ErrorKind::Value>("optimizer: parameter ", seen.size(), " repeats an earlier one");
    }
  }
}

void Optimizer::zero_grad(bool set_to_none) {
  for (const Tensor& parameter : parameters_) {
    if (Observer* seen_by = observer()) seen_by->captures(parameter);
    clear_grad(parameter, set_to_none);
  }
}

SGD::SGD(std::vector<Tensor> parameters, const SgdOptions& initial)
    : Optimizer(std::move(parameters)), options(initial), state(this->parameters().size()) {
  check_options(options);
}

void SGD::step() { step_all(options, parameters(), state, lifetime_); }

Adam::Adam(std::vector<Tensor> parameters, const AdamOptions& initial)
    : Optimizer(std::move(parameters)), options(initial), state(this->parameters().size()) {
  check_options(options);
}

void Adam::step() { step_all(options, parameters(), state, lifetime_); }

Adamax::Adamax(std::vector<Tensor> parameters, const AdamaxOptions& initial)
    : Optimizer(std::move(parameters)), options(initial), state(this->parameters().size()) {
  check_options(options);
}

void Adamax::step() { step_all(options, parameters(), state, lifetime_); }

NAdam::NAdam(std::vector<Tensor> parameters, const NAdamOptions& initial)
    : Optimizer(std::move(parameters)), options(initial), state(this->parameters().size()) {
  check_options(options);
}

void NAdam::step() { step_all(options, parameters(), state, lifetime_); }

RAdam::RAdam(std::vector<Tensor> parameters, const RAdamOptions& initial)
    : Optimizer(std::move(parameters)), options(initial), state(this->parameters().size()) {
  check_options(options);
}

void RAdam::step() { step_all(options, parameters(), state, lifetime_); }

RMSprop::RMSprop(std::vector<Tensor> parameters, const RmsPropOptions& initial)
    : Optimizer(std::move(parameters)), options(initial), state(this->parameters().size()) {
  check_options(options);
}

void RMSprop::step() { step_all(options, parameters(), state, lifetime_); }

Adadelta::Adadelta(std::vector<Tensor> parameters, const AdadeltaOptions& initial)
    : Optimizer(std::move(parameters)), options(initial), state(this->parameters().size()) {
  check_options(options);
}

void Adadelta::step() { step_all(options, parameters(), state, lifetime_); }

Adagrad::Adagrad(std::vector<Tensor> parameters, const AdagradOptions& initial)
    : Optimizer(std::move(parameters)), options(initial), state(this->parameters().size()) {
  check_options(options);
}

void Adagrad::step() { step_all(options, parameters(), state, lifetime_); }

}  // namespace steppe::optim
