// Tensor's arithmetic, comparison and conversion slots.
#include "bindings/io/data.h"
#include "bindings/runtime/casters.h"
#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/overrides.h"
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

// An override gets `Tensor.add` for `+` and `Tensor.__and__` for `&`, as in PyTorch.
enum class Seen : std::uint8_t { AsOp, AsOperator };

template <OpName kStem, OpName kOp, Seen kSeen, binaryfunc kSlot>
constexpr binaryfunc operator_slot =
    kSeen == Seen::AsOp ? overridable_operator<kStem, kOp, profiled<kOp, kSlot>>
                        : overridable_operator<kStem, "", profiled<kOp, kSlot>>;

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
      operator_slot<"lt", "lt", Seen::AsOp, binary<lt>>,
      operator_slot<"le", "le", Seen::AsOp, binary<le>>,
      operator_slot<"eq", "eq", Seen::AsOperator, binary<eq>>,
      operator_slot<"ne", "ne", Seen::AsOp, binary<ne>>,
      operator_slot<"gt", "gt", Seen::AsOp, binary<gt>>,
      operator_slot<"ge", "ge", Seen::AsOp, binary<ge>>};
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
      slot(Py_nb_add, operator_slot<"add", "add", Seen::AsOp, binary<add>>),
      slot(Py_nb_subtract, operator_slot<"sub", "sub", Seen::AsOp, binary<sub>>),
      slot(Py_nb_multiply, operator_slot<"mul", "mul", Seen::AsOp, binary<mul>>),
      slot(Py_nb_true_divide, operator_slot<"truediv", "div", Seen::AsOp, binary<div>>),
      slot(Py_nb_floor_divide,
           operator_slot<"floordiv", "floor_divide", Seen::AsOperator, binary<floor_divide>>),
      slot(Py_nb_remainder, operator_slot<"mod", "remainder", Seen::AsOp, binary<remainder>>),
      slot(Py_nb_power, power<operator_slot<"pow", "pow", Seen::AsOperator, binary<pow>>>),
      slot(Py_nb_and, operator_slot<"and", "bitwise_and", Seen::AsOperator, binary<bitwise_and>>),
      slot(Py_nb_or, operator_slot<"or", "bitwise_or", Seen::AsOperator, binary<bitwise_or>>),
      slot(Py_nb_xor, operator_slot<"xor", "bitwise_xor", Seen::AsOperator, binary<bitwise_xor>>),
      slot(Py_nb_lshift, operator_slot<"lshift", "bitwise_left_shift", Seen::AsOperator,
                                       binary<bitwise_left_shift>>),
      slot(Py_nb_rshift, operator_slot<"rshift", "bitwise_right_shift", Seen::AsOperator,
                                       binary<bitwise_right_shift>>),
      slot(Py_nb_inplace_lshift, operator_slot<"ilshift", "bitwise_left_shift_", Seen::AsOperator,
                                               in_place<bitwise_left_shift_>>),
      slot(Py_nb_inplace_rshift, operator_slot<"irshift", "bitwise_right_shift_", Seen::AsOperator,
                                               in_place<bitwise_right_shift_>>),
      slot(Py_nb_inplace_add, operator_slot<"iadd", "add_", Seen::AsOp, in_place<add_>>),
      slot(Py_nb_inplace_subtract, operator_slot<"isub", "sub_", Seen::AsOp, in_place<sub_>>),
      slot(Py_nb_inplace_multiply, operator_slot<"imul", "mul_", Seen::AsOp, in_place<mul_>>),
      slot(Py_nb_inplace_true_divide,
           operator_slot<"itruediv", "div_", Seen::AsOp, in_place<div_>>),
      slot(Py_nb_inplace_floor_divide,
           operator_slot<"ifloordiv", "floor_divide_", Seen::AsOp, in_place<floor_divide_>>),
      slot(Py_nb_inplace_remainder,
           operator_slot<"imod", "remainder_", Seen::AsOp, in_place<remainder_>>),
      slot(Py_nb_inplace_power,
           power<operator_slot<"ipow", "pow_", Seen::AsOperator, in_place<pow_>>>),
      slot(Py_nb_inplace_and,
           operator_slot<"iand", "bitwise_and_", Seen::AsOperator, in_place<bitwise_and_>>),
      slot(Py_nb_inplace_or,
           operator_slot<"ior", "bitwise_or_", Seen::AsOperator, in_place<bitwise_or_>>),
      slot(Py_nb_inplace_xor,
           operator_slot<"ixor", "bitwise_xor_", Seen::AsOperator, in_place<bitwise_xor_>>),
      slot(Py_nb_matrix_multiply, operator_slot<"matmul", "matmul", Seen::AsOp, multiply_matrices>),
      slot(Py_nb_negative, overridable<"neg", profiled<"neg", unary<neg>>>),
      slot(Py_nb_positive, overridable<"positive", identity>),
      slot(Py_nb_absolute, overridable<"abs", profiled<"abs", unary<abs>>>),
      slot(Py_nb_invert, overridable<"__invert__", profiled<"bitwise_not", unary<bitwise_not>>>),
      slot(Py_tp_richcompare, compare),
      slot(Py_nb_bool, overridable<"__bool__", to_bool>),
      slot(Py_nb_int, overridable<"__int__", to_int>),
      slot(Py_nb_float, overridable<"__float__", to_float>),
      slot(Py_nb_index, overridable<"__index__", to_index>)};
  return slots;
}

}  // namespace steppe::python
