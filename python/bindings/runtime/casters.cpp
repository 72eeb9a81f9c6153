#include "bindings/runtime/casters.h"

#include "bindings/runtime/interpreter.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::python {

const Tensor kUndefined;

namespace {

PyTypeObject* imported_type(const char* module, const char* name) {
  nb::object type = nb::module_::import_(module).attr(name);
  return reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

struct ForeignTypes {
  PyTypeObject* array = imported_type("numpy", "ndarray");
  PyTypeObject* scalar = imported_type("numpy", "generic");
  PyTypeObject* boolean = imported_type("numpy", "bool_");
  PyTypeObject* integer = imported_type("numpy", "integer");
  PyTypeObject* floating = imported_type("numpy", "floating");
  PyTypeObject* complex = imported_type("numpy", "complexfloating");
  PyTypeObject* size = imported_type("steppe._tuples", "Size");
};
const ForeignTypes* types = nullptr;

bool read_int(PyObject* object, std::int64_t& value) {
  if (PyBool_Check(object) || !PyIndex_Check(object)) return false;
  value = PyLong_AsLongLong(object);
  if (value != -1 || !PyErr_Occurred()) return true;
  PyErr_Clear();
  return false;
}

bool is_list_or_tuple(PyObject* object) { return PyTuple_Check(object) || PyList_Check(object); }

template <class Items, class Convert>
PyObject* filled_tuple(PyObject* tuple, Items items, Convert convert) {
  for (std::size_t i = 0; tuple && i < items.size(); ++i) {
    PyObject* item = convert(items[i]);
    if (!item) {
      Py_DECREF(tuple);
      return nullptr;
    }
    PyTuple_SET_ITEM(tuple, i, item);
  }
  return tuple;
}

}  // namespace

void import_foreign_types() {
  static const ForeignTypes imported;
  types = &imported;
}

bool is_size(PyObject* object) noexcept { return PyObject_TypeCheck(object, types->size); }
bool is_numpy_array(PyObject* object) noexcept { return PyObject_TypeCheck(object, types->array); }
bool is_numpy_scalar(PyObject* object) noexcept {
  return PyObject_TypeCheck(object, types->scalar);
}

bool read_number(PyObject* object, std::optional<Scalar>& number) noexcept {
  if (PyFloat_CheckExact(object)) {
    number = PyFloat_AS_DOUBLE(object);
  } else if (PyBool_Check(object)) {
    number = object == Py_True;
  } else if (PyLong_Check(object) || PyObject_TypeCheck(object, types->integer)) {
    if (std::int64_t value = 0; read_int(object, value)) number = value;
  } else if (PyFloat_Check(object) || PyObject_TypeCheck(object, types->floating)) {
    number = PyFloat_AsDouble(object);
  } else if (PyObject_TypeCheck(object, types->boolean)) {
    number = PyObject_IsTrue(object) == 1;
  } else if (PyComplex_Check(object) || PyObject_TypeCheck(object, types->complex)) {
    const Py_complex value = PyComplex_AsCComplex(object);
    number = Scalar::complex(value.real, value.imag);
  } else if (is_tensor(object) && unwrap(object).dim() == 0 && !unwrap(object).requires_grad()) {
    number = guarded<std::optional<Scalar>>({}, [&] { return item(unwrap(object)); });
    PyErr_Clear();
  }
  return number.has_value();
}

bool read_ints(PyObject* object, detail::Dims& ints) noexcept {
  if (!is_list_or_tuple(object)) return read_int(object, ints.emplace_back());
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    if (!read_int(PySequence_Fast_GET_ITEM(object, i), ints.emplace_back())) return false;
  }
  return true;
}

bool read_tensors(PyObject* object, std::vector<Tensor>& tensors) noexcept {
  if (!is_list_or_tuple(object)) return false;
  tensors.reserve(PySequence_Fast_GET_SIZE(object));
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    PyObject* item = PySequence_Fast_GET_ITEM(object, i);
    if (!is_tensor(item)) return false;
    tensors.push_back(unwrap(item));
  }
  return true;
}

PyObject* number_object(Scalar number) noexcept {
  if (number.is_floating()) return PyFloat_FromDouble(number.to_double());
  if (number.dtype() == DType::Bool) return PyBool_FromLong(number.to_bool());
  if (number.is_complex()) return PyComplex_FromDoubles(number.real(), number.imag());
  if (number.dtype() == DType::UInt64) return PyLong_FromUnsignedLongLong(number.to_unsigned());
  return PyLong_FromLongLong(number.to_int());
}

PyObject* int_tuple(IntList ints) noexcept {
  return filled_tuple(PyTuple_New(std::ssize(ints)), ints, PyLong_FromLongLong);
}

PyObject* size_object(IntList sizes) noexcept {
  return filled_tuple(types->size->tp_alloc(types->size, std::ssize(sizes)), sizes,
                      PyLong_FromLongLong);
}

PyObject* tensor_tuple(std::span<const Tensor> tensors) noexcept {
  return filled_tuple(PyTuple_New(std::ssize(tensors)), tensors, wrap);
}

}  // namespace steppe::python
