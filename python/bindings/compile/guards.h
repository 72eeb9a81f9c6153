#pragma once

#include <nanobind/nanobind.h>

// Checks on Python's state that run before each replay. steppe._compile.guards builds them.
namespace steppe::python {

// `guards` is a steppe._C._Guards. This runs no Python code, and sets no error.
bool guards_hold(PyObject* guards) noexcept;

}  // namespace steppe::python
