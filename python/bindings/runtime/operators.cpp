// Tensor's arithmetic, comparison and conversion slots.
#include "bindings/io/data.h"
#include "bindings/runtime/casters.h"
#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/profiler.h"
#include "bindings/runtime/user_warnings.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::python {
namespace {

bool read_operand(PyObject* object, TensorOrScalar& operand, Tensor& converted) {
  if (is_tensor(object)) {
    operand = unwrap(object);
  } else if (std::optional<Scalar> number; read_number(object, number)) {
    operand = *number;
  } else if (is_numpy_array(object)) {
    converted = tensor_from_data(object, {}, false);
    operand = converted;
  } else if (PyLong_Check(object)) {
    PyErr_SetString(PyExc_OverflowError, "an integer operand does not fit in int64");
    throw nb::python_error();
  } else {
    return false;
  }
  return true;
}

using Binary = Tensor (*)(const TensorOrScalar&, const TensorOrScalar&);
using InPlace = Tensor (*)(const Tensor&, const TensorOrScalar&);

PyObject* apply(Binary op, PyObject* left, PyObject* right) {
  return guarded([&]() -> PyObject* {
    TensorOrScalar a;
    TensorOrScalar b;
    Tensor converted;
    if (!read_operand(left, a, converted) || !read_operand(right, b, converted))
      Py_RETURN_NOTIMPLEMENTED;
    return wrap(op(a, b));
  });
}

PyObject* apply(InPlace op, PyObject* self, PyObject* other) {
  return guarded([&]() -> PyObject* {
    TensorOrScalar operand;
    Tensor converted;
    if (!read_operand(other, operand, converted)) Py_RETURN_NOTIMPLEMENTED;
    return wrap(op(unwrap(self), operand));
  });
}

template <Binary op>
PyObject* binary(PyObject* left, PyObject* right) {
  return apply(op, left, right);
}

template <InPlace op>
PyObject* in_place(PyObject* self, PyObject* other) {
  return apply(op, self, other);
}

template <binaryfunc op>
PyObject* power(PyObject* base, PyObject* exponent, PyObject* modulus) {
  if (modulus != Py_None) Py_RETURN_NOTIMPLEMENTED;
  return op(base, exponent);
}

template <Tensor (*op)(const Tensor&)>
PyObject* unary(PyObject* self) {
  return guarded([&] { return wrap(op(unwrap(self))); });
}

PyObject* identity(PyObject* self) { return Py_NewRef(self); }

PyObject* multiply_matrices(PyObject* left, PyObject* right) {
  if (!is_tensor(left) || !is_tensor(right)) Py_RETURN_NOTIMPLEMENTED;
  return guarded([&] { return wrap(matmul(unwrap(left), unwrap(right))); });
}

PyObject* compare(PyObject* self, PyObject* other, int which) {
  // In the order of Py_LT and the rest.
  static constexpr binaryfunc kComparisons[] = {
      profiled<"lt", binary<lt>>, profiled<"le", binary<le>>, profiled<"eq", binary<eq>>,
      profiled<"ne", binary<ne>>, profiled<"gt", binary<gt>>, profiled<"ge", binary<ge>>};
  return kComparisons[which](self, other);
}

int to_bool(PyObject* self) {
  return guarded(-1, [&] {
    if (unwrap(self).numel() != 1) {
      detail::fail("bool: the truth value of a tensor with ", unwrap(self).numel(),
                   " elements is ambiguous. Use any() or all().");
    }
    return static_cast<int>(item(unwrap(self)).to_bool());
  });
}

Scalar only_element(const char* op, PyObject* self) {
  if (unwrap(self).numel() != 1) {
    detail::fail<ErrorKind::Value>(op, ": only one element tensors can be converted to Python ",
                                   "scalars, but got shape ", unwrap(self).sizes());
  }
  return item(unwrap(self));
}

PyObject* to_int(PyObject* self) {
  return guarded([&] {
    const Scalar value = only_element("int", self);
    if (value.dtype() == DType::UInt64) return number_object(value);
    return value.is_floating() ? PyLong_FromDouble(value.to_double())
                               : PyLong_FromLongLong(value.to_int());
  });
}

PyObject* to_float(PyObject* self) {
  return guarded([&] {
    const double value = only_element("float", self).to_double();
    // Python's `math` and every op with a float argument convert a tensor through this slot.
    warn_if_detached("float", unwrap(self), "Use item() if a plain number is meant.");
    return PyFloat_FromDouble(value);
  });
}

PyObject* to_index(PyObject* self) {
  if (unwrap(self).numel() == 1 && !detail::is_differentiable(unwrap(self).dtype()))
    return to_int(self);
  PyErr_SetString(PyExc_TypeError,
                  "only integer tensors of a single element can be converted to an index");
  return nullptr;
}

}  // namespace

std::span<const PyType_Slot> operator_slots() {
  static const PyType_Slot slots[] = {
      slot(Py_nb_add, profiled<"add", binary<add>>),
      slot(Py_nb_subtract, profiled<"sub", binary<sub>>),
      slot(Py_nb_multiply, profiled<"mul", binary<mul>>),
      slot(Py_nb_true_divide, profiled<"div", binary<div>>),
      slot(Py_nb_floor_divide, profiled<"floor_divide", binary<floor_divide>>),
      slot(Py_nb_remainder, profiled<"remainder", binary<remainder>>),
      slot(Py_nb_power, power<profiled<"pow", binary<pow>>>),
      slot(Py_nb_and, profiled<"bitwise_and", binary<bitwise_and>>),
      slot(Py_nb_or, profiled<"bitwise_or", binary<bitwise_or>>),
      slot(Py_nb_xor, profiled<"bitwise_xor", binary<bitwise_xor>>),
      slot(Py_nb_lshift, profiled<"bitwise_left_shift", binary<bitwise_left_shift>>),
      slot(Py_nb_rshift, profiled<"bitwise_right_shift", binary<bitwise_right_shift>>),
      slot(Py_nb_inplace_lshift, profiled<"bitwise_left_shift_", in_place<bitwise_left_shift_>>),
      slot(Py_nb_inplace_rshift, profiled<"bitwise_right_shift_", in_place<bitwise_right_shift_>>),
      slot(Py_nb_inplace_add, profiled<"add_", in_place<add_>>),
      slot(Py_nb_inplace_subtract, profiled<"sub_", in_place<sub_>>),
      slot(Py_nb_inplace_multiply, profiled<"mul_", in_place<mul_>>),
      slot(Py_nb_inplace_true_divide, profiled<"div_", in_place<div_>>),
      slot(Py_nb_inplace_floor_divide, profiled<"floor_divide_", in_place<floor_divide_>>),
      slot(Py_nb_inplace_remainder, profiled<"remainder_", in_place<remainder_>>),
      slot(Py_nb_inplace_power, power<profiled<"pow_", in_place<pow_>>>),
      slot(Py_nb_inplace_and, profiled<"bitwise_and_", in_place<bitwise_and_>>),
      slot(Py_nb_inplace_or, profiled<"bitwise_or_", in_place<bitwise_or_>>),
      slot(Py_nb_inplace_xor, profiled<"bitwise_xor_", in_place<bitwise_xor_>>),
      slot(Py_nb_matrix_multiply, profiled<"matmul", multiply_matrices>),
      slot(Py_nb_negative, profiled<"neg", unary<neg>>),
      slot(Py_nb_positive, identity),
      slot(Py_nb_absolute, profiled<"abs", unary<abs>>),
      slot(Py_nb_invert, profiled<"bitwise_not", unary<bitwise_not>>),
      slot(Py_tp_richcompare, compare),
      slot(Py_nb_bool, to_bool),
      slot(Py_nb_int, to_int),
      slot(Py_nb_float, to_float),
      slot(Py_nb_index, to_index)};
  return slots;
}

}  // namespace steppe::python
