// Shortcuts for Module.__getattr__ and Module.__call__, which module.py defines. They go straight
// into a class's slots. Python resets a slot when its method is replaced, so a patch still takes
// effect. A call gives way to a profiler, since `compile` guards what the Python that ran reads.

#include <algorithm>
#include <array>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

PyObject* interned(const char* text) { return PyUnicode_InternFromString(text); }

// Made once and never freed.
struct Protocol {
  PyObject *getattribute_name = interned("__getattribute__"),
           *getattr_name = interned("__getattr__"), *call_name = interned("__call__"),
           *call_impl_name = interned("_call_impl"), *forward_name = interned("forward");
  std::array<PyObject*, 3> member_tables = {interned("_parameters"), interned("_buffers"),
                                            interned("_modules")};
  std::array<PyObject*, 4> hook_tables = {
      interned("_forward_pre_hooks"), interned("_forward_hooks"), interned("_backward_pre_hooks"),
      interned("_backward_hooks")};
  // What Module itself has under the names above, and the tables of global hooks.
  PyObject *getattribute = nullptr, *getattr = nullptr, *call = nullptr, *call_impl = nullptr;
  std::array<PyObject*, 4> global_hooks = {};
  ternaryfunc call_in_python = nullptr;
};

const Protocol* protocol = nullptr;

bool is_profiled() { return PyThreadState_Get()->c_profilefunc != nullptr; }

// Borrowed, or null.
PyObject* attributes_of(PyObject* module) {
  PyObject** dict = _PyObject_GetDictPtr(module);
  return dict ? *dict : nullptr;
}

// Borrowed. Null if there is none, or if a table is of a kind that only Python can read.
PyObject* find_member(PyObject* attributes, PyObject* name) {
  for (PyObject* table_name : protocol->member_tables) {
    PyObject* table = PyDict_GetItemWithError(attributes, table_name);
    if (!table || !(PyDict_CheckExact(table) || PyODict_CheckExact(table))) return nullptr;
    if (PyObject* member = PyDict_GetItemWithError(table, name)) return member;
  }
  return nullptr;
}

PyObject* getattr_in_python(PyObject* module, PyObject* name) {
  PyObject* arguments[] = {module, name};
  return PyObject_Vectorcall(protocol->getattr, arguments, 2, nullptr);
}

// If no member has the name either, the property's own error says more than __getattr__'s.
PyObject* after_failed_property(PyObject* module, PyObject* name) {
  if (!PyErr_ExceptionMatches(PyExc_AttributeError)) return nullptr;
  const nb::error_scope error;
  PyObject* member = getattr_in_python(module, name);
  if (!member) PyErr_Clear();
  return member;
}

PyObject* get_attribute(PyObject* module, PyObject* name) {
  PyObject* attributes = attributes_of(module);
  if (attributes && PyUnicode_CheckExact(name) && !_PyType_Lookup(Py_TYPE(module), name)) {
    PyObject* value = PyDict_GetItemWithError(attributes, name);
    if (!value && !PyErr_Occurred()) value = find_member(attributes, name);
    if (value) return Py_NewRef(value);
    return PyErr_Occurred() ? nullptr : getattr_in_python(module, name);
  }
  if (PyObject* value = PyObject_GenericGetAttr(module, name)) return value;
  PyObject* member = after_failed_property(module, name);
  if (member) PyErr_Clear();
  return member;
}

bool is_empty(PyObject* table) {
  return table && PyDict_Check(table) && PyDict_GET_SIZE(table) == 0;
}

// Whether a call comes down to `forward`.
bool is_plain_call(PyObject* module) {
  PyObject* attributes = attributes_of(module);
  const auto has_no_hooks = [attributes](PyObject* name) {
    return is_empty(PyDict_GetItemWithError(attributes, name));
  };
  return attributes && !is_profiled() && std::ranges::all_of(protocol->global_hooks, is_empty) &&
         std::ranges::all_of(protocol->hook_tables, has_no_hooks) &&
         _PyType_Lookup(Py_TYPE(module), protocol->call_impl_name) == protocol->call_impl &&
         !PyDict_GetItemWithError(attributes, protocol->call_impl_name);
}

PyObject* call_module(PyObject* module, PyObject* args, PyObject* kwargs) {
  if (!is_plain_call(module)) return protocol->call_in_python(module, args, kwargs);
  const auto forward = nb::steal(PyObject_GetAttr(module, protocol->forward_name));
  return forward.is_valid() ? PyObject_Call(forward.ptr(), args, kwargs) : nullptr;
}

PyTypeObject* as_type(const nb::type_object& cls) {
  return reinterpret_cast<PyTypeObject*>(cls.ptr());
}

// Each shortcut goes only to a class that inherits the methods that it stands for.
void add_shortcuts(const nb::type_object& cls) {
  if (!protocol) throw nb::type_error("_add_module_shortcuts: Module has not been defined");
  PyTypeObject* type = as_type(cls);
  if (_PyType_Lookup(type, protocol->getattr_name) == protocol->getattr &&
      _PyType_Lookup(type, protocol->getattribute_name) == protocol->getattribute) {
    type->tp_getattro = get_attribute;
  }
  if (_PyType_Lookup(type, protocol->call_name) == protocol->call) type->tp_call = call_module;
  PyType_Modified(type);
}

void define_module(const nb::type_object& cls, const nb::dict& forward_pre, const nb::dict& forward,
                   const nb::dict& backward_pre, const nb::dict& backward) {
  static Protocol made;
  const auto keep = [](nb::handle object) { return object.inc_ref().ptr(); };
  made.getattribute = keep(cls.attr(made.getattribute_name));
  made.getattr = keep(cls.attr(made.getattr_name));
  made.call = keep(cls.attr(made.call_name));
  made.call_impl = keep(cls.attr(made.call_impl_name));
  made.global_hooks = {keep(forward_pre), keep(forward), keep(backward_pre), keep(backward)};
  made.call_in_python = as_type(cls)->tp_call;
  protocol = &made;
  add_shortcuts(cls);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root().def("_define_module", &define_module).def("_add_module_shortcuts", &add_shortcuts);
}

}  // namespace steppe::python
