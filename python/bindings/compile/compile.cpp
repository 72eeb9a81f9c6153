#include "bindings/compile/compile.h"

#include <nanobind/stl/string.h>
#include <structmember.h>

#include <algorithm>
#include <unordered_map>

#include "bindings/compile/guards.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/nests.h"
#include "bindings/runtime/overrides.h"
#include "steppe/compile/cache.h"
#include "steppe/core/use_watcher.h"

namespace steppe::python {
namespace {

using detail::HostState, detail::PlanCache, detail::Refusal;

// For the recording on this thread: each group that has stepped, with a copy from that moment.
thread_local PyObject* live_groups = nullptr;

// Made and freed with the GIL. One list owns all its objects, for the garbage collector to see.
struct PythonState final : HostState {
  bool holds() const override {
    return guards && overrides_seen == unguarded_overrides && guards_hold(guards);
  }
  std::string first_change() const override {
    if (overrides_seen != unguarded_overrides) return "the class of a tensor or a gradient";
    return guards ? nb::cast<std::string>(nb::handle(guards).attr("first_change")()) : "its state";
  }
  bool repeats(const HostState& earlier) const override {
    const auto& other = static_cast<const PythonState&>(earlier);
    return same_tokens(results, other.results) && identities == other.identities &&
           (!code_run || nb::handle(code_run) <= nb::handle(other.code_run));
  }

  std::vector<Token> keep(std::span<const Token> tokens) {
    for (const Token& token : tokens) held.append(nb::handle(token.object));
    return {tokens.begin(), tokens.end()};
  }

  nb::list held;
  std::vector<Token> arguments, results;
  std::vector<Identity> identities;  // of the containers among the results
  // The lists and dicts that the guards hold, and the arguments' aliases. Set by find_captures.
  std::vector<PyObject*> captured;
  detail::SmallVector<Identity, 8> aliases;
  PyObject* guards = nullptr;
  PyObject* code_run = nullptr;  // a set, or null in a trace
  std::uint64_t overrides_seen = unguarded_overrides;
};

void refuse_objects(std::span<const Token> tokens, const char* verb) {
  for (const auto& [object, kind] : tokens) {
    if (kind != Token::kPlain || is_immutable(object)) continue;
    throw Refusal(detail::join({verb, " an object of type ", Py_TYPE(object)->tp_name}));
  }
}

class PythonInvocation final : public detail::Invocation {
 public:
  PythonInvocation(PyObject* function, PyObject* trace_guards, PyObject* const* args, size_t flags,
                   PyObject* keywords)
      : function_(function),
        trace_guards_(trace_guards),
        args_(args),
        flags_(flags),
        keywords_(keywords) {
    flatten(given_);
  }
  PythonInvocation(const PythonInvocation&) = delete;
  PythonInvocation& operator=(const PythonInvocation&) = delete;

  PyObject* call_function() const {
    return PyObject_Vectorcall(function_, args_, flags_, keywords_);
  }

  nb::object rebuild_result(const PythonState& state, std::span<Tensor> tensors) const {
    return rebuild(state.results, state.identities, tensors, given_);
  }

  void stop_watching() {
    if (!watcher_.is_valid()) return;
    live_groups = nullptr;
    watcher_.attr("stop")();
  }

  std::span<const Tensor> arguments() const override { return given_.tensors; }

  bool resembles(const HostState& host_state) const override {
    const auto& state = static_cast<const PythonState&>(host_state);
    return same_tokens(given_.tokens, state.arguments) &&
           (state.aliases.empty() ||
            std::ranges::equal(aliases_in(given_, state.captured), state.aliases));
  }

  std::shared_ptr<HostState> begin_state() override {
    auto state = std::make_shared<PythonState>();
    state->arguments = state->keep(given_.tokens);
    return state;
  }

  std::vector<Tensor> run(HostState& host_state) override {
    auto& state = static_cast<PythonState&>(host_state);
    if (!trace_guards_) start_watching();
    result = checked(call_function());
    if (trace_guards_) refuse_objects(state.arguments, "takes");

    Nest after, returned;
    flatten(after);
    const auto is_same = [](const Tensor& a, const Tensor& b) { return a.is_same(b); };
    if (!same_tokens(after.tokens, state.arguments) ||
        !std::ranges::equal(after.containers, given_.containers) ||
        !std::ranges::equal(after.tensors, given_.tensors, is_same)) {
      throw Refusal("changes a list or a dict that it is given");
    }
    returned.add(result.ptr());
    refuse_objects(returned.tokens, "returns");
    state.results = state.keep(returned.tokens);
    return {returned.tensors.begin(), returned.tensors.end()};
  }

  std::vector<Tensor> find_captures(HostState& host_state) override {
    auto& state = static_cast<PythonState&>(host_state);
    if (trace_guards_) {
      const nb::object guards = nb::handle(trace_guards_)();
      state.held.append(guards);
      state.guards = guards.ptr();
      identify_containers(state, nb::dict());
      return {};
    }
    stop_watching();
    nb::list roots;
    for (const Token& token : state.arguments) roots.append(nb::handle(token.object));
    try {
      const nb::object found = watcher_.attr("build_guards")(nb::handle(function_), roots, groups_);
      const nb::object guards = found[0];
      state.held.append(guards);
      state.guards = guards.ptr();
      const nb::object code_run = watcher_.attr("code_run")();
      state.held.append(code_run);
      state.code_run = code_run.ptr();
      auto reached = nb::cast<std::vector<Tensor>>(found[1]);
      check_new_results(reached);
      identify_containers(state, nb::borrow<nb::dict>(found[2]));
      return reached;
    } catch (const nb::python_error& error) {
      if (!error.matches(nb::module_::import_("steppe._compile.guards").attr("Unguardable"))) throw;
      throw Refusal(
          detail::join({"reaches state that cannot be checked: ", nb::str(error.value()).c_str()}));
    }
  }

  std::string locate() const override {
    return nb::cast<std::string>(nb::module_::import_("steppe._compile").attr("user_line")());
  }

  void warn(const std::string& message) override {
    stop_watching();
    if (trace_guards_) {
      nb::module_::import_("steppe.jit._trace").attr("warn")(message);
    } else if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) < 0) {
      throw nb::python_error();
    }
  }

  nb::object result;  // of a recorded call

 private:
  void start_watching() {
    groups_ = nb::list();
    watcher_ = nb::module_::import_("steppe._compile.guards").attr("Watcher")();
    live_groups = groups_.ptr();
    watcher_.attr("start")();
  }

  void flatten(Nest& nest) const {
    const Py_ssize_t named = keywords_ ? PyTuple_GET_SIZE(keywords_) : 0;
    for (Py_ssize_t i = 0; i < PyVectorcall_NARGS(flags_) + named; ++i) nest.add(args_[i]);
    // Marked, so that the names cannot pass for one more argument.
    if (named > 0) {
      nest.tokens.push_back({Py_None, named});
      nest.add(keywords_);
    }
    // Attributes make a tensor an object with state of its own, which to a trace is constant.
    if (trace_guards_) return;
    for (const Tensor& tensor : nest.tensors) {
      auto* object = static_cast<PyObject*>(tensor.impl().host_object);
      if (object && has_attributes(object)) nest.tokens.push_back({object, Token::kPlain});
    }
  }

  // A replay makes its new results as plain tensors.
  void check_new_results(std::span<const Tensor> reached) const {
    Nest returned;
    returned.add(result.ptr());
    for (const Tensor& tensor : returned.tensors) {
      auto* object = static_cast<PyObject*>(tensor.impl().host_object);
      if (Py_IS_TYPE(object, tensor_type) && !has_attributes(object)) continue;
      const auto is_it = [&](const Tensor& other) { return other.is_same(tensor); };
      if (std::ranges::none_of(reached, is_it) && std::ranges::none_of(given_.tensors, is_it)) {
        throw Refusal("returns a new tensor that has attributes or is of a subclass");
      }
    }
  }

  // `reached` has, by address, each object that the function's variables lead to.
  void identify_containers(PythonState& state, const nb::dict& reached) const {
    for (const auto [address, object] : reached) {
      if (PyList_CheckExact(object.ptr()) || PyDict_CheckExact(object.ptr()))
        state.captured.push_back(object.ptr());
    }
    std::ranges::sort(state.captured);
    state.aliases = aliases_in(given_, state.captured);

    Nest returned;
    returned.add(result.ptr());
    std::unordered_map<PyObject*, std::size_t> earlier, given;
    for (std::size_t i = 0; i < given_.containers.size(); ++i)
      given.emplace(given_.containers[i], i);
    for (PyObject* container : returned.containers) {
      const auto [first, is_new] = earlier.emplace(container, state.identities.size());
      Identity& identity = state.identities.emplace_back();
      if (const auto argument = given.find(container); argument != given.end()) {
        identity = {Identity::Kind::Argument, argument->second};
      } else if (reached.contains(checked(PyLong_FromVoidPtr(container)))) {
        state.held.append(nb::handle(container));
        identity = {Identity::Kind::Captured, 0, container};
      } else if (!is_new) {
        identity = {Identity::Kind::Earlier, first->second};
      }
    }
  }

  PyObject* function_;
  PyObject* trace_guards_;
  PyObject* const* args_;
  size_t flags_;
  PyObject* keywords_;
  Nest given_;
  nb::object watcher_, groups_;
};

struct Compiled {
  PyObject_HEAD vectorcallfunc vectorcall;
  PyObject* function;
  PyObject* trace_guards;  // null unless it is a trace, and then a function that gives _Guards
  PyObject* dict;
  PyObject* weak_references;
  PlanCache* cache;
};

Compiled& as_compiled(PyObject* self) { return *reinterpret_cast<Compiled*>(self); }

PyObject* call(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  return guarded([&]() -> PyObject* {
    const Compiled& compiled = as_compiled(self);
    if (!compiled.cache) detail::fail("compile: the function has been collected");
    // A loop in C, such as `map`, would run no Python between replays.
    if (PyErr_CheckSignals() != 0) return nullptr;
    // A replay would hide its ops from a mode, and a recording would miss the overrides that are
    // off.
    if (has_override_state()) return PyObject_Vectorcall(compiled.function, args, flags, keywords);
    PythonInvocation invocation(compiled.function, compiled.trace_guards, args, flags, keywords);
    detail::Results results;
    PlanCache::Outcome outcome{};
    try {
      outcome = compiled.cache->call(invocation, results);
    } catch (const std::exception&) {
      invocation.stop_watching();
      throw;
    }
    invocation.stop_watching();
    if (outcome.kind == PlanCache::Outcome::Kind::NotRun) return invocation.call_function();
    if (!outcome.state) return invocation.result.release().ptr();
    return invocation.rebuild_result(static_cast<const PythonState&>(*outcome.state), results)
        .release()
        .ptr();
  });
}

PyObject* construct(PyTypeObject* type, PyObject* args, PyObject* /*kwargs*/) {
  PyObject* function = nullptr;
  int fullgraph = 0;
  PyObject* trace_guards = nullptr;
  if (!PyArg_ParseTuple(args, "Op|O", &function, &fullgraph, &trace_guards)) return nullptr;
  return guarded([&] {
    nb::object self = checked(type->tp_alloc(type, 0));
    Compiled& compiled = as_compiled(self.ptr());
    compiled.vectorcall = call;
    compiled.function = Py_NewRef(function);
    compiled.trace_guards = Py_XNewRef(trace_guards);
    using Tier = PlanCache::Tier;
    compiled.cache = new PlanCache(trace_guards ? Tier::Trace
                                   : fullgraph  ? Tier::Fullgraph
                                                : Tier::Compile);
    return self.release().ptr();
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Compiled& compiled = as_compiled(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(compiled.function);
  Py_VISIT(compiled.trace_guards);
  Py_VISIT(compiled.dict);
  if (!compiled.cache) return 0;
  for (const HostState* state : compiled.cache->states()) {
    Py_VISIT(static_cast<const PythonState*>(state)->held.ptr());
  }
  return 0;
}

int clear(PyObject* self) {
  Compiled& compiled = as_compiled(self);
  delete std::exchange(compiled.cache, nullptr);
  Py_CLEAR(compiled.function);
  Py_CLEAR(compiled.trace_guards);
  Py_CLEAR(compiled.dict);
  return 0;
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (as_compiled(self).weak_references) PyObject_ClearWeakRefs(self);
  clear(self);
  type->tp_free(self);
  Py_DECREF(type);
}

// A compiled function is a method where the function itself would be one.
PyObject* bind_instance(PyObject* self, PyObject* instance, PyObject* /*owner*/) {
  PyObject* function = as_compiled(self).function;
  const bool binds = instance && instance != Py_None && function && PyFunction_Check(function);
  return binds ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyObject* explain(PyObject* self, PyObject* args, PyObject* kwargs) {
  static const char* const kNames[] = {"kernels", nullptr};
  int kernels = 0;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|$p:explain", const_cast<char**>(kNames),
                                   &kernels)) {
    return nullptr;
  }
  return guarded([&] {
    const PlanCache* cache = as_compiled(self).cache;
    return PyUnicode_FromString(cache ? cache->explain(kernels != 0).c_str() : "");
  });
}

PyObject* count_recordings(PyObject* self, void* /*closure*/) {
  const PlanCache* cache = as_compiled(self).cache;
  return PyLong_FromLongLong(cache ? cache->recordings() : 0);
}

nb::object create_compiled_type() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Compiled, vectorcall), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(Compiled, dict), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Compiled, weak_references), READONLY, nullptr},
      {}};
  static PyGetSetDef attributes[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr},
      {"_recordings", count_recordings, nullptr, nullptr, nullptr},
      {}};
  static PyMethodDef methods[] = {
      {"explain", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(explain)),
       METH_VARARGS | METH_KEYWORDS,
       "What was fused, and why calls were recorded again or ran eagerly. With kernels=True it "
       "lists each plan's kernels, and their times in the replays that the latest profile saw."},
      {}};
  PyType_Slot slots[] = {slot(Py_tp_new, construct),      slot(Py_tp_call, PyVectorcall_Call),
                         slot(Py_tp_traverse, traverse),  slot(Py_tp_clear, clear),
                         slot(Py_tp_dealloc, deallocate), slot(Py_tp_descr_get, bind_instance),
                         {Py_tp_members, members},        {Py_tp_getset, attributes},
                         {Py_tp_methods, methods},        {}};
  PyType_Spec spec = {"steppe._C._Compiled", sizeof(Compiled), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                          Py_TPFLAGS_IMMUTABLETYPE,
                      slots};
  return checked(PyType_FromSpec(&spec));
}

// Reads a number from a parameter group, or the first of a pair such as Adam's betas.
std::function<double()> reader_of(nb::handle group, const char* name) {
  return [held = HeldObject(group), key = HeldObject(nb::steal(PyUnicode_InternFromString(name)))] {
    nb::object value = checked(PyObject_GetItem(held.get().ptr(), key.get().ptr()));
    if (PyTuple_Check(value.ptr()) || PyList_Check(value.ptr())) {
      value = checked(PySequence_GetItem(value.ptr(), 0));
    }
    const double number = PyFloat_AsDouble(value.ptr());
    if (number == -1 && PyErr_Occurred()) throw nb::python_error();
    return number;
  };
}

}  // namespace

void note_param_group(nb::handle group, const char* momentum_key) {
  detail::Observer* observer = detail::observer();
  if (!observer) return;
  if (detail::use_watcher())
    return observer->refuse("steps an optimizer, which only compile follows");
  if (!live_groups || !PyDict_CheckExact(group.ptr())) {
    return observer->refuse("steps an optimizer whose groups are not plain dicts");
  }
  nb::borrow<nb::list>(live_groups).append(nb::make_tuple(group, group.attr("copy")()));
  observer->learning_rate = reader_of(group, "lr");
  observer->momentum = momentum_key ? reader_of(group, momentum_key) : nullptr;
}

STEPPE_BINDINGS(bind) {
  bind.root().attr("_Compiled") = create_compiled_type();
  bind.root()
      .def(
          "_is_tracing", [] { return detail::use_watcher() != nullptr; },
          "Whether a call is being recorded with its Python taken as constant.")
      .def(
          "_get_tracing_state",
          []() -> nb::object {
            return detail::use_watcher() ? nb::object(nb::bool_(true)) : nb::none();
          },
          "None, unless `_is_tracing()`.");
}

}  // namespace steppe::python
