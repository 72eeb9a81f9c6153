#include "bindings/runtime/callables.h"

#include <structmember.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/overrides.h"
#include "bindings/runtime/profiler.h"
#include "bindings/runtime/tensor_object.h"
#include "steppe/autograd/autograd.h"
#include "steppe/ops/autocast.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::python {
namespace {

// What may take over its calls.
enum class Overriders : std::uint8_t { All, Modes, None };

struct Callable {
  PyObject_HEAD vectorcallfunc vectorcall;
  PyObject* function;
  PyObject* name;
  PyObject* module;  // null for a method
  char variadic;
  Overriders overriders;
};

Callable* as_callable(PyObject* self) { return reinterpret_cast<Callable*>(self); }

[[gnu::cold, gnu::noinline]] PyObject* forward_in_span(PyObject* self, PyObject* const* args,
                                                       size_t flags, PyObject* keywords) {
  return guarded([&] {
    const Callable& callable = *as_callable(self);
    const Py_ssize_t count =
        PyVectorcall_NARGS(flags) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    const detail::ProfileSpan span(
        op_event(PyUnicode_AsUTF8(callable.name), {args, static_cast<size_t>(count)}));
    return PyObject_Vectorcall(callable.function, args, flags, keywords);
  });
}

// A dtype is often refused by a kernel or an inner op, whose name the caller does not know.
[[gnu::cold, gnu::noinline]] PyObject* name_the_refusing_op(PyObject* self) {
  if (!PyErr_ExceptionMatches(PyExc_NotImplementedError)) return nullptr;
  nb::python_error error;
  const nb::str text(error.value());
  if (const char* rest = std::strstr(text.c_str(), ": not implemented for ")) {
    return PyErr_Format(PyExc_NotImplementedError, "%U%s", as_callable(self)->name, rest);
  }
  error.restore();
  return nullptr;
}

// Imports a module and gives `steppe`. A plain import would need builtins in the caller's globals.
nb::object package_of(const char* module) {
  return checked(PyImport_ImportModuleLevel(module, nullptr, nullptr, nullptr, 0));
}

// Replaces nanobind's list of signatures with a message that names the argument at fault, unless
// the call has an older form that is still taken.
[[gnu::cold, gnu::noinline]] PyObject* explain_refusal(PyObject* self, PyObject* const* args,
                                                       size_t flags, PyObject* keywords) {
  if (!PyErr_ExceptionMatches(PyExc_TypeError)) return name_the_refusing_op(self);
  return guarded([&]() -> PyObject* {
    nb::python_error error;
    const Callable& callable = *as_callable(self);
    const Py_ssize_t count = PyVectorcall_NARGS(flags);
    nb::list positional;
    nb::dict named;
    for (Py_ssize_t i = 0; i < count; ++i) positional.append(nb::handle(args[i]));
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i) {
      named[nb::handle(PyTuple_GET_ITEM(keywords, i))] = nb::handle(args[count + i]);
    }
    const nb::object refusals = package_of("steppe._refusals").attr("_refusals");
    const nb::handle name(callable.name), function(callable.function);
    nb::object result = refusals.attr("call_old_form")(name, function, positional, named);
    if (!result.is_none()) return result.release().ptr();
    const nb::object message =
        refusals.attr("explain")(error.value(), name, function, positional, named);
    if (message.is_none()) {
      error.restore();
    } else {
      PyErr_SetObject(PyExc_TypeError, message.ptr());
    }
    return nullptr;
  });
}

// Only an empty instance of a subclass can be an uninitialized parameter or buffer.
bool may_be_lazy(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (type == tensor_type || type == &PyLong_Type) return false;
  if (type != &PyList_Type && type != &PyTuple_Type) {
    return PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && is_tensor(object) &&
           unwrap(object).numel() == 0;
  }
  PyObject** items = PySequence_Fast_ITEMS(object);
  return Py_SIZE(object) > 0 && is_tensor(items[0]) &&
         std::any_of(items, items + Py_SIZE(object),
                     [](PyObject* item) { return is_tensor(item) && may_be_lazy(item); });
}

// An op would take an uninitialized tensor for an empty one. Gives null if it is one.
[[gnu::cold, gnu::noinline]] PyObject* refuse_lazy(PyObject* self, PyObject* argument) {
  return guarded([&] {
    package_of("steppe.nn.parameter")
        .attr("nn")
        .attr("parameter")
        .attr("_refuse_lazy")(nb::handle(as_callable(self)->name), nb::handle(argument));
    return argument;
  });
}

PyObject* forward(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  const Py_ssize_t count = PyVectorcall_NARGS(flags) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (may_be_lazy(args[i]) && !refuse_lazy(self, args[i])) return nullptr;
  }
  PyObject* function = as_callable(self)->function;
  PyObject* result = detail::is_profiling()
                         ? forward_in_span(self, args, flags, keywords)
                         : PyVectorcall_Function(function)(function, args, flags, keywords);
  return result ? result : explain_refusal(self, args, flags, keywords);
}

bool is_named(PyObject* keyword, std::string_view name) {
  return PyUnicode_IS_ASCII(keyword) &&
         std::string_view(static_cast<const char*>(PyUnicode_DATA(keyword)),
                          PyUnicode_GET_LENGTH(keyword)) == name;
}

const char* our_spelling(PyObject* keyword) {
  return is_named(keyword, "axis") ? "dim" : is_named(keyword, "keepdims") ? "keepdim" : nullptr;
}

bool is_out(PyObject* self, PyObject* keyword) {
  return as_callable(self)->module && is_named(keyword, "out");
}

// Every tensor is strided, so that layout asks for nothing.
void check_layout(PyObject* self, nb::handle layout) {
  if (layout.is_none() || layout.is(package_of("steppe").attr("strided"))) return;
  detail::fail<ErrorKind::Type>(PyUnicode_AsUTF8(as_callable(self)->name),
                                ": expected layout to be steppe.strided, but got ",
                                nb::repr(layout).c_str());
}

bool is_one_of(PyObject* self, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(
      names, [self](std::string_view name) { return is_named(as_callable(self)->name, name); });
}

// A factory's `device` defaults to that of `out`.
bool is_factory(PyObject* self) {
  return is_one_of(self, {"arange", "empty", "eye", "full", "linspace", "logspace", "ones", "rand",
                          "randint", "randn", "randperm", "zeros"});
}

// No memory is pinned, so `pin_memory` only asks for a tensor on the CPU.
bool is_pin_memory(PyObject* self, PyObject* keyword) {
  if (!is_named(keyword, "pin_memory")) return false;
  const std::string_view name = PyUnicode_AsUTF8(as_callable(self)->name);
  return is_factory(self) || name.starts_with("new_") || name.ends_with("_like") ||
         name.ends_with("_window") || name.ends_with("_indices") ||
         is_one_of(self, {"empty_strided", "normal", "scalar_tensor", "tensor"});
}

// Factories and sums compute in their `dtype`, which defaults to that of `out`.
bool takes_dtype_of_out(PyObject* self) {
  return is_factory(self) ||
         is_one_of(self, {"cumprod", "cumsum", "mean", "nanmean", "nansum", "prod", "sum"});
}

// These give chosen elements or their positions, which a cast to `out` would change.
bool selects(PyObject* self) {
  return is_one_of(self, {"amax", "amin", "argmax", "argmin", "argsort", "gather", "index_select",
                          "masked_select", "multinomial", "nonzero", "take", "take_along_dim"});
}

// Columns of one matrix interleave, and yet are apart.
bool surely_overlap(const Tensor& a, const Tensor& b) {
  if (a.is_same(b)) return true;
  return detail::may_overlap(a, b) &&
         (a.impl().data() == b.impl().data() || (a.is_contiguous() && b.is_contiguous()));
}

void check_out(const char* op, nb::handle out, nb::handle result, bool may_cast) {
  if (!is_tensor(out.ptr()) || !is_tensor(result.ptr())) {
    detail::fail<ErrorKind::Type>(op, ": out= expected ", Py_TYPE(result.ptr())->tp_name,
                                  ", as the result is, but got ", Py_TYPE(out.ptr())->tp_name);
  }
  const Tensor &target = unwrap(out.ptr()), &values = unwrap(result.ptr());
  if (is_grad_enabled() && (target.requires_grad() || values.requires_grad())) {
    detail::fail(op, ": out= does not support gradients, but an argument requires grad");
  }
  if (may_cast ? detail::category(values.dtype()) > detail::category(target.dtype())
               : values.dtype() != target.dtype()) {
    detail::fail(op, ": result type ", values.dtype(), " can't be cast to out's type ",
                 target.dtype());
  }
  if (values.device() != target.device()) {
    detail::fail(op, ": expected out on ", values.device(), ", but it is on ", target.device());
  }
  if (target.numel() > 0 && target.sizes() != values.sizes()) {
    detail::fail(op, ": expected out of shape ", values.sizes(), " or an empty one, but got ",
                 target.sizes());
  }
}

void fill_out(nb::handle out, nb::handle result) {
  const Tensor &target = unwrap(out.ptr()), &values = unwrap(result.ptr());
  if (target.sizes() == values.sizes()) {
    copy_(target, values);
  } else {
    set_data(target, to(values, target.device(), target.dtype(), MemoryFormat::Preserve, true));
  }
}

nb::object write_out(PyObject* self, nb::handle out, nb::handle result) {
  const char* op = PyUnicode_AsUTF8(as_callable(self)->name);
  const bool several = PyTuple_Check(result.ptr()) &&
                       (PyTuple_Check(out.ptr()) || PyList_Check(out.ptr())) &&
                       nb::len(out) == nb::len(result);
  if (!several) {
    check_out(op, out, result, !selects(self) && !is_one_of(self, {"complex", "polar"}));
    fill_out(out, result);
    return nb::borrow(out);
  }
  for (std::size_t i = 0; i < nb::len(out); ++i) {
    check_out(op, out[i], result[i], false);
    for (std::size_t j = 0; j < i; ++j) {
      if (surely_overlap(unwrap(out[i].ptr()), unwrap(out[j].ptr()))) {
        detail::fail<ErrorKind::Value>(op, ": the tensors in out must not overlap");
      }
    }
  }
  for (std::size_t i = 0; i < nb::len(out); ++i) fill_out(out[i], result[i]);
  return nb::hasattr(result, "_make") ? result.attr("_make")(out) : nb::tuple(out);
}

[[gnu::noinline]] PyObject* call_respelled(PyObject* self, PyObject* const* args, size_t flags,
                                           PyObject* keywords) {
  return guarded([&] {
    const auto count = static_cast<size_t>(PyVectorcall_NARGS(flags));
    detail::SmallVector<PyObject*, 8> values;
    values.append({args, count});
    nb::list names;
    nb::handle out = nb::none();
    nb::object dtype, device;
    bool pins = false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keywords); ++i) {
      PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
      if (is_out(self, keyword)) {
        out = args[count + i];
        continue;
      }
      if (is_named(keyword, "layout")) {
        check_layout(self, args[count + i]);
        continue;
      }
      if (is_pin_memory(self, keyword)) {
        pins = static_cast<bool>(nb::bool_(nb::handle(args[count + i])));
        continue;
      }
      if (is_named(keyword, "dtype") && takes_dtype_of_out(self)) {
        if (args[count + i] != Py_None) dtype = nb::borrow(args[count + i]);
        continue;
      }
      if (is_named(keyword, "device") && is_factory(self)) {
        if (args[count + i] != Py_None) device = nb::borrow(args[count + i]);
        continue;
      }
      const char* spelling = our_spelling(keyword);
      names.append(spelling ? checked(PyUnicode_InternFromString(spelling)) : nb::borrow(keyword));
      values.push_back(args[count + i]);
    }
    if (is_tensor(out.ptr()) && takes_dtype_of_out(self)) {
      const nb::object own = out.attr("dtype");
      if (dtype.is_valid() && !dtype.is(own)) {
        detail::fail(PyUnicode_AsUTF8(as_callable(self)->name), ": dtype is ",
                     nb::repr(dtype).c_str(), ", but out has ", nb::repr(own).c_str());
      }
      dtype = own;
    }
    if (is_tensor(out.ptr()) && is_factory(self) && !device.is_valid()) device = out.attr("device");
    for (const auto& [name, value] : {std::pair{"dtype", dtype.ptr()}, {"device", device.ptr()}}) {
      if (!value) continue;
      names.append(checked(PyUnicode_InternFromString(name)));
      values.push_back(value);
    }
    const nb::tuple kept(names);
    std::optional<detail::NoAutocast> as_given;
    if (!out.is_none()) as_given.emplace();
    nb::object result =
        checked(forward(self, values.data(), count, kept.size() > 0 ? kept.ptr() : nullptr));
    if (pins && is_tensor(result.ptr()) && !unwrap(result.ptr()).device().is_cpu()) {
      detail::fail(PyUnicode_AsUTF8(as_callable(self)->name),
                   ": pin_memory needs a tensor on the CPU, but the device is ",
                   unwrap(result.ptr()).device());
    }
    return (out.is_none() ? result : write_out(self, out, result)).release().ptr();
  });
}

PyObject* call(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
    if (our_spelling(keyword) || is_out(self, keyword) || is_named(keyword, "layout") ||
        is_pin_memory(self, keyword)) {
      return call_respelled(self, args, flags, keywords);
    }
  }
  return forward(self, args, flags, keywords);
}

PyObject* call_variadic(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  const Py_ssize_t count = PyVectorcall_NARGS(flags);
  if (count <= 2) return call(self, args, flags, keywords);
  const nb::object packed = nb::steal(PyTuple_New(count - 1));
  if (!packed.is_valid()) return nullptr;
  for (Py_ssize_t i = 1; i < count; ++i) PyTuple_SET_ITEM(packed.ptr(), i - 1, Py_NewRef(args[i]));
  detail::SmallVector<PyObject*, 8> forwarded{args[0], packed.ptr()};
  if (keywords) forwarded.append({args + count, static_cast<size_t>(PyTuple_GET_SIZE(keywords))});
  return call(self, forwarded.data(), 2, keywords);
}

Overriders overriders_of(PyObject* self, bool is_method) {
  const std::string_view name = PyUnicode_AsUTF8(as_callable(self)->name);
  if (is_method) return name == "as_subclass" ? Overriders::None : Overriders::All;
  const bool is_setting = name.starts_with("set_") || name.ends_with("_enabled") ||
                          (name.starts_with("get_") && name != "get_device");
  if (is_setting || is_one_of(self, {"from_numpy", "initial_seed", "manual_seed", "seed"}))
    return Overriders::None;
  return is_one_of(self, {"as_tensor", "tensor"}) ? Overriders::Modes : Overriders::All;
}

[[gnu::noinline]] bool is_taken_over(PyObject* self, Arguments arguments) {
  const Overriders overriders = as_callable(self)->overriders;
  return overriders != Overriders::None &&
         finds_override(overriders == Overriders::All ? arguments : Arguments());
}

// An override gets the arguments as they were written.
template <vectorcallfunc kCall>
[[gnu::flatten]] PyObject* call_or_override(PyObject* self, PyObject* const* args, size_t flags,
                                            PyObject* keywords) {
  const Arguments arguments(
      args, PyVectorcall_NARGS(flags) + (keywords ? PyTuple_GET_SIZE(keywords) : 0));
  if (!overrides_in_use || !is_taken_over(self, arguments)) [[likely]] {
    PyObject* result = kCall(self, args, flags, keywords);
    if (result || as_callable(self)->overriders != Overriders::All || !missed_override(arguments))
      return result;
  }
  return call_override(self, arguments, keywords);
}

PyObject* bind_method(PyObject* self, PyObject* instance, PyObject* /*owner*/) {
  return instance ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyObject* get_doc(PyObject* self, void* /*closure*/) {
  return PyObject_GetAttrString(as_callable(self)->function, "__doc__");
}

PyObject* get_qualified_name(PyObject* self, void* /*closure*/) {
  const bool is_method = Py_TYPE(self)->tp_descr_get != nullptr;
  return PyUnicode_FromFormat(is_method ? "Tensor.%U" : "%U", as_callable(self)->name);
}

// Given a name, pickle looks for the object in its module, and `copy` keeps it as it is.
PyObject* reduce(PyObject* self, PyObject* /*unused*/) { return get_qualified_name(self, nullptr); }

// A type's own `__module__` would hide a member of that name.
PyObject* get_attribute(PyObject* self, PyObject* name) {
  PyObject* module = as_callable(self)->module;
  if (module && is_named(name, "__module__")) return Py_NewRef(module);
  return PyObject_GenericGetAttr(self, name);
}

PyObject* describe(PyObject* self) {
  const Callable& callable = *as_callable(self);
  return callable.module ? PyUnicode_FromFormat("<function %U.%U>", callable.module, callable.name)
                         : PyUnicode_FromFormat("<method Tensor.%U>", callable.name);
}

PyTypeObject* create_type(bool is_method) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Callable, vectorcall), READONLY, nullptr},
      {"__wrapped__", T_OBJECT, offsetof(Callable, function), READONLY, nullptr},
      {"__name__", T_OBJECT, offsetof(Callable, name), READONLY, nullptr},
      {"variadic", T_BOOL, offsetof(Callable, variadic), READONLY, nullptr},
      {}};
  static PyGetSetDef attributes[] = {
      {"__doc__", get_doc, nullptr, nullptr, nullptr},
      {"__qualname__", get_qualified_name, nullptr, nullptr, nullptr},
      {}};
  static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, nullptr}, {}};
  PyType_Slot slots[] = {
      slot(Py_tp_call, PyVectorcall_Call),
      slot(Py_tp_repr, describe),
      is_method ? slot(Py_tp_descr_get, bind_method) : slot(Py_tp_getattro, get_attribute),
      {Py_tp_members, members},
      {Py_tp_getset, attributes},
      {Py_tp_methods, methods},
      {}};
  const auto flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
                     Py_TPFLAGS_DISALLOW_INSTANTIATION |
                     (is_method ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
  PyType_Spec spec = {is_method ? "steppe._C.method" : "steppe._C.function", sizeof(Callable), 0,
                      static_cast<unsigned>(flags), slots};
  return reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release().ptr());
}

// These live as long as the process, so they never give back what they hold.
nb::object make_callable(PyTypeObject* type, nb::handle name, nb::handle function, bool variadic) {
  nb::object object = checked(type->tp_alloc(type, 0));
  Callable& callable = *as_callable(object.ptr());
  callable.vectorcall = variadic ? call_or_override<call_variadic> : call_or_override<call>;
  callable.function = function.inc_ref().ptr();
  callable.name = name.inc_ref().ptr();
  callable.variadic = static_cast<char>(variadic);
  callable.overriders = overriders_of(object.ptr(), type->tp_descr_get != nullptr);
  return object;
}

}  // namespace

nb::object make_method(nb::handle name, nb::handle function, bool variadic) {
  static PyTypeObject* const kType = create_type(true);
  return make_callable(kType, name, function, variadic);
}

nb::object make_function(nb::handle name, nb::handle function, const char* module) {
  static PyTypeObject* const kType = create_type(false);
  nb::object object = make_callable(kType, name, function, false);
  as_callable(object.ptr())->module = checked(PyUnicode_InternFromString(module)).release().ptr();
  return object;
}

void wrap_functions(nb::module_& functions, const char* public_module) {
  const auto members = nb::cast<nb::dict>(functions.attr("__dict__"));
  for (const auto [name, function] : nb::cast<nb::dict>(members.attr("copy")())) {
    if (!PyVectorcall_Function(function.ptr()) || PyType_Check(function.ptr())) continue;
    members[name] = make_function(name, function, public_module);
  }
}

}  // namespace steppe::python
