#include "bindings/runtime/overrides.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bindings/runtime/casters.h"
#include "bindings/runtime/interpreter.h"
#include "steppe/dispatch/observer.h"

namespace steppe::python {
namespace {

enum class Disabled : std::uint8_t { Nothing, Classes, Everything };

struct OverrideState {
  Disabled disabled = Disabled::Nothing;
  std::vector<PyObject*> modes;  // owned, the innermost last
};

thread_local OverrideState override_state;
// In all threads, so that most calls need not find their own thread's state.
int entered_modes = 0;
PyObject *protocol_name = nullptr, *disabled_impl = nullptr;

bool has_mode() {
  return entered_modes > 0 && !override_state.modes.empty() &&
         override_state.disabled != Disabled::Everything;
}

bool classes_may_override() { return override_state.disabled == Disabled::Nothing; }

// PyTorch's tensors would hand one of our functions back to us for ever.
bool is_pytorch_tensor(PyTypeObject* type) {
  for (; type; type = type->tp_base) {
    if (std::strcmp(type->tp_name, "torch._C.TensorBase") == 0) return true;
  }
  return false;
}

bool is_tensor_like(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  return type != tensor_type && PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && has_protocol(type);
}

Arguments items_in(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<std::size_t>(Py_SIZE(sequence))};
}

// Visits until `visit` gives true. Two levels reach the tensors of `x[[i, j], k]`.
template <class Visit>
bool any_tensor_like(Arguments arguments, const Visit& visit, int depth = 2) {
  for (PyObject* object : arguments) {
    if (!object || Py_IS_TYPE(object, tensor_type)) continue;
    if (is_tensor_like(object)) {
      if (visit(object)) return true;
    } else if (depth > 0 && (PyTuple_Check(object) || PyList_Check(object))) {
      if (any_tensor_like(items_in(object), visit, depth - 1)) return true;
    }
  }
  return false;
}

// One object of each class, from left to right, except that a subclass precedes its bases.
std::vector<nb::object> overriding_objects(Arguments arguments) {
  std::vector<nb::object> found;
  if (!classes_may_override()) return found;
  any_tensor_like(arguments, [&](PyObject* object) {
    const auto is_same = [&](nb::handle seen) { return Py_IS_TYPE(object, Py_TYPE(seen.ptr())); };
    const auto is_base = [&](nb::handle seen) {
      return PyObject_TypeCheck(object, Py_TYPE(seen.ptr()));
    };
    if (std::ranges::none_of(found, is_same))
      found.insert(std::ranges::find_if(found, is_base), nb::borrow(object));
    return false;
  });
  return found;
}

nb::tuple tuple_of(Arguments objects) {
  auto tuple = nb::steal<nb::tuple>(checked(PyTuple_New(std::ssize(objects))).release());
  for (std::size_t i = 0; i < objects.size(); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, Py_NewRef(objects[i]));
  return tuple;
}

void push_mode(nb::handle mode) {
  overrides_in_use = true;
  override_state.modes.push_back(mode.inc_ref().ptr());
  ++entered_modes;
}

nb::object pop_mode() {
  if (override_state.modes.empty()) detail::fail("TorchFunctionMode: no mode has been entered");
  PyObject* mode = override_state.modes.back();
  override_state.modes.pop_back();
  --entered_modes;
  return nb::steal(mode);
}

// Gives NotImplemented if every override does. `kwargs` may be null.
nb::object run_overrides(nb::handle function, Arguments relevant, nb::handle args,
                         nb::handle kwargs) {
  detail::note_unrepeatable("calls a __torch_function__");
  const std::vector<nb::object> objects = overriding_objects(relevant);
  detail::SmallVector<PyObject*, 4> classes;
  for (const nb::object& object : objects) classes.push_back(object.type().ptr());
  const nb::tuple types = tuple_of(classes);
  const auto ask = [&](nb::handle handler) {
    PyObject* const call[] = {handler.ptr(), function.ptr(), types.ptr(), args.ptr(), kwargs.ptr()};
    return nb::steal(PyObject_VectorcallMethod(protocol_name, call, kwargs ? 5 : 4, nullptr));
  };
  const auto answers = [](const nb::object& result) {
    if (!result.is_valid()) throw nb::python_error();
    return result.ptr() != Py_NotImplemented;
  };
  if (has_mode()) {
    // The calls that a mode makes go to the modes around it.
    const nb::object mode = pop_mode();
    nb::object result = ask(mode);
    push_mode(mode);
    if (answers(result)) return result;
  }
  for (const nb::object& object : objects) {
    if (nb::object result = ask(object); answers(result)) return result;
  }
  return nb::not_implemented();
}

nb::object insist_on_override(nb::handle function, Arguments relevant, nb::handle args,
                              nb::handle kwargs) {
  nb::object result = run_overrides(function, relevant, args, kwargs);
  if (result.ptr() != Py_NotImplemented) return result;
  std::string names = has_mode() ? Py_TYPE(override_state.modes.back())->tp_name : "";
  for (const nb::object& object : overriding_objects(relevant))
    names += detail::join({names.empty() ? "" : ", ", Py_TYPE(object.ptr())->tp_name});
  detail::fail<ErrorKind::Type>(nb::str(nb::getattr(function, "__name__", function)).c_str(),
                                ": no implementation found, since __torch_function__ returned ",
                                "NotImplemented for ", names);
}

nb::object tensor_member(const char* name) {
  return nb::getattr(reinterpret_cast<PyObject*>(tensor_type),
                     checked(PyUnicode_InternFromString(name)));
}

template <Disabled kWhat>
class Disable {
 public:
  void enter() {
    previous_ = std::exchange(override_state.disabled, std::max(kWhat, override_state.disabled));
  }
  void exit() const { override_state.disabled = previous_; }

  static void bind(nb::module_& root, const char* name, const char* doc) {
    nb::class_<Disable>(root, name, doc)
        .def(nb::init<>())
        .def("__enter__", &Disable::enter)
        .def("__exit__", [](const Disable& self, const nb::args& /*exception*/) { self.exit(); });
  }

 private:
  Disabled previous_ = Disabled::Nothing;
};

nb::object call_without_classes(nb::handle func, nb::handle /*types*/, nb::handle args,
                                nb::handle kwargs) {
  const nb::tuple positional(args);
  const nb::dict named = kwargs.is_none() ? nb::dict() : nb::cast<nb::dict>(kwargs);
  Disable<Disabled::Classes> scope;
  scope.enter();
  PyObject* result = PyObject_Call(func.ptr(), positional.ptr(), named.ptr());
  scope.exit();
  return checked(result);
}

}  // namespace

bool has_protocol(PyTypeObject* type) {
  const PyObject* found = _PyType_Lookup(type, protocol_name);
  return found && found != disabled_impl && type != tensor_type && !is_pytorch_tensor(type);
}

bool finds_override(Arguments arguments) {
  return has_mode() ||
         (any_tensor_like(arguments, [](PyObject*) { return true; }) && classes_may_override());
}

bool has_override_state() { return has_mode() || !classes_may_override(); }

[[gnu::cold, gnu::noinline]] bool missed_override(Arguments arguments) {
  if (overrides_in_use) return false;
  {
    const nb::error_scope error;
    if (!finds_override(arguments)) return false;
  }
  PyErr_Clear();
  return true;
}

[[gnu::noinline]] PyObject* call_override(PyObject* function, Arguments positional_and_named,
                                          PyObject* keywords) {
  return guarded([&] {
    const std::size_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    const std::size_t count = positional_and_named.size() - named;
    const nb::object kwargs = named > 0 ? nb::dict() : nb::object();
    for (std::size_t i = 0; i < named; ++i)
      kwargs[nb::handle(PyTuple_GET_ITEM(keywords, i))] =
          nb::handle(positional_and_named[count + i]);
    return insist_on_override(function, positional_and_named,
                              tuple_of(positional_and_named.first(count)), kwargs)
        .release()
        .ptr();
  });
}

PyObject* call_member_override(const char* name, Arguments arguments, const char* accessor) {
  return guarded([&] {
    if (!arguments.back())
      detail::fail<ErrorKind::Type>("a tensor does not support deleting items");
    const nb::object member = tensor_member(name);
    return call_override((accessor ? nb::getattr(member, accessor) : member).ptr(), arguments,
                         nullptr);
  });
}

PyObject* call_operator_override(const char* stem, const char* method, PyObject* left,
                                 PyObject* right) {
  return guarded([&] {
    const bool is_reflected = !is_tensor(left);
    if (is_reflected) std::swap(left, right);
    // A method would raise for an operand that the operator converts or declines.
    std::optional<Scalar> number;
    const bool method_fits =
        is_tensor(right) || is_tensor_like(right) || read_number(right, number);
    const std::string_view name = method;
    const bool commutes = name == "add" || name == "mul";
    const nb::object function =
        tensor_member(!name.empty() && method_fits && (commutes || !is_reflected)
                          ? method
                          : detail::join({is_reflected ? "__r" : "__", stem, "__"}).c_str());
    PyObject* const operands[] = {left, right};
    return run_overrides(function, operands, tuple_of(operands), {}).release().ptr();
  });
}

void bind_overrides(nb::module_& root) {
  protocol_name = checked(PyUnicode_InternFromString("__torch_function__")).release().ptr();
  root.def("_disabled_torch_function_impl", call_without_classes, nb::arg("func"), nb::arg("types"),
           nb::arg("args") = nb::tuple(), nb::arg("kwargs") = nb::none(),
           "As a subclass's `__torch_function__`, overrides nothing.");
  disabled_impl = nb::getattr(root, "_disabled_torch_function_impl").release().ptr();
  root.attr("_disabled_torch_dispatch_impl") = nb::handle(disabled_impl);

  Disable<Disabled::Classes>::bind(root, "DisableTorchFunctionSubclass",
                                   "Within it, no argument's `__torch_function__` is called.");
  Disable<Disabled::Everything>::bind(root, "DisableTorchFunction",
                                      "Within it, neither arguments nor modes take over calls.");
  root.def("_is_torch_function_enabled", classes_may_override);
  root.def("_is_torch_function_mode_enabled", has_mode);
  root.def("_len_torch_function_stack", [] { return override_state.modes.size(); });
  root.def("_push_on_torch_function_stack", [](nb::handle mode) {
    detail::note_unrepeatable("enters a TorchFunctionMode");
    push_mode(mode);
  });
  root.def("_pop_torch_function_stack", [] {
    detail::note_unrepeatable("leaves a TorchFunctionMode");
    return pop_mode();
  });
  root.def(
      "_has_torch_function",
      [](nb::handle relevant_args) {
        return finds_override(items_in(nb::tuple(relevant_args).ptr()));
      },
      nb::arg("relevant_args"), "Whether a mode, or one of these arguments, takes over calls.");
  root.def("_handle_torch_function", [](nb::handle function, const nb::tuple& relevant,
                                        const nb::tuple& args, const nb::dict& kwargs) {
    return insist_on_override(function, items_in(relevant.ptr()), args, kwargs);
  });
}

}  // namespace steppe::python
