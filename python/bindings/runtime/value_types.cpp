// dtype, device and memory_format.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"

namespace steppe::python {
namespace {

struct DTypeObject {
  DType value;
};
struct FormatObject {
  MemoryFormat value;
};
struct DeviceObject {
  Device value;
};

constexpr const char* kFormatNames[] = {"contiguous_format", "channels_last", "channels_last_3d",
                                        "preserve_format"};

// Each value has one object, so that `is` works and reading one is a comparison of pointers.
PyObject* dtypes[detail::kDTypeCount];
PyObject* formats[std::size(kFormatNames)];
PyObject* cpu_device;

template <class Enum>
bool find_singleton(std::span<PyObject* const> objects, PyObject* object, Enum& value) {
  for (std::size_t i = 0; i < objects.size(); ++i) {
    if (objects[i] != object) continue;
    value = static_cast<Enum>(i);
    return true;
  }
  return false;
}

// A name as the result of __reduce__ makes pickle and copy keep the one object.
template <class Object, class Name>
nb::class_<Object> singleton_class(nb::module_& root, const char* name, const char* doc,
                                   Name name_of) {
  nb::class_<Object> type(root, name, doc);
  type.def("__repr__", [name_of](const Object& self) {
    return detail::join({"steppe.", name_of(self)});
  });
  type.def("__reduce__", name_of);
  type.attr("__module__") = "steppe";
  return type;
}

void create_device_type(nb::module_& root) {
  const auto type_name = [](const DeviceObject& self) {
    return detail::device_type_info(self.value.type).name;
  };
  nb::class_<DeviceObject> type(root, "device",
                                "Where a tensor lives: \"cpu\", \"meta\", \"cuda\" or \"cuda:N\".");
  type.def(
      "__init__",
      [](DeviceObject* self, Device device, std::optional<std::int64_t> index) {
        if (index) device = Device::parse(detail::join({device, ":", *index}));
        new (self) DeviceObject{device};
      },
      "type"_a, "index"_a = nb::none());
  type.def_prop_ro("type", type_name);
  type.def_prop_ro("index", [](const DeviceObject& self) {
    return self.value.index < 0 ? std::nullopt : std::optional<int>(self.value.index);
  });
  type.def(
      "__eq__",
      [](const DeviceObject& self, nb::handle other) {
        return nb::isinstance<DeviceObject>(other) &&
               nb::cast<DeviceObject&>(other).value == self.value;
      },
      "other"_a.none());
  type.def("__hash__", [](const DeviceObject& self) {
    return 256 * static_cast<int>(self.value.type) + self.value.index + 1;
  });
  type.def("__str__", [](const DeviceObject& self) { return to_string(self.value); });
  type.def("__repr__", [type_name](const DeviceObject& self) {
    const std::string index =
        self.value.index < 0 ? "" : detail::join({", index=", self.value.index});
    return detail::join({"device(type='", type_name(self), "'", index, ")"});
  });
  type.def("__reduce__", [](nb::handle self) {
    return nb::make_tuple(self.type(), nb::make_tuple(nb::str(self)));
  });
  type.attr("__module__") = "steppe";
  cpu_device = nb::cast(DeviceObject{}).release().ptr();
}

}  // namespace

void create_value_types(nb::module_& root) {
  singleton_class<DTypeObject>(root, "dtype", "The type of a tensor's elements.",
                               [](const DTypeObject& self) { return dtype_name(self.value); })
      .def_prop_ro("is_floating_point",
                   [](const DTypeObject& self) { return is_floating(self.value); })
      .def_prop_ro("is_complex", [](const DTypeObject& self) { return is_complex(self.value); })
      .def("to_real", [](const DTypeObject& self) { return to_real(self.value); })
      .def("to_complex",
           [](const DTypeObject& self) {
             if (!detail::is_differentiable(self.value)) {
               detail::fail("to_complex: expected a floating or complex dtype, but got ",
                            self.value);
             }
             return to_complex(self.value);
           })
      .def_prop_ro("is_signed",
                   [](const DTypeObject& self) {
                     return !detail::is_bool_or_uint8(self.value) &&
                            !detail::is_wide_unsigned(self.value);
                   })
      .def_prop_ro("itemsize", [](const DTypeObject& self) { return element_size(self.value); });
  for (const detail::DTypeInfo& info : detail::kDTypes) {
    PyObject* object = nb::cast(DTypeObject{info.dtype}).release().ptr();
    dtypes[static_cast<int>(info.dtype)] = object;
    root.attr(info.name) = nb::handle(object);
  }

  singleton_class<FormatObject>(
      root, "memory_format", "An order of a tensor's dimensions in memory.",
      [](const FormatObject& self) { return kFormatNames[static_cast<int>(self.value)]; });
  for (std::size_t i = 0; i < std::size(formats); ++i) {
    formats[i] = nb::cast(FormatObject{static_cast<MemoryFormat>(i)}).release().ptr();
    root.attr(kFormatNames[i]) = nb::handle(formats[i]);
  }
  create_device_type(root);
}

bool read_dtype(PyObject* object, DType& dtype) noexcept {
  if (find_singleton(dtypes, object, dtype)) return true;
  const auto* type = reinterpret_cast<PyTypeObject*>(object);
  dtype = type == &PyFloat_Type     ? DType::Float64
          : type == &PyComplex_Type ? DType::Complex128
          : type == &PyLong_Type    ? DType::Int64
                                    : DType::Bool;
  return dtype != DType::Bool || type == &PyBool_Type;
}

bool read_memory_format(PyObject* object, MemoryFormat& format) noexcept {
  return find_singleton(formats, object, format);
}

bool read_device(PyObject* object, Device& device) {
  if (nb::isinstance<DeviceObject>(object)) {
    device = nb::inst_ptr<DeviceObject>(object)->value;
  } else if (PyUnicode_Check(object)) {
    device = Device::parse(nb::cast<std::string_view>(nb::handle(object)));
  } else if (PyLong_CheckExact(object)) {
    device = Device::parse(detail::join({"cuda:", nb::str(nb::handle(object)).c_str()}));
  } else {
    return false;
  }
  return true;
}

PyObject* dtype_object(DType dtype) noexcept { return Py_NewRef(dtypes[static_cast<int>(dtype)]); }

PyObject* memory_format_object(MemoryFormat format) noexcept {
  return Py_NewRef(formats[static_cast<int>(format)]);
}

PyObject* device_object(Device device) noexcept {
  if (device.is_cpu()) return Py_NewRef(cpu_device);
  return guarded([&] { return nb::cast(DeviceObject{device}).release().ptr(); });
}

}  // namespace steppe::python
