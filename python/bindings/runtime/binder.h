#pragma once

#include <nanobind/nanobind.h>

#include "bindings/runtime/casters.h"

namespace steppe::python {

using nb::literals::operator""_a;

// Puts C++ functions into Python. The extras are nanobind's: argument names, then a docstring.
// Binding a name again adds an overload.
class Binder {
 public:
  explicit Binder(nb::module_ root);

  // steppe.name
  template <class F, class... Extra>
  void function(const char* name, F&& f, const Extra&... extra) {
    functions_.def(name, std::forward<F>(f), extra...);
  }
  // Tensor.name. The first argument is the tensor.
  template <class F, class... Extra>
  void method(const char* name, F&& f, const Extra&... extra) {
    methods_.def(name, std::forward<F>(f), extra...);
  }
  template <class F, class... Extra>
  void function_and_method(const char* name, F&& f, const Extra&... extra) {
    function(name, std::forward<F>(f), extra...);
    methods_.attr(name) = functions_.attr(name);
  }
  // steppe._C._nn.name, for steppe.nn.functional to export.
  template <class F, class... Extra>
  void functional(const char* name, F&& f, const Extra&... extra) {
    functional_.def(name, std::forward<F>(f), extra...);
  }

  // Lets a method's second argument be spread out, as in `x.view(2, 3)`.
  void make_variadic(const char* name) { variadic_.add(name); }

  // steppe._C itself, for classes and for what only the Python layer calls.
  nb::module_& root() { return root_; }

  // Makes every bound method an attribute of Tensor.
  void install_methods();

 private:
  nb::module_ root_, functions_, methods_, functional_;
  nb::set variadic_;
};

struct Family {
  explicit Family(void (*bind_family)(Binder&));

  void (*bind)(Binder&);
  const Family* next;
};

// Opens the function that binds one file's family of ops: `STEPPE_BINDINGS(bind) { ... }`.
#define STEPPE_BINDINGS(binder)                                \
  static void bind_family(::steppe::python::Binder&);          \
  static const ::steppe::python::Family kFamily(&bind_family); \
  static void bind_family(::steppe::python::Binder& binder)

}  // namespace steppe::python
