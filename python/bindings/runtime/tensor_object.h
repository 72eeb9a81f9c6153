#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "steppe/core/tensor.h"

// The Tensor type is written against CPython directly. A nanobind class looks each result up in a
// hash table of instances, and has no slots for operators, which together double a small op's cost.
namespace steppe::python {

namespace nb = nanobind;

struct TensorObject {
  PyObject_HEAD Tensor value;
  PyObject* dict;
  PyObject* weak_references;
  bool is_gradient;  // may be asked for again after its last reference has gone
};

extern PyTypeObject* tensor_type;

inline bool is_tensor(PyObject* object) { return PyObject_TypeCheck(object, tensor_type); }
inline const Tensor& unwrap(PyObject* object) {
  return reinterpret_cast<TensorObject*>(object)->value;
}

// A new reference to the tensor's one object, or to None if it is undefined. Null on failure.
PyObject* wrap(Tensor tensor) noexcept;
// The same for a tensor that has no object yet, as a subclass.
PyObject* wrap_as(PyTypeObject* type, Tensor tensor) noexcept;

// Tensors are left out of garbage collection until they can be part of a cycle.
void track(PyObject* tensor);

void create_tensor_type(nb::module_& root);

// The parts of the type that other files provide.
std::span<const PyType_Slot> operator_slots();
std::span<const PyType_Slot> subscript_slots();
PyGetSetDef* tensor_attributes();
PyObject* construct_tensor(PyTypeObject* type, PyObject* args, PyObject* kwargs);
// Visits the Python objects that the tensor's grad_fn alone keeps alive.
int visit_grad_fn(const Tensor& tensor, visitproc visit, void* arg);

}  // namespace steppe::python
