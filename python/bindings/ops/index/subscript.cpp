// Tensor's indexing, length and iteration slots.
#include "steppe/ops/index/subscript.h"

#include "bindings/io/data.h"
#include "bindings/runtime/casters.h"
#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/overrides.h"
#include "bindings/runtime/profiler.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

using detail::Subscript;
using Kind = Subscript::Kind;
using Subscripts = detail::SmallVector<Subscript, 6>;

void read_indices(Subscript& subscript, Tensor indices) {
  // As in PyTorch, a 0-d integer tensor selects a view.
  if (indices.dim() == 0 && detail::is_integer(indices.dtype()) &&
      indices.dtype() != DType::UInt8 && !indices.device().is_meta()) {
    subscript.start = item(indices).to_int();
  } else {
    subscript.kind = Kind::Indices;
    subscript.indices = std::move(indices);
  }
}

// Saturates, as Python's own sequences do.
std::int64_t slice_bound(PyObject* bound, std::int64_t absent) {
  if (bound == Py_None) return absent;
  const Py_ssize_t value = PyNumber_AsSsize_t(bound, nullptr);
  if (value == -1 && PyErr_Occurred()) throw nb::python_error();
  return value;
}

void read_subscript(Subscript& subscript, PyObject* object) {
  if (PySlice_Check(object)) {
    const auto* bounds = reinterpret_cast<PySliceObject*>(object);
    subscript.kind = Kind::Slice;
    subscript.start = slice_bound(bounds->start, 0);
    subscript.stop = slice_bound(bounds->stop, INT64_MAX);
    subscript.step = slice_bound(bounds->step, 1);
  } else if (PyLong_CheckExact(object)) {
    subscript.start = slice_bound(object, 0);
  } else if (object == Py_None || object == Py_Ellipsis) {
    subscript.kind = object == Py_None ? Kind::NewDim : Kind::Ellipsis;
  } else if (is_tensor(object)) {
    read_indices(subscript, unwrap(object));
  } else if (PyBool_Check(object) || (PySequence_Check(object) && !PyUnicode_Check(object))) {
    const Tensor indices = tensor_from_data(object, {}, false);
    const bool untyped = indices.numel() == 0 && is_floating(indices.dtype());  // as `[]` is
    read_indices(subscript, untyped ? to(indices, DType::Int64) : indices);
  } else if (PyIndex_Check(object)) {
    subscript.start = slice_bound(object, 0);
  } else {
    detail::fail<ErrorKind::Index>(
        "index: expected integers, slices, None, ... or integer or bool tensors, ", "but got ",
        Py_TYPE(object)->tp_name);
  }
}

// PyTorch reads a short list as a tuple of subscripts, unless it holds only numbers.
bool stands_for_tuple(PyObject* key) {
  if (!PyList_Check(key) || PyList_GET_SIZE(key) >= detail::kMaxDims) return false;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(key); ++i) {
    PyObject* item = PyList_GET_ITEM(key, i);
    if (PySequence_Check(item) || PySlice_Check(item) || item == Py_None || item == Py_Ellipsis) {
      return true;
    }
  }
  return false;
}

void read_subscripts(Subscripts& subscripts, PyObject* key) {
  if (stands_for_tuple(key)) return read_subscripts(subscripts, checked(PyList_AsTuple(key)).ptr());
  if (!PyTuple_Check(key)) return read_subscript(subscripts.emplace_back(), key);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); ++i) {
    read_subscript(subscripts.emplace_back(), PyTuple_GET_ITEM(key, i));
  }
}

PyObject* get_item(PyObject* self, PyObject* key) {
  return guarded([&] {
    Subscripts subscripts;
    read_subscripts(subscripts, key);
    return wrap(detail::get_item(unwrap(self), subscripts));
  });
}

int set_item(PyObject* self, PyObject* key, PyObject* value) {
  return guarded(-1, [&] {
    if (!value) detail::fail<ErrorKind::Type>("index: a tensor does not support deleting items");
    Subscripts subscripts;
    read_subscripts(subscripts, key);
    if (is_tensor(value)) {
      detail::set_item(unwrap(self), subscripts, unwrap(value));
    } else if (std::optional<Scalar> number; read_number(value, number)) {
      detail::set_item(unwrap(self), subscripts, detail::number(*number));
    } else {
      detail::fail<ErrorKind::Type>("index: can't assign a ", Py_TYPE(value)->tp_name,
                                    " to a tensor");
    }
    return 0;
  });
}

Py_ssize_t length(PyObject* self) {
  if (unwrap(self).dim() > 0) return unwrap(self).sizes()[0];
  PyErr_SetString(PyExc_TypeError, "len() of a 0-d tensor");
  return -1;
}

// Iteration and reversed() ask for rows one by one, until an IndexError.
PyObject* get_row(PyObject* self, Py_ssize_t index) {
  if (unwrap(self).dim() > 0 && index >= unwrap(self).sizes()[0]) {
    PyErr_SetString(PyExc_IndexError, "index: past the last row");  // cheaper than a C++ throw
    return nullptr;
  }
  return guarded([&] { return wrap(select(unwrap(self), 0, index)); });
}

PyObject* iterate(PyObject* self) {
  if (unwrap(self).dim() == 0) {
    PyErr_SetString(PyExc_TypeError, "iteration over a 0-d tensor");
    return nullptr;
  }
  if (!is_overridden({self})) return PySeqIter_New(self);
  return guarded([&] { return PyObject_GetIter(nb::handle(self).attr("unbind")(0).ptr()); });
}

}  // namespace

std::span<const PyType_Slot> subscript_slots() {
  static const PyType_Slot slots[] = {
      slot(Py_mp_subscript, overridable<"__getitem__", profiled<"index", get_item>>),
      slot(Py_mp_ass_subscript, overridable<"__setitem__", profiled<"index_put_", set_item>>),
      slot(Py_mp_length, overridable<"__len__", length>),
      slot(Py_sq_length, overridable<"__len__", length>),
      slot(Py_sq_item, get_row),
      slot(Py_tp_iter, iterate)};
  return slots;
}

}  // namespace steppe::python
