// Tensor's attributes, and the methods that only read its description.
#include "bindings/autograd/python_graph.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/overrides.h"
#include "bindings/runtime/user_warnings.h"
#include "steppe/autograd/autograd.h"
#include "steppe/autograd/data_alias.h"
#include "steppe/dispatch/observer.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

template <auto read>
PyObject* get(PyObject* self, void* name) {
  if (is_overridden({self}))
    return call_member_override(static_cast<char*>(name), {{self}}, "__get__");
  return guarded([&] {
    if constexpr (std::is_same_v<decltype(read(unwrap(self))), PyObject*>) {
      return read(unwrap(self));
    } else {
      return nb::cast(read(unwrap(self))).release().ptr();
    }
  });
}

// A deleted attribute is set to None.
template <void (*write)(const Tensor&, PyObject*)>
int set(PyObject* self, PyObject* value, void* name) {
  return guarded(-1, [&] {
    if (!value) value = Py_None;
    if (is_overridden({self})) {
      checked(call_member_override(static_cast<char*>(name), {{self, value}}, "__set__"));
    } else {
      write(unwrap(self), value);
    }
    return 0;
  });
}

const Tensor& expect_tensor(const char* attribute, PyObject* value) {
  if (!is_tensor(value)) {
    detail::fail<ErrorKind::Type>(attribute, ": expected a tensor, but got ",
                                  Py_TYPE(value)->tp_name);
  }
  return unwrap(value);
}

PyObject* mark_gradient(PyObject* object) {
  if (object && object != Py_None) reinterpret_cast<TensorObject*>(object)->is_gradient = true;
  return object;
}

PyObject* get_grad(const Tensor& self) {
  if (!self.impl().leaf && !is_leaf(self)) {
    warn("grad: the tensor is not a leaf, so backward leaves it None. Call retain_grad() first.");
  }
  return mark_gradient(wrap(grad_of(self)));
}

void assign_grad(const Tensor& self, PyObject* value) {
  set_grad(self, value == Py_None ? kUndefined : expect_tensor("grad", value));
  mark_gradient(value);
  if (overrides_in_use && has_protocol(Py_TYPE(value))) ++unguarded_overrides;
}

Tensor get_data(const Tensor& self) { return detail::data_alias(self); }

void assign_data(const Tensor& self, PyObject* value) {
  set_data(self, expect_tensor("data", value));
}

void assign_requires_grad(const Tensor& self, PyObject* value) {
  if (!PyBool_Check(value)) {
    detail::fail("requires_grad: expected a bool, but got ", Py_TYPE(value)->tp_name);
  }
  requires_grad_(self, value == Py_True);
}

Tensor reverse_dims(const Tensor& self) {
  if (self.dim() == 2) return t(self);
  detail::Dims dims;
  for (int d = self.dim() - 1; d >= 0; --d) dims.push_back(d);
  return permute(self, dims);
}

Tensor transpose_matrices(const Tensor& self) {
  if (self.dim() == 1)
    detail::fail("mT: expected a matrix or a batch of them, but got shape ", self.sizes());
  return transpose(self, self.dim() == 0 ? 0 : -2, -1);
}

Tensor adjoint_of_matrix(const Tensor& self) {
  if (self.dim() != 0 && self.dim() != 2) {
    detail::fail("H: expected a matrix, but got shape ", self.sizes(), ". Use mH for a batch.");
  }
  return adjoint(self);
}

template <Tensor (*part)(const Tensor&)>
void assign_part(const Tensor& self, PyObject* value) {
  std::optional<Scalar> number;
  if (!is_tensor(value) && read_number(value, number)) {
    fill_(part(self), *number);
  } else {
    copy_(part(self), expect_tensor(part == real ? "real" : "imag", value));
  }
}

PyObject* get_shape(const Tensor& self) { return size_object(self.sizes()); }
DType get_dtype(const Tensor& self) { return self.dtype(); }
Device get_device(const Tensor& self) { return self.device(); }
int get_ndim(const Tensor& self) { return self.dim(); }
bool get_requires_grad(const Tensor& self) { return self.requires_grad(); }
bool retains_grad(const Tensor& self) {
  if (!is_leaf(self)) detail::note_unrepeatable("reads retains_grad");
  return !is_leaf(self) && self.impl().leaf;
}
bool is_cpu(const Tensor& self) { return self.device().is_cpu(); }
bool is_cuda(const Tensor& self) { return self.device().is_cuda(); }
bool is_meta(const Tensor& self) { return self.device().is_meta(); }
bool never(const Tensor& /*self*/) { return false; }
std::int64_t item_bytes(const Tensor& self) { return element_size(self.dtype()); }
std::int64_t total_bytes(const Tensor& self) { return self.numel() * item_bytes(self); }

PyObject* get_dict(PyObject* self, void* closure) {
  track(self);
  return PyObject_GenericGetDict(self, closure);
}

}  // namespace

// A docstring starts with the attribute's type, which the stubs are made from.
PyGetSetDef* tensor_attributes() {
  static PyGetSetDef attributes[] = {
      {"shape", get<get_shape>, nullptr, "Size: The size of each dimension.", nullptr},
      {"ndim", get<get_ndim>, nullptr, "int: The number of dimensions.", nullptr},
      {"dtype", get<get_dtype>, nullptr, "dtype: The type of the elements.", nullptr},
      {"device", get<get_device>, nullptr, "device: Where the elements are.", nullptr},
      {"is_cpu", get<is_cpu>, nullptr, "bool: Whether it is in host memory.", nullptr},
      {"is_cuda", get<is_cuda>, nullptr, "bool: Whether it is on a GPU.", nullptr},
      {"is_xpu", get<never>, nullptr, "bool: False: steppe has no XPU device.", nullptr},
      {"is_mps", get<never>, nullptr, "bool: False: steppe has no MPS device.", nullptr},
      {"is_meta", get<is_meta>, nullptr, "bool: Whether it has a shape and no values.", nullptr},
      {"is_sparse", get<never>, nullptr, "bool: False: steppe has no sparse tensors.", nullptr},
      {"itemsize", get<item_bytes>, nullptr, "int: The bytes in one element.", nullptr},
      {"nbytes", get<total_bytes>, nullptr, "int: The bytes in all elements.", nullptr},
      {"T", get<reverse_dims>, nullptr, "Tensor: A view with the dimensions reversed.", nullptr},
      {"mT", get<transpose_matrices>, nullptr,
       "Tensor: A view with the last two dimensions swapped.", nullptr},
      {"H", get<adjoint_of_matrix>, nullptr, "Tensor: The conjugate transpose of a matrix.",
       nullptr},
      {"mH", get<adjoint>, nullptr, "Tensor: The conjugate transpose of the last two dimensions.",
       nullptr},
      {"real", get<real>, set<assign_part<real>>, "Tensor: A view of the real parts.", nullptr},
      {"imag", get<imag>, set<assign_part<imag>>, "Tensor: A view of the imaginary parts.",
       nullptr},
      {"is_leaf", get<is_leaf>, nullptr, "bool: Whether no recorded op made it.", nullptr},
      {"retains_grad", get<retains_grad>, nullptr, "bool: Whether retain_grad was called on it.",
       nullptr},
      {"grad_fn", get<grad_fn_object>, nullptr, "Node | None: The recorded op that made it.",
       nullptr},
      {"requires_grad", get<get_requires_grad>, set<assign_requires_grad>,
       "bool: Whether ops on it are recorded.", nullptr},
      {"grad", get<get_grad>, set<assign_grad>, "Tensor | None: What backward has accumulated.",
       nullptr},
      {"data", get<get_data>, set<assign_data>, "Tensor: The same memory, unseen by autograd.",
       nullptr},
      {"__dict__", get_dict, nullptr, nullptr, nullptr},
      {}};
  for (PyGetSetDef& attribute : attributes) attribute.closure = const_cast<char*>(attribute.name);
  return attributes;
}

STEPPE_BINDINGS(bind) {
  bind.method(
      "size", [](const Tensor& self, std::int64_t dim) { return self.size(dim); }, "self"_a,
      "dim"_a, "The size of one dimension, or of each.");
  bind.method(
      "size", [](const Tensor& self) { return checked(get_shape(self)); },
      nb::sig("def size(self) -> Size"));
  bind.method(
      "stride", [](const Tensor& self, std::int64_t dim) { return self.stride(dim); }, "self"_a,
      "dim"_a, "The step, in elements, along one dimension or along each.");
  bind.method(
      "stride", [](const Tensor& self) { return checked(int_tuple(self.strides())); },
      nb::sig("def stride(self) -> tuple[int, ...]"));
  for (const char* name : {"dim", "ndimension"})
    bind.method(name, get_ndim, "The number of dimensions.");
  const auto numel = [](const Tensor& input) { return input.numel(); };
  bind.function_and_method("numel", numel, "The number of elements.");
  bind.method("nelement", numel, "The number of elements.");
  bind.method("element_size", item_bytes, "The bytes in one element.");
  bind.method(
      "storage_offset",
      [](const Tensor& self) {
        detail::note_unrepeatable("reads a tensor's offset");
        return self.storage_offset();
      },
      "Where the first element is in the underlying memory, in elements.");
  bind.method(
      "data_ptr",
      [](const Tensor& self) {
        detail::note_unrepeatable("reads a tensor's address");
        if (is_meta(self)) return self.storage_offset() * item_bytes(self);
        return reinterpret_cast<std::intptr_t>(self.data_ptr());
      },
      "The address of the first element.");
  bind.method(
      "is_contiguous",
      [](const Tensor& self, MemoryFormat format) { return self.is_contiguous(format); }, "self"_a,
      nb::kw_only(), "memory_format"_a = MemoryFormat::Contiguous,
      "Whether the elements are packed in the format's order.");
  bind.function_and_method(
      "is_complex", [](const Tensor& input) { return is_complex(input.dtype()); },
      "Whether the dtype is a complex one.");
  bind.function_and_method(
      "is_floating_point", [](const Tensor& input) { return is_floating(input.dtype()); },
      "Whether the dtype is a floating one.");
}

}  // namespace steppe::python
