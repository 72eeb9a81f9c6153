#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <type_traits>

#include "bindings/runtime/profiler.h"
#include "bindings/runtime/tensor_object.h"

// The `__torch_function__` protocol: a mode, or the class of an argument, takes over a call.
namespace steppe::python {

// Clear until a mode is entered, or a subclass that has the protocol gets an instance. Nothing
// tells of a class that is no Tensor, so a call also looks for one after it has failed.
inline bool overrides_in_use = false;
// Counts the times that such a subclass appeared where `compile` has no guard.
inline std::uint64_t unguarded_overrides = 0;

using Arguments = std::span<PyObject* const>;

// Whether its instances take over calls.
bool has_protocol(PyTypeObject* type);
// Whether a mode takes over a call, or one of these objects does, or an item of a list among them.
bool finds_override(Arguments arguments);
// Whether this thread has entered a mode, or has switched the protocol off.
bool has_override_state();

inline bool is_overridden(std::initializer_list<PyObject*> arguments) {
  return overrides_in_use && finds_override(arguments);
}

// After a failed call. If an argument would have taken it over, this clears the error.
bool missed_override(Arguments arguments);

// Each gives a new reference, or null with an error set.
PyObject* call_override(PyObject* function, Arguments positional_and_named, PyObject* keywords);
// The function is `Tensor.name`, or else `Tensor.name.accessor`.
PyObject* call_member_override(const char* name, Arguments arguments,
                               const char* accessor = nullptr);
// The operator `__stem__`, which is seen as `method` if one is named.
PyObject* call_operator_override(const char* stem, const char* method, PyObject* left,
                                 PyObject* right);

void bind_overrides(nb::module_& root);

template <OpName kName, auto kSlot>
struct OverridableSlot;

template <OpName kName, class Result, class... Objects, Result (*kSlot)(Objects...)>
struct OverridableSlot<kName, kSlot> {
  static Result call(Objects... objects) {
    if (is_overridden({objects...})) return call_override(objects...);
    const Result result = kSlot(objects...);
    if (result != failure()) return result;
    PyObject* const arguments[] = {objects...};
    return missed_override(arguments) ? call_override(objects...) : result;
  }

  static Result failure() {
    if constexpr (std::is_pointer_v<Result>)
      return nullptr;
    else
      return -1;
  }

  [[gnu::cold, gnu::noinline]] static Result call_override(Objects... objects) {
    PyObject* const arguments[] = {objects...};
    PyObject* result = call_member_override(kName.text, arguments);
    if constexpr (std::is_pointer_v<Result>) {
      return result;
    } else {
      const nb::object owned = nb::steal(result);
      if (!result) return -1;
      if constexpr (sizeof...(Objects) > 1) return 0;  // an assignment
      return static_cast<Result>(PyNumber_AsSsize_t(result, PyExc_OverflowError));
    }
  }
};

// A type slot that an override sees as the member of Tensor with this name.
template <OpName kName, auto kSlot>
inline constexpr auto overridable = &OverridableSlot<kName, kSlot>::call;

template <OpName kStem, OpName kMethod, binaryfunc kSlot>
PyObject* overridable_operator(PyObject* left, PyObject* right) {
  if (!is_overridden({left, right})) {
    PyObject* result = kSlot(left, right);
    if (result != Py_NotImplemented || !finds_override({{left, right}})) return result;
    Py_DECREF(result);
  }
  return call_operator_override(kStem.text, kMethod.text, left, right);
}

}  // namespace steppe::python
