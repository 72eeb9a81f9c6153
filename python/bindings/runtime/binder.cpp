#include "bindings/runtime/binder.h"

#include "bindings/runtime/callables.h"
#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/overrides.h"

namespace steppe::python {
namespace {

const Family* families = nullptr;

}  // namespace

Family::Family(void (*bind_family)(Binder&))
    : bind(bind_family), next(std::exchange(families, this)) {}

Binder::Binder(nb::module_ root)
    : root_(std::move(root)),
      functions_(root_.def_submodule("_functions")),
      methods_(root_.def_submodule("_methods")),
      spaces_{root_.def_submodule("_nn"), root_.def_submodule("_linalg"),
              root_.def_submodule("_special"), root_.def_submodule("_fft")} {}

Binder Binder::as(OpKind own) const {
  Binder copy = *this;
  copy.kind = own;
  return copy;
}

const char* Binder::noted(const char* name) {
  switch (kind) {
    case OpKind::Other: break;
    case OpKind::Computes: kinds_[name] = "computes"; break;
    case OpKind::View: kinds_[name] = "view"; break;
    case OpKind::MaybeView: kinds_[name] = "maybe_view"; break;
  }
  return name;
}

void Binder::add_as_method(const char* name) { methods_.attr(name) = functions_.attr(name); }

void Binder::reexport(Space space, const char* function, const char* name) {
  reexports_.append(nb::make_tuple(module_of(space), name ? name : function, function));
}

void Binder::finish() {
  for (const auto [name, function] : nb::cast<nb::dict>(methods_.attr("__dict__"))) {
    if (!PyVectorcall_Function(function.ptr())) continue;
    nb::setattr(reinterpret_cast<PyObject*>(tensor_type), name,
                make_method(name, function, variadic_.contains(name)));
  }
  wrap_functions(functions_, "steppe");
  wrap_functions(module_of(Space::Functional), "steppe.nn.functional");
  wrap_functions(module_of(Space::Linalg), "steppe.linalg");
  wrap_functions(module_of(Space::Special), "steppe.special");
  wrap_functions(module_of(Space::Fft), "steppe.fft");
  // Ops outside those modules, which an override must see too.
  const auto wrap_in_root = [&](std::initializer_list<const char*> names, const char* module) {
    for (const char* name : names)
      root_.attr(name) = make_function(nb::str(name), nb::getattr(root_, name), module);
  };
  wrap_in_root({"backward", "grad"}, "steppe.autograd");
  wrap_in_root({"_circular_variance", "_density_parameters", "_digamma_rest", "_divergence_terms",
                "_lgamma_rest", "_linear_cross_entropy", "_log_prob", "_sample_dirichlet",
                "_standard_gamma", "_tilted_mean"},
               "steppe._C");
  for (const nb::handle entry : reexports_) {
    nb::setattr(entry[0], entry[1], nb::getattr(functions_, entry[2]));
  }
  root_.attr("_op_kinds") = kinds_;
}

NB_MODULE(_C, root) {
  // Types and singletons live as long as the process, on purpose.
  nb::set_leak_warnings(false);
  connect_interpreter(root);
  import_foreign_types();
  create_value_types(root);
  bind_overrides(root);
  create_tensor_type(root);
  Binder binder(root);
  for (const Family* family = families; family; family = family->next) {
    binder.kind = OpKind::Other;
    family->bind(binder);
  }
  binder.finish();
}

}  // namespace steppe::python
