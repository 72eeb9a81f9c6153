#include "bindings/runtime/casters.h"

#include "bindings/runtime/interpreter.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::python {

const Tensor kUndefined;

namespace {

PyTypeObject* size_type = nullptr;
PyObject *loaded_modules = nullptr, *numpy_name = nullptr;

struct NumpyTypes {
  PyTypeObject *array, *scalar, *boolean, *integer, *floating, *complex;
};
std::optional<NumpyTypes> found_numpy_types;

[[gnu::cold, gnu::noinline]] void find_numpy_types(PyObject* numpy) {
  bool is_complete = true;  // it is not while NumPy is being imported
  const auto find = [&](const char* name) {
    PyObject* type = PyDict_GetItemString(PyModule_GetDict(numpy), name);
    is_complete = is_complete && type && PyType_Check(type);
    return reinterpret_cast<PyTypeObject*>(type);
  };
  const NumpyTypes found{find("ndarray"), find("generic"),  find("bool_"),
                         find("integer"), find("floating"), find("complexfloating")};
  if (is_complete) found_numpy_types = found;
}

// Importing NumPy takes longer than importing steppe. Until the program does, no object is NumPy's.
const std::optional<NumpyTypes>& numpy_types() {
  if (!found_numpy_types) {
    PyObject* numpy = PyDict_GetItem(loaded_modules, numpy_name);
    if (numpy && PyModule_Check(numpy)) find_numpy_types(numpy);
  }
  return found_numpy_types;
}

bool is_numpy(PyObject* object, PyTypeObject* NumpyTypes::*kind) {
  if (Py_IS_TYPE(object, tensor_type) || object == Py_None) return false;
  const std::optional<NumpyTypes>& types = numpy_types();
  return types && PyObject_TypeCheck(object, *types.*kind);
}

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
  nb::object size = nb::module_::import_("steppe._tuples").attr("Size");
  size_type = reinterpret_cast<PyTypeObject*>(size.release().ptr());
  loaded_modules = Py_NewRef(PyImport_GetModuleDict());
  numpy_name = checked(PyUnicode_InternFromString("numpy")).release().ptr();
}

bool is_size(PyObject* object) noexcept { return PyObject_TypeCheck(object, size_type); }
bool is_numpy_array(PyObject* object) noexcept { return is_numpy(object, &NumpyTypes::array); }
bool is_numpy_scalar(PyObject* object) noexcept { return is_numpy(object, &NumpyTypes::scalar); }

bool read_number(PyObject* object, std::optional<Scalar>& number) noexcept {
  if (PyFloat_CheckExact(object)) {
    number = PyFloat_AS_DOUBLE(object);
  } else if (PyBool_Check(object)) {
    number = object == Py_True;
  } else if (PyLong_Check(object) || is_numpy(object, &NumpyTypes::integer)) {
    if (std::int64_t value = 0; read_int(object, value)) number = value;
  } else if (PyFloat_Check(object) || is_numpy(object, &NumpyTypes::floating)) {
    number = PyFloat_AsDouble(object);
  } else if (is_numpy(object, &NumpyTypes::boolean)) {
    number = PyObject_IsTrue(object) == 1;
  } else if (PyComplex_Check(object) || is_numpy(object, &NumpyTypes::complex)) {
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
  return filled_tuple(size_type->tp_alloc(size_type, std::ssize(sizes)), sizes,
                      PyLong_FromLongLong);
}

PyObject* tensor_tuple(std::span<const Tensor> tensors) noexcept {
  return filled_tuple(PyTuple_New(std::ssize(tensors)), tensors, wrap);
}

}  // namespace steppe::python
