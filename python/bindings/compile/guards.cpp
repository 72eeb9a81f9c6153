// A flat list of checks, each on one Python object. steppe._compile.guards makes them.

#include "bindings/compile/guards.h"

#include <bit>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

// The same order as `Kind` in builder.py. Each comment gives the check's `keys` and `expected`.
enum class Kind : std::uint8_t {
  Entries,     // some entries of a dict: a tuple of keys, and one of values
  Items,       // a whole dict in order: the same
  Attributes,  // an object's type and __dict__: a set of names or None for all, and (type, dict)
  List,        // nothing, and a tuple of items
  Iteration,   // the built-in type that iterates, and a tuple of items
  Cell,        // nothing, and the content
  Function,    // nothing, and (code, defaults, keyword defaults)
  Field,       // a descriptor written in C, and its value
  Members,     // a module's table of members: as for Attributes
};

struct Check {
  Kind kind;
  PyObject* subject;
  PyObject* keys;
  PyObject* expected;
  PyObject* path;
  std::uint64_t passed_version = 0;
};

// Expected values that stand for no value at all, for any float or int, and for any float above 0.
PyObject* absent = nullptr;
PyObject* any_number = nullptr;
PyObject* any_positive = nullptr;

bool same(PyObject* found, PyObject* expected);

bool same_items(PyObject* const* found, Py_ssize_t count, PyObject* expected) {
  if (count != PyTuple_GET_SIZE(expected)) return false;
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* item = PyTuple_GET_ITEM(expected, i);
    if (found[i] != item && !same(found[i], item)) return false;
  }
  return true;
}

bool is_scalar(PyObject* value) {
  return PyFloat_CheckExact(value) || PyLong_CheckExact(value) || PyUnicode_CheckExact(value);
}

// `found` may be null. Floats compare by their bits, which tells -0.0 from 0.0.
bool same(PyObject* found, PyObject* expected) {
  if (found == expected) return true;
  if (!found) return expected == absent;
  if (expected == any_number) return PyFloat_Check(found) || PyLong_CheckExact(found);
  if (expected == any_positive) return PyFloat_Check(found) && PyFloat_AS_DOUBLE(found) > 0;
  if (Py_TYPE(found) != Py_TYPE(expected)) return false;
  if (PyFloat_CheckExact(found)) {
    return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(found)) ==
           std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(expected));
  }
  if (is_scalar(found)) return PyObject_RichCompareBool(found, expected, Py_EQ) == 1;
  if (!PyTuple_CheckExact(found) || PyTuple_GET_SIZE(found) != PyTuple_GET_SIZE(expected)) {
    return false;
  }
  // One level only, which bounds the recursion.
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(found); ++i) {
    PyObject *item = PyTuple_GET_ITEM(found, i), *wanted = PyTuple_GET_ITEM(expected, i);
    if (item != wanted && !(is_scalar(item) && same(item, wanted))) return false;
  }
  return true;
}

// A number that no other dict, and no other content of this one, has had. 0 if there is none.
#if PY_VERSION_HEX < 0x030C0000
std::uint64_t version_of(PyObject* dict) {
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
}
#else
// From Python 3.12, watchers replace a dict's own version. A dict keeps its number here until it
// changes or dies. This is never freed, since dicts go on dying at exit.
auto& versions = *new std::unordered_map<PyObject*, std::uint64_t>;

int add_watcher() {
  // Python 3.13.0 does not tell a watcher when an object's attribute is set.
  if (Py_Version >> 8 == 0x030D00) return -1;
  const int watcher =
      PyDict_AddWatcher([](PyDict_WatchEvent, PyObject* dict, PyObject*, PyObject*) {
        versions.erase(dict);
        return 0;
      });
  if (watcher < 0) PyErr_Clear();  // Python has only a few to give
  return watcher;
}

std::uint64_t version_of(PyObject* dict) {
  static const int watcher = add_watcher();
  static std::uint64_t latest = 0;
  if (watcher < 0) return 0;
  const auto [entry, is_new] = versions.try_emplace(dict, 0);
  if (is_new && PyDict_Watch(watcher, dict) == 0) entry->second = ++latest;
  return entry->second;
}
#endif

PyObject* own_attributes(PyObject* object) {
  PyObject** dict = _PyObject_GetDictPtr(object);
  return dict ? *dict : nullptr;
}

// The three comparisons of a dict leave the key that differs in `culprit`, if they know it.

bool same_entries(const Check& check, PyObject* dict, PyObject*& culprit) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(check.keys); ++i) {
    culprit = PyTuple_GET_ITEM(check.keys, i);
    PyObject* value = PyDict_GetItemWithError(dict, culprit);
    if (!same(value, PyTuple_GET_ITEM(check.expected, i))) return false;
  }
  return true;
}

bool same_dict(const Check& check, PyObject* dict, PyObject*& culprit) {
  if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(check.keys)) return false;
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t position = 0, i = 0; PyDict_Next(dict, &position, &key, &value); ++i) {
    if (!same(key, PyTuple_GET_ITEM(check.keys, i))) return false;
    if (!same(value, PyTuple_GET_ITEM(check.expected, i))) {
      culprit = key;
      return false;
    }
  }
  return true;
}

// Goes through the dict rather than the names, most of which belong to other objects.
bool same_attributes(const Check& check, PyObject* dict, PyObject*& culprit) {
  PyObject* expected = PyTuple_GET_ITEM(check.expected, 1);
  PyObject *key = nullptr, *value = nullptr;
  Py_ssize_t matched = 0;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
    if (!PyUnicode_CheckExact(key)) continue;
    if (check.keys != Py_None && PySet_Contains(check.keys, key) == 0) continue;
    PyObject* wanted = PyDict_GetItemWithError(expected, key);
    if (!wanted || !same(value, wanted)) {
      culprit = key;
      return false;
    }
    ++matched;
  }
  if (matched == PyDict_GET_SIZE(expected)) return true;
  for (Py_ssize_t position = 0; PyDict_Next(expected, &position, &key, &value);) {
    if (!PyDict_GetItemWithError(dict, key)) culprit = key;
  }
  return false;
}

template <auto Compare>
bool dict_holds(Check& check, PyObject* dict, PyObject*& culprit) {
  const std::uint64_t version = version_of(dict);
  if (version != 0 && version == check.passed_version) return true;
  if (!Compare(check, dict, culprit)) return false;
  culprit = nullptr;
  check.passed_version = version;
  return true;
}

bool same_iteration(const Check& check) {
  const auto iterator =
      nb::steal(reinterpret_cast<PyTypeObject*>(check.keys)->tp_iter(check.subject));
  if (!iterator.is_valid()) return false;
  for (Py_ssize_t i = 0;; ++i) {
    const auto item = nb::steal(PyIter_Next(iterator.ptr()));
    if (i == PyTuple_GET_SIZE(check.expected)) return !item.is_valid() && !PyErr_Occurred();
    if (!same(item.ptr(), PyTuple_GET_ITEM(check.expected, i))) return false;
  }
}

bool same_function(const Check& check) {
  const auto or_none = [](PyObject* value) { return value ? value : Py_None; };
  PyObject* const parts[] = {PyFunction_GET_CODE(check.subject),
                             or_none(PyFunction_GET_DEFAULTS(check.subject)),
                             or_none(PyFunction_GET_KW_DEFAULTS(check.subject))};
  return same_items(parts, 3, check.expected);
}

bool same_field(const Check& check) {
  const auto value =
      nb::steal(Py_TYPE(check.keys)->tp_descr_get(check.keys, check.subject, nullptr));
  if (!value.is_valid()) PyErr_Clear();
  return same(value.ptr(), check.expected);
}

bool holds(Check& check, PyObject*& culprit) {
  PyObject* subject = check.subject;
  switch (check.kind) {
    case Kind::Entries: return dict_holds<same_entries>(check, subject, culprit);
    case Kind::Items: return dict_holds<same_dict>(check, subject, culprit);
    case Kind::Attributes: {
      if (reinterpret_cast<PyObject*>(Py_TYPE(subject)) != PyTuple_GET_ITEM(check.expected, 0)) {
        return false;
      }
      PyObject* dict = own_attributes(subject);
      return dict ? dict_holds<same_attributes>(check, dict, culprit)
                  : PyDict_GET_SIZE(PyTuple_GET_ITEM(check.expected, 1)) == 0;
    }
    case Kind::List:
      return same_items(PySequence_Fast_ITEMS(subject), PyList_GET_SIZE(subject), check.expected);
    case Kind::Iteration: return same_iteration(check);
    case Kind::Cell: return same(PyCell_GET(subject), check.expected);
    case Kind::Function: return same_function(check);
    case Kind::Field: return same_field(check);
    case Kind::Members: return dict_holds<same_attributes>(check, subject, culprit);
  }
  return false;
}

class Guards {
 public:
  // Each row is a tuple (kind, subject, keys, expected, path).
  explicit Guards(nb::tuple rows) : rows_(std::move(rows)) {
    checks_.reserve(nb::len(rows_));
    for (const nb::handle item : rows_) {
      const auto row = nb::cast<nb::tuple>(item);
      if (row.size() != 5) throw nb::value_error("_Guards: expected rows of 5 items");
      checks_.push_back({static_cast<Kind>(nb::cast<int>(row[0])), row[1].ptr(), row[2].ptr(),
                         row[3].ptr(), row[4].ptr()});
    }
  }

  const Check* first_failure(PyObject*& culprit) {
    for (Check& check : checks_) {
      if (holds(check, culprit)) continue;
      PyErr_Clear();
      return &check;
    }
    return nullptr;
  }

  nb::str first_change() {
    PyObject* culprit = nullptr;
    const Check* check = first_failure(culprit);
    if (!check) return nb::str("");
    const nb::handle path = check->path;
    if (!culprit || !is_scalar(culprit)) return nb::str("{} changed").format(path);
    const char* form = check->kind == Kind::Items ? "{}[{!r}] changed"
                       : nb::len(path) == 0       ? "{}{} changed"
                                                  : "{}.{} changed";
    return nb::str(form).format(path, nb::borrow(culprit));
  }

  // Like a tuple it needs no tp_clear: a cycle through it also passes through something mutable.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Guards>(self)->rows_.ptr());
    return 0;
  }

 private:
  nb::object rows_;  // owns all that the checks point to
  std::vector<Check> checks_;
};

// Whether a class statement made it, so that its instances add no state that only C can see.
bool is_python_class(nb::type_object type) {
  static const traverseproc kTraverse = [] {
    const nb::object sample = nb::handle(&PyType_Type)("Sample", nb::tuple(), nb::dict());
    return reinterpret_cast<PyTypeObject*>(sample.ptr())->tp_traverse;
  }();
  return reinterpret_cast<PyTypeObject*>(type.ptr())->tp_traverse == kTraverse;
}

}  // namespace

bool guards_hold(PyObject* guards) noexcept {
  PyObject* culprit = nullptr;
  return !nb::inst_ptr<Guards>(guards)->first_failure(culprit);
}

STEPPE_BINDINGS(bind) {
  static const PyType_Slot kSlots[] = {{Py_tp_traverse, reinterpret_cast<void*>(&Guards::traverse)},
                                       {0, nullptr}};
  nb::class_<Guards> type(bind.root(), "_Guards", nb::type_slots(kSlots),
                          "Checks that Python's state is as it was after a recorded call.");
  type.def(nb::init<nb::tuple>())
      .def("first_change", &Guards::first_change, "Names what changed. Empty if nothing has.");
  for (PyObject** wildcard : {&absent, &any_number, &any_positive}) {
    *wildcard = nb::handle(&PyBaseObject_Type)().release().ptr();
  }
  bind.root()
      .def("_guard_wildcards",
           [] {
             return nb::make_tuple(nb::handle(absent), nb::handle(any_number),
                                   nb::handle(any_positive));
           })
      .def("_is_python_class", &is_python_class)
      .def("_own_attributes", [](nb::handle object) {
        PyObject* dict = own_attributes(object.ptr());
        return dict ? nb::borrow<nb::dict>(dict) : nb::dict();
      });
}

}  // namespace steppe::python
