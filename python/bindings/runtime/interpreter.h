#pragma once

#include <nanobind/nanobind.h>

#include <exception>

// Errors, references and the GIL, where the C++ library and CPython meet.
namespace steppe::python {

namespace nb = nanobind;

// Teaches nanobind our errors, and lets long kernels give up the GIL.
void connect_interpreter(nb::module_& root);

PyObject* linalg_error_type();

// Sets the Python exception that stands for the C++ one being handled.
void raise_current_exception() noexcept;

// For type slots, which nanobind does not wrap.
template <class Result, class Body>
Result guarded(Result failure, const Body& body) noexcept {
  try {
    return body();
  } catch (const std::exception&) {
    raise_current_exception();
    return failure;
  }
}

template <class Body>
PyObject* guarded(const Body& body) noexcept {
  return guarded<PyObject*>(nullptr, body);
}

// Takes a new reference from CPython, and throws if there was an error instead.
inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

// A reference that the C++ library may drop on any thread, with or without the GIL.
class HeldObject {
 public:
  explicit HeldObject(nb::handle object) : object_(object.inc_ref()) {}
  HeldObject(const HeldObject& other);
  HeldObject& operator=(const HeldObject&) = delete;
  ~HeldObject();

  nb::handle get() const { return object_; }

 private:
  nb::handle object_;
};

}  // namespace steppe::python
