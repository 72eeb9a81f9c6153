#include "bindings/runtime/tensor_object.h"

#include <structmember.h>

#include <vector>

#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/overrides.h"

namespace steppe::python {

PyTypeObject* tensor_type = nullptr;

namespace {

// What an object leaves with a tensor that outlives it, so that its successor looks the same.
struct SavedObjectState final : detail::RefCounted {
  SavedObjectState(nb::handle object_type, nb::handle object_dict)
      : type(object_type), dict(object_dict) {}

  HeldObject type;
  HeldObject dict;
};

constexpr int kSpareObjects = 64;
TensorObject* spare_objects[kSpareObjects];
int spare_count = 0;
PyObject* disabled_dispatch = nullptr;

TensorObject* as_object(PyObject* self) { return reinterpret_cast<TensorObject*>(self); }

PyObject* adopt(TensorObject* object, Tensor tensor) {
  if (!object) return nullptr;
  tensor.impl().host_object = object;
  new (&object->value) Tensor(std::move(tensor));
  object->dict = nullptr;
  object->weak_references = nullptr;
  object->is_gradient = false;
  return reinterpret_cast<PyObject*>(object);
}

[[gnu::noinline]] PyObject* revive(Tensor tensor) {
  const detail::Ref<detail::RefCounted> state = std::move(tensor.impl().host_state);
  const auto& saved = static_cast<const SavedObjectState&>(*state);
  PyObject* object =
      wrap_as(reinterpret_cast<PyTypeObject*>(saved.type.get().ptr()), std::move(tensor));
  if (object) as_object(object)->dict = saved.dict.get().inc_ref().ptr();
  return object;
}

void deallocate(PyObject* self) {
  TensorObject* object = as_object(self);
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  detail::TensorImpl& impl = object->value.impl();
  if (impl.host_object == self) impl.host_object = nullptr;
  if (object->is_gradient && !impl.has_one_owner() && (object->dict || type != tensor_type)) {
    impl.host_state =
        detail::make_ref<SavedObjectState>(reinterpret_cast<PyObject*>(type), object->dict);
  }
  if (object->weak_references) PyObject_ClearWeakRefs(self);
  Py_CLEAR(object->dict);
  object->value.~Tensor();
  if (type == tensor_type && spare_count < kSpareObjects) {
    spare_objects[spare_count++] = object;
  } else {
    type->tp_free(self);
  }
  Py_DECREF(type);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  const TensorObject* object = as_object(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(object->dict);
  return object->value.defined() ? visit_grad_fn(object->value, visit, arg) : 0;
}

int clear(PyObject* self) {
  Py_CLEAR(as_object(self)->dict);
  return 0;
}

// Called before a class gets an instance. Ops never call `__torch_dispatch__`, so a class that
// overrides it may have none. It may be defined, since packages define such classes when they are
// imported. Sets an error if it refuses.
bool admit_class(PyTypeObject* type) {
  if (type == tensor_type) return true;
  static PyObject* const kDispatch = PyUnicode_InternFromString("__torch_dispatch__");
  if (const PyObject* found = _PyType_Lookup(type, kDispatch);
      found && found != disabled_dispatch) {
    PyErr_Format(PyExc_NotImplementedError, "%s overrides %U, which steppe's ops would ignore",
                 type->tp_name, kDispatch);
    return false;
  }
  overrides_in_use = overrides_in_use || has_protocol(type);
  return true;
}

int set_attribute(PyObject* self, PyObject* name, PyObject* value) {
  if (value && PyType_Check(value) && PyUnicode_Check(name) &&
      PyUnicode_CompareWithASCIIString(name, "__class__") == 0) {
    auto* type = reinterpret_cast<PyTypeObject*>(value);
    if (!admit_class(type)) return -1;
    if (has_protocol(type)) ++unguarded_overrides;
  }
  const int status = PyObject_GenericSetAttr(self, name, value);
  if (as_object(self)->dict) track(self);
  return status;
}

// By identity, since == compares elements.
Py_hash_t hash(PyObject* self) { return PyBaseObject_Type.tp_hash(self); }

}  // namespace

PyObject* wrap(Tensor tensor) noexcept {
  if (!tensor.defined()) Py_RETURN_NONE;
  const detail::TensorImpl& impl = tensor.impl();
  // A subclass runs Python code between its last reference and `deallocate`.
  if (auto* existing = static_cast<PyObject*>(impl.host_object);
      existing && Py_REFCNT(existing) > 0) {
    return Py_NewRef(existing);
  }
  if (impl.host_state) return revive(std::move(tensor));
  if (spare_count == 0) return adopt(PyObject_GC_New(TensorObject, tensor_type), std::move(tensor));
  TensorObject* object = spare_objects[--spare_count];
  PyObject_Init(reinterpret_cast<PyObject*>(object), tensor_type);
  return adopt(object, std::move(tensor));
}

PyObject* wrap_as(PyTypeObject* type, Tensor tensor) noexcept {
  if (!admit_class(type)) return nullptr;
  return adopt(as_object(type->tp_alloc(type, 0)), std::move(tensor));
}

void track(PyObject* tensor) {
  if (!PyObject_GC_IsTracked(tensor)) PyObject_GC_Track(tensor);
}

void create_tensor_type(nb::module_& root) {
  static PyMemberDef members[] = {
      {"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, dict), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY,
       nullptr},
      {}};
  std::vector<PyType_Slot> slots = {
      {Py_tp_doc,
       const_cast<char*>("An n-dimensional array of one dtype that can record its history.")},
      slot(Py_tp_new, construct_tensor),
      slot(Py_tp_dealloc, deallocate),
      slot(Py_tp_traverse, traverse),
      slot(Py_tp_clear, clear),
      slot(Py_tp_setattro, set_attribute),
      slot(Py_tp_hash, hash),
      {Py_tp_members, members},
      {Py_tp_getset, tensor_attributes()}};
  for (const auto more : {operator_slots(), subscript_slots()}) {
    slots.insert(slots.end(), more.begin(), more.end());
  }
  slots.push_back({});
  PyType_Spec spec = {"steppe.Tensor", sizeof(TensorObject), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()};
  const nb::handle type = checked(PyType_FromSpec(&spec)).release();
  tensor_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  root.attr("Tensor") = type;
  disabled_dispatch = nb::getattr(root, "_disabled_torch_dispatch_impl").release().ptr();
}

}  // namespace steppe::python
