// Warnings of calls that are allowed, but seldom give what was meant.
#include "bindings/runtime/user_warnings.h"

#include <string_view>

#include "bindings/runtime/interpreter.h"
#include "steppe/core/error.h"
#include "steppe/dispatch/grad_mode.h"

namespace steppe::python {

namespace {

// Python shows a warning once for each line, so that line must be the user's and not the package's.
int level_of_user() {
  int level = 1;
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; frame.is_valid() && !frame.is_none(); frame = frame.attr("f_back"), ++level) {
    const nb::str module(nb::handle(frame.attr("f_globals").attr("get")("__name__")));
    if (!std::string_view(module.c_str()).starts_with("steppe.")) break;
  }
  return level;
}

}  // namespace

void warn(const std::string& message) {
  if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), level_of_user()) < 0)
    throw nb::python_error();
}

void warn_if_detached(const char* op, const Tensor& source, const char* remedy) {
  if (!source.requires_grad() || !is_grad_enabled()) return;
  warn(detail::join(
      {op, ": the tensor requires grad, but no gradient will reach it through this copy. ",
       remedy}));
}

Tensor warn_of_few_terms(const char* op, const Tensor& input, double correction, Tensor result) {
  if (result.numel() == 0) return result;
  const std::int64_t count = input.numel() / result.numel();
  if (static_cast<double>(count) <= correction) {
    warn(detail::join({op, ": no degrees of freedom are left, since the correction is ", correction,
                       " and the number of terms is ", count}));
  }
  return result;
}

}  // namespace steppe::python
