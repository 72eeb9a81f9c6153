#include "bindings/runtime/interpreter.h"

#include <unistd.h>
#include <unwind.h>

#include "steppe/core/linalg_error.h"
#include "steppe/dispatch/interrupt.h"
#include "steppe/dispatch/launch.h"

// At exit, Python before 3.14 ends a daemon thread by unwinding it from wherever it next wants the
// GIL, which may be in any code that we call. Our destructors would then run without the GIL, and a
// noexcept frame would abort. The unwinder asks this routine before it touches any of our frames
// (see --wrap in cmake/python.cmake), so here the thread sleeps instead, as it does from 3.14 on.
extern "C" {
_Unwind_Reason_Code __real___gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class,
                                                _Unwind_Exception*, _Unwind_Context*);

_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                _Unwind_Exception_Class kind,
                                                _Unwind_Exception* exception,
                                                _Unwind_Context* context) {
  if (actions & _UA_FORCE_UNWIND) {
    for (;;) pause();
  }
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
}

namespace steppe::python {
namespace {

PyObject* out_of_memory_error = nullptr;

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Index: return PyExc_IndexError;
    case ErrorKind::Value: return PyExc_ValueError;
    case ErrorKind::Type: return PyExc_TypeError;
    case ErrorKind::NotImplemented: return PyExc_NotImplementedError;
    case ErrorKind::OutOfMemory: return out_of_memory_error;
    case ErrorKind::Runtime: break;
  }
  return PyExc_RuntimeError;
}

// Once Python has ended, it tells every thread that it has the GIL.
void* release_gil() {
  return Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
}

void reacquire_gil(void* state) {
  if (state) PyEval_RestoreThread(static_cast<PyThreadState*>(state));
}

}  // namespace

void connect_interpreter(nb::module_& root) {
  out_of_memory_error =
      PyErr_NewExceptionWithDoc("steppe.OutOfMemoryError", "A device has too little memory left.",
                                PyExc_RuntimeError, nullptr);
  root.attr("OutOfMemoryError") = nb::handle(out_of_memory_error);
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error&) {
      raise_current_exception();
    }
  });
  detail::set_host_lock({release_gil, reacquire_gil});
  detail::check_for_interrupt = [] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
}

PyObject* linalg_error_type() {
  static PyObject* const kType = PyErr_NewExceptionWithDoc(
      "steppe.linalg.LinAlgError", "A matrix is singular, or is not positive-definite.",
      PyExc_RuntimeError, nullptr);
  return kType;
}

void raise_current_exception() noexcept {
  try {
    throw;
  } catch (const linalg::LinAlgError& error) {
    PyErr_SetString(linalg_error_type(), error.what());
  } catch (const Error& error) {
    PyErr_SetString(exception_type(error.kind()), error.what());
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

HeldObject::HeldObject(const HeldObject& other) : object_(other.object_) {
  const nb::gil_scoped_acquire gil;
  object_.inc_ref();
}

HeldObject::~HeldObject() {
  if (!object_.is_valid() || !nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  object_.dec_ref();
}

}  // namespace steppe::python
