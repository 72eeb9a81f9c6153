// A step reads the optimizer's own `param_groups` and `state` each time, so whatever Python has
// done to them takes effect, and it costs no Python frame for each parameter.

#include <array>

#include "bindings/compile/compile.h"
#include "bindings/runtime/binder.h"
#include "steppe/autograd/autograd.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/optim/step.h"

namespace steppe::python {
namespace {

using optim::AdamOptions, optim::AdamState, optim::SgdOptions, optim::SgdState;

// Made once and never freed, so that a lookup finds the hash ready and compares addresses.
nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

struct GroupKeys {
  nb::handle params = interned("params"), lr = interned("lr"), momentum = interned("momentum"),
             dampening = interned("dampening"), weight_decay = interned("weight_decay"),
             nesterov = interned("nesterov"), maximize = interned("maximize"),
             betas = interned("betas"), eps = interned("eps"), amsgrad = interned("amsgrad"),
             decoupled_weight_decay = interned("decoupled_weight_decay"), alpha = interned("alpha"),
             centered = interned("centered"), rho = interned("rho"),
             lr_decay = interned("lr_decay"), momentum_decay = interned("momentum_decay"),
             initial_accumulator_value = interned("initial_accumulator_value");
};

const GroupKeys& keys() {
  static const GroupKeys kKeys;
  return kKeys;
}

nb::object entry(nb::handle mapping, nb::handle key) {
  PyObject* value = PyObject_GetItem(mapping.ptr(), key.ptr());
  if (!value) throw nb::python_error();
  return nb::steal(value);
}

// Null if the key is missing.
nb::object optional_entry(nb::handle dict, nb::handle key) {
  if (!PyDict_Check(dict.ptr())) {
    detail::fail<ErrorKind::Type>("optimizer: expected state in a dict, but got ",
                                  Py_TYPE(dict.ptr())->tp_name);
  }
  PyObject* value = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (!value && PyErr_Occurred()) throw nb::python_error();
  return nb::borrow(value);
}

double number(nb::handle value) {
  const double result = PyFloat_AsDouble(value.ptr());
  if (result == -1 && PyErr_Occurred()) throw nb::python_error();
  return result;
}

double number(nb::handle group, nb::handle key) { return number(entry(group, key)); }
bool flag(nb::handle group, nb::handle key) { return bool(nb::bool_(entry(group, key))); }

const Tensor& as_tensor(nb::handle value, const char* what) {
  if (!is_tensor(value.ptr())) {
    detail::fail<ErrorKind::Type>("optimizer: expected a tensor as ", what, ", but got ",
                                  Py_TYPE(value.ptr())->tp_name);
  }
  return unwrap(value.ptr());
}

template <class State>
struct Field {
  Field(const char* text, Tensor State::*field) : name(text), key(interned(text)), member(field) {}

  const char* name;
  nb::handle key;
  Tensor State::*member;
};

struct Sgd {
  using State = SgdState;
  static constexpr const char* kMomentumKey = "momentum";

  static SgdOptions options(nb::handle group) {
    const GroupKeys& k = keys();
    return {number(group, k.lr),           number(group, k.momentum), number(group, k.dampening),
            number(group, k.weight_decay), flag(group, k.nesterov),   flag(group, k.maximize)};
  }

  static const auto& fields() {
    static const Field<State> kFields[] = {{"momentum_buffer", &State::momentum_buffer}};
    return kFields;
  }
};

template <class Options>
Options adam_family_options(const char* op, nb::handle group) {
  const GroupKeys& k = keys();
  const nb::tuple betas(entry(group, k.betas));
  if (betas.size() != 2) {
    detail::fail<ErrorKind::Value>(op, ": expected 2 betas, but got ", betas.size());
  }
  Options options{.lr = number(group, k.lr),
                  .beta1 = number(betas[0]),
                  .beta2 = number(betas[1]),
                  .eps = number(group, k.eps),
                  .weight_decay = number(group, k.weight_decay),
                  .maximize = flag(group, k.maximize)};
  if constexpr (requires { options.decoupled_weight_decay; }) {
    options.decoupled_weight_decay = flag(group, k.decoupled_weight_decay);
  }
  return options;
}

struct Adam {
  using State = AdamState;
  static constexpr const char* kMomentumKey = "betas";

  static AdamOptions options(nb::handle group) {
    auto options = adam_family_options<AdamOptions>("Adam", group);
    options.amsgrad = flag(group, keys().amsgrad);
    return options;
  }

  static const auto& fields() {
    static const Field<State> kFields[] = {{"step", &State::step},
                                           {"exp_avg", &State::exp_avg},
                                           {"exp_avg_sq", &State::exp_avg_sq},
                                           {"max_exp_avg_sq", &State::max_exp_avg_sq}};
    return kFields;
  }
};

struct Adamax {
  using State = optim::AdamaxState;
  static constexpr const char* kMomentumKey = "betas";

  static optim::AdamaxOptions options(nb::handle group) {
    return adam_family_options<optim::AdamaxOptions>("Adamax", group);
  }

  static const auto& fields() {
    static const Field<State> kFields[] = {
        {"step", &State::step}, {"exp_avg", &State::exp_avg}, {"exp_inf", &State::exp_inf}};
    return kFields;
  }
};

struct NAdam {
  using State = optim::NAdamState;
  static constexpr const char* kMomentumKey = "betas";

  static optim::NAdamOptions options(nb::handle group) {
    auto options = adam_family_options<optim::NAdamOptions>("NAdam", group);
    options.momentum_decay = number(group, keys().momentum_decay);
    return options;
  }

  static const auto& fields() {
    static const Field<State> kFields[] = {{"step", &State::step},
                                           {"mu_product", &State::mu_product},
                                           {"exp_avg", &State::exp_avg},
                                           {"exp_avg_sq", &State::exp_avg_sq}};
    return kFields;
  }
};

struct RAdam {
  using State = optim::RAdamState;
  static constexpr const char* kMomentumKey = "betas";

  static optim::RAdamOptions options(nb::handle group) {
    return adam_family_options<optim::RAdamOptions>("RAdam", group);
  }

  static const auto& fields() {
    static const Field<State> kFields[] = {
        {"step", &State::step}, {"exp_avg", &State::exp_avg}, {"exp_avg_sq", &State::exp_avg_sq}};
    return kFields;
  }
};

struct RmsProp {
  using State = optim::RmsPropState;
  static constexpr const char* kMomentumKey = "momentum";

  static optim::RmsPropOptions options(nb::handle group) {
    const GroupKeys& k = keys();
    return {number(group, k.lr),           number(group, k.alpha),    number(group, k.eps),
            number(group, k.weight_decay), number(group, k.momentum), flag(group, k.centered),
            flag(group, k.maximize)};
  }

  static const auto& fields() {
    static const Field<State> kFields[] = {{"step", &State::step},
                                           {"square_avg", &State::square_avg},
                                           {"momentum_buffer", &State::momentum_buffer},
                                           {"grad_avg", &State::grad_avg}};
    return kFields;
  }
};

struct Adadelta {
  using State = optim::AdadeltaState;
  static constexpr const char* kMomentumKey = nullptr;

  static optim::AdadeltaOptions options(nb::handle group) {
    const GroupKeys& k = keys();
    return {number(group, k.lr), number(group, k.rho), number(group, k.eps),
            number(group, k.weight_decay), flag(group, k.maximize)};
  }

  static const auto& fields() {
    static const Field<State> kFields[] = {{"step", &State::step},
                                           {"square_avg", &State::square_avg},
                                           {"acc_delta", &State::acc_delta}};
    return kFields;
  }
};

struct Adagrad {
  using State = optim::AdagradState;
  static constexpr const char* kMomentumKey = nullptr;

  static optim::AdagradOptions options(nb::handle group) {
    const GroupKeys& k = keys();
    return {number(group, k.lr),           number(group, k.lr_decay),
            number(group, k.weight_decay), number(group, k.initial_accumulator_value),
            number(group, k.eps),          flag(group, k.maximize)};
  }

  static const auto& fields() {
    static const Field<State> kFields[] = {{"step", &State::step}, {"sum", &State::sum}};
    return kFields;
  }
};

// Where an update's state is kept, and the tensors that were found there.
struct Home {
  nb::object parameter;
  std::array<const detail::TensorImpl*, 4> found = {};
};

template <class Rule>
void load_state(nb::handle states, Home& home, typename Rule::State& state) {
  const nb::object saved = optional_entry(states, home.parameter);
  if (!saved.is_valid()) return;
  for (std::size_t i = 0; i < std::size(Rule::fields()); ++i) {
    const auto& field = Rule::fields()[i];
    const nb::object value = optional_entry(saved, field.key);
    if (!value.is_valid() || value.is_none()) continue;
    if (PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr())) {
      state.*field.member = full({}, number(value));  // older programs count steps in a number
    } else {
      home.found[i] = &(state.*field.member = as_tensor(value, field.name)).impl();
    }
  }
}

template <class Rule>
void store_new_state(nb::handle states, const Home& home, const typename Rule::State& state) {
  for (std::size_t i = 0; i < std::size(Rule::fields()); ++i) {
    const auto& field = Rule::fields()[i];
    const Tensor& tensor = state.*field.member;
    if (!tensor.defined() || &tensor.impl() == home.found[i]) continue;
    states.attr("setdefault")(home.parameter, nb::dict())[field.key] = nb::cast(tensor);
  }
}

template <class Rule>
void step(nb::handle groups, nb::handle states) {
  for (const nb::handle group : groups) {
    const auto options = Rule::options(group);
    detail::Updates<typename Rule::State> updates;
    detail::SmallVector<Home, 16> homes;
    for (const nb::handle object : entry(group, keys().params)) {
      Tensor parameter = as_tensor(object, "a parameter");
      Tensor grad = grad_of(parameter);
      if (!grad.defined()) continue;
      updates.push_back({std::move(parameter), std::move(grad), {}});
      homes.push_back({nb::borrow(object)});
      load_state<Rule>(states, homes.back(), updates.back().state);
    }
    note_param_group(group, Rule::kMomentumKey);
    detail::run_step(options, updates);
    for (std::size_t i = 0; i < homes.size(); ++i) {
      store_new_state<Rule>(states, homes[i], updates[i].state);
    }
  }
}

template <class Rule>
void check(nb::handle group) {
  detail::check_options(Rule::options(group));
}

void zero_grad(nb::handle groups, bool set_to_none) {
  for (const nb::handle group : groups) {
    for (const nb::handle object : entry(group, keys().params)) {
      detail::clear_grad(as_tensor(object, "a parameter"), set_to_none);
    }
  }
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root()
      .def("_zero_grad", &zero_grad)
      .def("_sgd_step", &step<Sgd>)
      .def("_adam_step", &step<Adam>)
      .def("_check_sgd", &check<Sgd>)
      .def("_check_adam", &check<Adam>)
      .def("_adamax_step", &step<Adamax>)
      .def("_check_adamax", &check<Adamax>)
      .def("_nadam_step", &step<NAdam>)
      .def("_check_nadam", &check<NAdam>)
      .def("_radam_step", &step<RAdam>)
      .def("_check_radam", &check<RAdam>)
      .def("_rmsprop_step", &step<RmsProp>)
      .def("_check_rmsprop", &check<RmsProp>)
      .def("_adadelta_step", &step<Adadelta>)
      .def("_check_adadelta", &check<Adadelta>)
      .def("_adagrad_step", &step<Adagrad>)
      .def("_check_adagrad", &check<Adagrad>);
}

}  // namespace steppe::python
