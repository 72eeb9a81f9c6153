#pragma once

#include "bindings/runtime/tensor_object.h"

// Nested tuples, lists and dicts, as their tensors and a flat list of everything else.
namespace steppe::python {

// Its object is borrowed.
struct Token {
  static constexpr Py_ssize_t kTensor = -1, kPlain = -2;

  PyObject* object;  // the type of a container or a tensor, or else the item itself
  Py_ssize_t kind;   // one of the above, or a container's size
};

struct Nest {
  // Throws if it is too deep.
  void add(PyObject* object, int depth = 0);

  detail::SmallVector<Token, 16> tokens;
  detail::SmallVector<Tensor, 8> tensors;
  detail::SmallVector<PyObject*, 8> containers;  // borrowed, in the order of their tokens
};

// Which object one container of a nest is.
struct Identity {
  enum class Kind : std::uint8_t { New, Earlier, Argument, Captured };

  bool operator==(const Identity&) const = default;

  Kind kind = Kind::New;
  std::size_t index = 0;         // among the containers of the nest, or of the arguments
  PyObject* captured = nullptr;  // borrowed
};

// Which of a nest's lists and dicts are earlier ones, or are among `captured`, which is sorted.
detail::SmallVector<Identity, 8> aliases_in(const Nest& nest, std::span<PyObject* const> captured);

// Whether nothing can change it: None, a number, a string, a dtype and the like.
bool is_immutable(PyObject* object);
// Whether its `__dict__` holds any.
bool has_attributes(PyObject* object);
bool same_tokens(std::span<const Token> a, std::span<const Token> b);

// The nest that the tokens describe, around other tensors. Each container has an identity.
nb::object rebuild(std::span<const Token> tokens, std::span<const Identity> identities,
                   std::span<Tensor> tensors, const Nest& arguments);

}  // namespace steppe::python
