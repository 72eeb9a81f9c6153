#pragma once

#include <nanobind/nanobind.h>

#include "bindings/runtime/casters.h"

namespace steppe::python {

using nb::literals::operator""_a;

// What a call does, for the doctor and the PyTorch back end. They put an op in the place of
// PyTorch's, and run it again, only if its results depend on its arguments alone.
enum class OpKind : std::uint8_t {
  Other,      // it draws numbers, keeps state, or has not been shown fit to stand in
  Computes,   // new values, in a new tensor or in its first argument
  View,       // it only describes memory anew
  MaybeView,  // it copies only if it must
};

// The public modules that export all of a submodule of the extension.
enum class Space : std::uint8_t { Functional, Linalg, Special, Fft };

// Puts C++ functions into Python. The extras are nanobind's: argument names, then a docstring.
// Binding a name again adds an overload.
class Binder {
 public:
  explicit Binder(nb::module_ root);

  // The kind of what is bound from now on. Each family starts with Other.
  OpKind kind = OpKind::Other;
  // For one binding of another kind: `bind.as(OpKind::View).method(...)`.
  Binder as(OpKind own) const;

  // steppe.name
  template <class F, class... Extra>
  void function(const char* name, F&& f, const Extra&... extra) {
    functions_.def(noted(name), std::forward<F>(f), extra...);
  }
  // Tensor.name. The first argument is the tensor.
  template <class F, class... Extra>
  void method(const char* name, F&& f, const Extra&... extra) {
    methods_.def(noted(name), std::forward<F>(f), extra...);
  }
  template <class F, class... Extra>
  void function_and_method(const char* name, F&& f, const Extra&... extra) {
    function(name, std::forward<F>(f), extra...);
    add_as_method(name);
  }
  // steppe.nn.functional.name
  template <class F, class... Extra>
  void functional(const char* name, F&& f, const Extra&... extra) {
    module_of(Space::Functional).def(noted(name), std::forward<F>(f), extra...);
  }

  nb::module_& module_of(Space space) { return spaces_[static_cast<int>(space)]; }
  // Puts `steppe.function`, whichever family binds it, into a space too: as `name`, if given.
  void reexport(Space space, const char* function, const char* name = nullptr);

  // Lets a method's second argument be spread out, as in `x.view(2, 3)`.
  void make_variadic(const char* name) { variadic_.add(name); }

  // steppe._C itself, for classes and for what only the Python layer calls.
  nb::module_& root() { return root_; }

  // Wraps the functions, and makes every method an attribute of Tensor.
  void finish();

 private:
  const char* noted(const char* name);
  void add_as_method(const char* name);

  // Handles, so that copies of a Binder share them.
  nb::module_ root_, functions_, methods_, spaces_[4];
  nb::set variadic_;
  nb::dict kinds_;
  nb::list reexports_;
};

struct Family {
  explicit Family(void (*bind_family)(Binder&));

  void (*bind)(Binder&);
  const Family* next;
};

// Opens the function that binds one file's family of ops: `STEPPE_BINDINGS(bind) { ... }`. The
// counter keeps the names apart when files are compiled as one.
#define STEPPE_BINDINGS(binder) STEPPE_BINDINGS_AT(binder, __COUNTER__)
#define STEPPE_BINDINGS_AT(binder, count) STEPPE_BINDINGS_NUMBERED(binder, count)
#define STEPPE_BINDINGS_NUMBERED(binder, count)                              \
  static void bind_family##count(::steppe::python::Binder&);                 \
  static const ::steppe::python::Family kFamily##count(&bind_family##count); \
  static void bind_family##count(::steppe::python::Binder& binder)

}  // namespace steppe::python
