#include "bindings/runtime/binder.h"

#include "bindings/runtime/callables.h"
#include "bindings/runtime/interpreter.h"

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
      functional_(root_.def_submodule("_nn")) {}

void Binder::install_methods() {
  for (const auto [name, function] : nb::cast<nb::dict>(methods_.attr("__dict__"))) {
    if (!PyVectorcall_Function(function.ptr())) continue;
    nb::setattr(reinterpret_cast<PyObject*>(tensor_type), name,
                make_method(name, function, variadic_.contains(name)));
  }
  wrap_functions(functions_, "steppe");
  wrap_functions(functional_, "steppe.nn.functional");
}

NB_MODULE(_C, root) {
  // Types and singletons live as long as the process, on purpose.
  nb::set_leak_warnings(false);
  connect_interpreter(root);
  import_foreign_types();
  create_value_types(root);
  create_tensor_type(root);
  Binder binder(root);
  for (const Family* family = families; family; family = family->next) family->bind(binder);
  binder.install_methods();
}

}  // namespace steppe::python
