// Tensors from Python's own containers, and back.
#include "bindings/io/data.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/user_warnings.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/observer.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

using detail::fail;

// For any array or NumPy scalar: what a tensor cannot view is copied first.
Tensor array_values(nb::handle array) {
  if (is_numpy_array(array.ptr())) {
    try {
      return tensor_from_array(array);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Value) throw;
    }
  }
  const nb::object native = array.attr("dtype").attr("newbyteorder")("=");
  return tensor_from_array(
      nb::module_::import_("numpy").attr("array")(array, native, "order"_a = "C"));
}

// An undefined tensor for a Python number or sequence.
Tensor block_of(nb::handle item) {
  if (is_tensor(item.ptr())) return detach(unwrap(item.ptr()));
  if (is_numpy_array(item.ptr())) return array_values(item);
  if (!is_numpy_scalar(item.ptr())) return {};
  // In memory of its own, which a compiled function can keep as a constant.
  const Tensor borrowed = array_values(item);
  return from_values(borrowed.impl().data(), 1, borrowed.dtype(), {});
}

bool is_nested(nb::handle item) {
  return PySequence_Check(item.ptr()) && !PyUnicode_Check(item.ptr()) && !PyBytes_Check(item.ptr());
}

void warn_of_copy(const Tensor& source) {
  warn_if_detached("tensor", source,
                   "Use stack() or clone() to keep its history, or detach() to drop it.");
}

class NestedReader {
 public:
  explicit NestedReader(nb::handle data) : data_(data) {
    nb::object item = nb::borrow(data);
    while (!block_of(item).defined() && is_nested(item)) {
      sizes_.push_back(static_cast<std::int64_t>(nb::len(item)));
      if (sizes_.size() > detail::kMaxDims) fail<ErrorKind::Value>("tensor: too many dimensions");
      if (sizes_.back() == 0) return;
      item = checked(PySequence_GetItem(item.ptr(), 0));
    }
    const Tensor block = block_of(item);
    if (block.defined() && !counts_as_number(item, block)) sizes_.append(block.sizes());
  }

  Tensor read(std::optional<DType> dtype) {
    if (!dtype) visit(data_, 0);
    result_ = detail::allocate(sizes_, dtype.value_or(seen_.value_or(default_dtype())), Device{});
    visit(data_, 0);
    if (auto* seen_by = detail::observer(); seen_by && has_numbers_)
      seen_by->filled_by_host(result_);
    if (needs_grad_.defined() && detail::is_differentiable(result_.dtype()))
      warn_of_copy(needs_grad_);
    return result_;
  }

 private:
  static bool counts_as_number(nb::handle item, const Tensor& block) {
    return is_tensor(item.ptr()) && block.numel() == 1;
  }

  void see(DType dtype) { seen_ = promote_types(seen_.value_or(dtype), dtype); }

  void take(Scalar value) {
    if (!result_.defined() && value.is_complex()) return see(to_complex(default_dtype()));
    if (!result_.defined()) return see(value.is_floating() ? default_dtype() : value.dtype());
    has_numbers_ = true;
    std::byte* element = result_.impl().data() + written_++ * element_size(result_.dtype());
    detail::store_scalar("tensor", element, result_.dtype(), value);
  }

  void take(const Tensor& block, IntList expected) {
    if (block.sizes() != expected && !(expected.empty() && block.numel() == 1)) {
      fail<ErrorKind::Value>("tensor: expected an item of shape ", expected, ", but got ",
                             block.sizes());
    }
    if (!result_.defined()) return see(block.dtype());
    copy_(
        detail::alias(result_, block.sizes(), detail::contiguous_strides(block.sizes()), written_),
        block);
    written_ += block.numel();
  }

  // Before the result exists this finds its dtype; afterwards it fills it.
  void visit(nb::handle item, std::size_t depth) {
    const IntList expected = IntList(sizes_).subspan(depth);
    const bool plain = PyFloat_CheckExact(item.ptr()) || PyLong_Check(item.ptr());
    if (const Tensor block = plain ? Tensor() : block_of(item); block.defined()) {
      if (is_tensor(item.ptr()) && unwrap(item.ptr()).requires_grad())
        needs_grad_ = unwrap(item.ptr());
      return take(block, expected);
    }
    if (expected.empty()) {
      if (std::optional<Scalar> number; read_number(item.ptr(), number)) return take(*number);
      if (std::uint64_t bits = 0; plain && result_.defined() && result_.dtype() == DType::UInt64 &&
                                  nb::try_cast(item, bits)) {
        return take(Scalar::from_unsigned(bits));
      }
      if (plain && result_.defined() && detail::is_differentiable(result_.dtype()))
        return take(nb::cast<double>(item));
      if (plain)
        fail<ErrorKind::Value>("tensor: the integer ", nb::repr(item).c_str(),
                               " does not fit in int64");
      fail<ErrorKind::Type>("tensor: expected a number, but got ", Py_TYPE(item.ptr())->tp_name);
    }
    if (!is_nested(item)) {
      fail<ErrorKind::Type>("tensor: expected a sequence at dimension ", depth, ", but got ",
                            Py_TYPE(item.ptr())->tp_name);
    }
    const nb::object items = checked(PySequence_Tuple(item.ptr()));
    if (PyTuple_GET_SIZE(items.ptr()) != expected[0]) {
      fail<ErrorKind::Value>("tensor: expected a sequence of length ", expected[0],
                             " at dimension ", depth, ", but got ", PyTuple_GET_SIZE(items.ptr()));
    }
    for (Py_ssize_t i = 0; i < expected[0]; ++i) visit(PyTuple_GET_ITEM(items.ptr(), i), depth + 1);
  }

  nb::handle data_;
  detail::Dims sizes_;
  std::optional<DType> seen_;
  Tensor result_;
  Tensor needs_grad_;  // any item that requires grad
  std::int64_t written_ = 0;
  bool has_numbers_ = false;
};

nb::object to_list(const Tensor& tensor, const std::byte* data, int dim) {
  if (dim == tensor.dim()) return checked(number_object(detail::load_scalar(data, tensor.dtype())));
  nb::object list = checked(PyList_New(tensor.sizes()[dim]));
  const std::int64_t step = tensor.strides()[dim] * element_size(tensor.dtype());
  for (std::int64_t i = 0; i < tensor.sizes()[dim]; ++i) {
    PyList_SET_ITEM(list.ptr(), i, to_list(tensor, data + i * step, dim + 1).release().ptr());
  }
  return list;
}

// Another tensor with the same memory, strides and history.
Tensor whole_view(const Tensor& source) {
  detail::Dims dims;
  for (int d = 0; d < source.dim(); ++d) dims.push_back(d);
  return permute(source, dims);
}

nb::object as_instance_of(const nb::type_object& type, Tensor tensor) {
  auto* subclass = reinterpret_cast<PyTypeObject*>(type.ptr());
  if (!PyType_IsSubtype(subclass, tensor_type)) {
    fail<ErrorKind::Type>("expected a subclass of Tensor, but got ", subclass->tp_name);
  }
  return checked(wrap_as(subclass, std::move(tensor)));
}

// The old constructors take sizes, as in FloatTensor(2, 3), or data, or a storage to view.
Tensor legacy_tensor(DType dtype, Device device, const nb::args& args) {
  const TensorOptions options{.dtype = dtype, .device = device};
  if (args.size() == 0) return empty({0}, options);
  if (args.size() > 1 || !PySequence_Check(args[0].ptr()) || is_size(args[0].ptr())) {
    return empty(sizes_from(args), options);
  }
  if (!is_tensor(args[0].ptr())) {
    const bool is_storage =
        !PyList_Check(args[0].ptr()) && nb::hasattr(args[0], "_storage_elements");
    if (is_storage) return nb::cast<Tensor>(args[0].attr("_storage_elements")(dtype));
    return tensor_from_data(args[0], options, false);
  }
  const Tensor& source = unwrap(args[0].ptr());
  if (source.dtype() != dtype) {
    fail<ErrorKind::Type>("Tensor: expected a ", dtype, " tensor, but got ", source.dtype());
  }
  return view(source, source.sizes());
}

}  // namespace

Tensor real_with_warning(const Tensor& source) {
  warn(
      "Casting complex values to real discards the imaginary part. Use real or abs() to say which "
      "is meant.");
  return real(source);
}

Tensor tensor_from_data(nb::handle data, const TensorOptions& options, bool copy) {
  Tensor values = is_tensor(data.ptr()) && !copy ? unwrap(data.ptr()) : block_of(data);
  if (!values.defined()) {
    values = NestedReader(data).read(options.dtype);
    copy = false;
  } else if (copy && is_tensor(data.ptr()) &&
             detail::is_differentiable(options.dtype.value_or(values.dtype()))) {
    warn_of_copy(unwrap(data.ptr()));
  }
  if (options.dtype && loses_imaginary_part(values, *options.dtype)) {
    values = real_with_warning(values);
    copy = true;
  }
  return detail::finish_factory(
      to(values, options.device.value_or(values.device()), options.dtype.value_or(values.dtype()),
         MemoryFormat::Preserve, copy),
      options);
}

PyObject* construct_tensor(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    if (type == tensor_type && kwargs && PyDict_GET_SIZE(kwargs) > 0) {
      fail<ErrorKind::Type>("Tensor: takes no keyword arguments. Use steppe.tensor.");
    }
    const auto arguments = nb::borrow<nb::args>(args);
    if (arguments.size() == 1 && is_tensor(arguments[0].ptr())) {
      return wrap_as(type, whole_view(unwrap(arguments[0].ptr())));
    }
    return wrap_as(type, legacy_tensor(default_dtype(), Device{}, arguments));
  });
}

STEPPE_BINDINGS(bind) {
  bind.function(
      "tensor",
      [](nb::handle data, std::optional<DType> dtype, std::optional<Device> device,
         bool requires_grad) {
        return tensor_from_data(data, tensor_options(dtype, device, requires_grad), true);
      },
      "data"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "requires_grad"_a = false,
      "A tensor with a copy of a number, nested sequences, an array or a tensor.");
  bind.function(
      "as_tensor",
      [](nb::handle data, std::optional<DType> dtype, std::optional<Device> device) {
        return tensor_from_data(data, tensor_options(dtype, device, false), false);
      },
      "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(),
      "As `tensor`, but shares memory and history where it can.");
  bind.method(
      "tolist",
      [](const Tensor& self) {
        detail::note_read(self);
        const Tensor host = to(detach(self), Device{});
        return to_list(host, host.impl().data(), 0);
      },
      nb::sig("def tolist(self) -> typing.Any"), "The elements as nested lists of Python numbers.");
  bind.method("item", item, "The only element, as a Python number.");
  bind.method(
      "as_subclass",
      [](const Tensor& self, const nb::type_object& cls) {
        return as_instance_of(cls, whole_view(self));
      },
      "self"_a, "cls"_a, nb::sig("def as_subclass(self, cls: builtins.type) -> typing.Any"),
      "A view that is an instance of `cls`, with this tensor's history.");

  bind.root().def("_legacy_tensor", legacy_tensor);
  bind.root().def(
      "_make_subclass", [](const nb::type_object& type, const Tensor& data, bool requires_grad) {
        return as_instance_of(
            type, detail::finish_factory(detach(data), {.requires_grad = requires_grad}));
      });
}

}  // namespace steppe::python
