#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <optional>
#include <vector>

#include "bindings/runtime/tensor_object.h"
#include "steppe/ops/elementwise/elementwise.h"

namespace steppe::python {

// Each returns false, with no error set, for an object of another kind.
bool read_number(PyObject* object, std::optional<Scalar>& number) noexcept;
bool read_ints(PyObject* object, detail::Dims& ints) noexcept;
bool read_tensors(PyObject* object, std::vector<Tensor>& tensors) noexcept;
bool read_dtype(PyObject* object, DType& dtype) noexcept;
bool read_device(PyObject* object, Device& device);
bool read_memory_format(PyObject* object, MemoryFormat& format) noexcept;

// Each returns a new reference, or null with an error set.
PyObject* number_object(Scalar number) noexcept;
PyObject* int_tuple(IntList ints) noexcept;
PyObject* size_object(IntList sizes) noexcept;
PyObject* tensor_tuple(std::span<const Tensor> tensors) noexcept;
PyObject* dtype_object(DType dtype) noexcept;
PyObject* device_object(Device device) noexcept;
PyObject* memory_format_object(MemoryFormat format) noexcept;

void import_foreign_types();
bool is_size(PyObject* object) noexcept;
bool is_numpy_array(PyObject* object) noexcept;
bool is_numpy_scalar(PyObject* object) noexcept;

// Makes dtype, device and memory_format, which argument defaults need.
void create_value_types(nb::module_& root);

extern const Tensor kUndefined;

}  // namespace steppe::python

namespace nanobind::detail {

// Borrows, so that passing a tensor touches no counter.
template <>
struct type_caster<steppe::Tensor> {
  using Value = steppe::Tensor;
  static constexpr auto Name = const_name("Tensor");
  template <class T>
  using Cast = const Value&;
  template <class T>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, uint32_t flags, cleanup_list* /*cleanup*/) noexcept {
    if (steppe::python::is_tensor(source.ptr())) {
      value = &steppe::python::unwrap(source.ptr());
      return true;
    }
    return source.is_none() && (flags & static_cast<uint32_t>(cast_flags::accepts_none));
  }
  static handle from_cpp(Value tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return steppe::python::wrap(std::move(tensor));
  }
  explicit operator const Value&() { return *value; }

  const Value* value = &steppe::python::kUndefined;
};

template <>
struct type_caster<steppe::TensorOrScalar> {
  NB_TYPE_CASTER(steppe::TensorOrScalar, const_name("Tensor | float"))

  bool from_python(handle source, uint32_t flags, cleanup_list* /*cleanup*/) noexcept {
    if (steppe::python::is_tensor(source.ptr())) {
      value = steppe::python::unwrap(source.ptr());
    } else if (std::optional<steppe::Scalar> number;
               steppe::python::read_number(source.ptr(), number)) {
      value = *number;
    } else {
      return source.is_none() && (flags & static_cast<uint32_t>(cast_flags::accepts_none));
    }
    return true;
  }
};

template <>
struct type_caster<steppe::Scalar> {
  NB_TYPE_CASTER(steppe::Scalar, const_name("float"))

  type_caster() : value(0) {}
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    std::optional<steppe::Scalar> number;
    if (steppe::python::read_number(source.ptr(), number)) value = *number;
    return number.has_value();
  }
  static handle from_cpp(Value number, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return steppe::python::number_object(number);
  }
};

// The integers live in the caster, so take an IntList argument directly and never in an optional.
template <>
struct type_caster<steppe::IntList> {
  NB_TYPE_CASTER(steppe::IntList, const_name("int | collections.abc.Sequence[int]"))

  bool from_python(handle source, uint32_t flags, cleanup_list* /*cleanup*/) noexcept {
    if (source.is_none()) return flags & static_cast<uint32_t>(cast_flags::accepts_none);
    if (!steppe::python::read_ints(source.ptr(), ints)) return false;
    value = ints;
    return true;
  }

  steppe::detail::Dims ints;
};

template <>
struct type_caster<std::vector<steppe::Tensor>> {
  NB_TYPE_CASTER(std::vector<steppe::Tensor>,
                 io_name("collections.abc.Sequence[Tensor]", "tuple[Tensor, ...]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return steppe::python::read_tensors(source.ptr(), value);
  }
  static handle from_cpp(const Value& tensors, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return steppe::python::tensor_tuple(tensors);
  }
};

#define STEPPE_VALUE_CASTER(Type, kind, name)                                                   \
  template <>                                                                                   \
  struct type_caster<steppe::Type> {                                                            \
    NB_TYPE_CASTER(steppe::Type, name)                                                          \
    bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {   \
      return steppe::python::read_##kind(source.ptr(), value);                                  \
    }                                                                                           \
    static handle from_cpp(Value item, rv_policy /*policy*/, cleanup_list* /*list*/) noexcept { \
      return steppe::python::kind##_object(item);                                               \
    }                                                                                           \
  }

STEPPE_VALUE_CASTER(DType, dtype, const_name("dtype"));
STEPPE_VALUE_CASTER(MemoryFormat, memory_format, const_name("memory_format"));
#undef STEPPE_VALUE_CASTER

// May throw, so that a misspelt device gets an error of its own.
template <>
struct type_caster<steppe::Device> {
  NB_TYPE_CASTER(steppe::Device, io_name("device | str | int", "device"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) {
    return steppe::python::read_device(source.ptr(), value);
  }
  static handle from_cpp(Value device, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return steppe::python::device_object(device);
  }
};

template <>
struct type_caster<std::optional<steppe::Device>> {
  NB_TYPE_CASTER(std::optional<steppe::Device>, const_name("device | str | int | None"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) {
    return source.is_none() || steppe::python::read_device(source.ptr(), value.emplace());
  }
};

}  // namespace nanobind::detail
