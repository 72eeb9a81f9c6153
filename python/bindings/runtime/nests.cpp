#include "bindings/runtime/nests.h"

#include <algorithm>
#include <bit>

#include "bindings/runtime/casters.h"
#include "bindings/runtime/interpreter.h"

namespace steppe::python {
namespace {

constexpr int kDeepest = 64;

bool is_named_tuple(PyObject* object) {
  return PyTuple_Check(object) && PyObject_HasAttrString(object, "_make") &&
         !has_attributes(object);
}

bool same_item(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  // By bits, which tells the two zeros apart and lets NaN equal itself.
  if (PyFloat_Check(a)) {
    return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  if (!is_immutable(a)) return false;
  const int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  if (equal < 0) throw nb::python_error();
  return equal == 1;
}

class Rebuilder {
 public:
  Rebuilder(const Token* tokens, const Identity* identities, Tensor* tensors, const Nest& arguments)
      : token_(tokens), identities_(identities), tensor_(tensors), arguments_(arguments) {}

  nb::object next() {
    const auto [object, kind] = *token_++;
    if (kind == Token::kPlain) return nb::borrow(object);
    if (kind == Token::kTensor) return checked(wrap(std::move(*tensor_++)));
    const std::size_t position = containers_.size();
    containers_.push_back(nullptr);
    nb::object container = next_container(object, kind);
    switch (const Identity& identity = identities_[position]; identity.kind) {
      case Identity::Kind::New: break;
      case Identity::Kind::Earlier: return nb::borrow(containers_[identity.index]);
      case Identity::Kind::Argument: return nb::borrow(arguments_.containers[identity.index]);
      case Identity::Kind::Captured: return nb::borrow(identity.captured);
    }
    containers_[position] = container.ptr();
    return container;
  }

 private:
  nb::object next_container(PyObject* object, Py_ssize_t kind) {
    const auto* type = reinterpret_cast<PyTypeObject*>(object);
    if (type == &PyDict_Type) {
      nb::dict dict;
      for (Py_ssize_t i = 0; i < kind; ++i) {
        const nb::object key = next();
        dict[key] = next();
      }
      return dict;
    }
    const nb::object items = checked(PyTuple_New(kind));
    for (Py_ssize_t i = 0; i < kind; ++i) PyTuple_SET_ITEM(items.ptr(), i, next().release().ptr());
    if (type == &PyTuple_Type) return items;
    if (type == &PyList_Type) return checked(PySequence_List(items.ptr()));
    return nb::handle(object).attr("_make")(items);
  }

  const Token* token_;
  const Identity* identities_;
  Tensor* tensor_;
  const Nest& arguments_;
  detail::SmallVector<PyObject*, 8> containers_;  // the new ones, which the result owns
};

}  // namespace

void Nest::add(PyObject* object, int depth) {
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  if (is_tensor(object)) {
    tokens.push_back({type, Token::kTensor});
    tensors.push_back(unwrap(object));
    return;
  }
  if (depth > kDeepest) {
    detail::fail<ErrorKind::Value>("compile: containers are nested more than ", kDeepest, " deep");
  }
  if (PyDict_CheckExact(object)) {
    tokens.push_back({type, PyDict_GET_SIZE(object)});
    containers.push_back(object);
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(object, &position, &key, &value);) {
      add(key, depth + 1);
      add(value, depth + 1);
    }
  } else if (PyTuple_CheckExact(object) || PyList_CheckExact(object) || is_named_tuple(object)) {
    tokens.push_back({type, PySequence_Fast_GET_SIZE(object)});
    containers.push_back(object);
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
      add(PySequence_Fast_GET_ITEM(object, i), depth + 1);
    }
  } else {
    tokens.push_back({object, Token::kPlain});
  }
}

detail::SmallVector<Identity, 8> aliases_in(const Nest& nest, std::span<PyObject* const> captured) {
  detail::SmallVector<std::pair<PyObject*, std::size_t>, 8> sorted;
  for (std::size_t i = 0; i < nest.containers.size(); ++i) {
    if (!PyTuple_Check(nest.containers[i])) sorted.push_back({nest.containers[i], i});
  }
  std::sort(sorted.begin(), sorted.end());
  detail::SmallVector<Identity, 8> identities(nest.containers.size());
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    const auto [container, position] = sorted[i];
    if (std::ranges::binary_search(captured, container)) {
      identities[position] = {Identity::Kind::Captured, 0, container};
    } else if (i > 0 && sorted[i - 1].first == container) {
      identities[position] = {Identity::Kind::Earlier, sorted[i - 1].second};
    }
  }
  return identities;
}

bool is_immutable(PyObject* object) {
  static PyTypeObject* const kDtype = Py_TYPE(checked(dtype_object(DType::Bool)).ptr());
  static PyTypeObject* const kDevice = Py_TYPE(checked(device_object(Device{})).ptr());
  return object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) ||
         is_size(object) || is_numpy_scalar(object) || Py_IS_TYPE(object, kDtype) ||
         Py_IS_TYPE(object, kDevice);
}

bool has_attributes(PyObject* object) {
  PyObject** dict = is_tensor(object) ? &reinterpret_cast<TensorObject*>(object)->dict
                                      : _PyObject_GetDictPtr(object);
  return dict && *dict && PyDict_GET_SIZE(*dict) > 0;
}

bool same_tokens(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::equal(a, b, [](const Token& x, const Token& y) {
    return x.kind == y.kind && same_item(x.object, y.object);
  });
}

nb::object rebuild(std::span<const Token> tokens, std::span<const Identity> identities,
                   std::span<Tensor> tensors, const Nest& arguments) {
  return Rebuilder(tokens.data(), identities.data(), tensors.data(), arguments).next();
}

}  // namespace steppe::python
