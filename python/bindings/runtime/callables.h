#pragma once

#include <nanobind/nanobind.h>

// What Python calls in place of a nanobind function. Each takes NumPy's `axis` and `keepdims` for
// `dim` and `keepdim`, and `layout=strided`, so that no binding need spell them. A refused call
// gets an error that names the argument.
namespace steppe::python {

namespace nb = nanobind;

// Serves as a method with no bound object made for a call. A variadic one turns `x.view(2, 3)` into
// `x.view((2, 3))`.
nb::object make_method(nb::handle name, nb::handle function, bool variadic);

// Takes `out=` too, and pickles as `module.name`.
nb::object make_function(nb::handle name, nb::handle function, const char* module);

// Applies make_function to every function of a module.
void wrap_functions(nb::module_& functions, const char* public_module);

}  // namespace steppe::python
