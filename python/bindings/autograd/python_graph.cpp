// Python objects inside the graph (custom functions and hooks), and the graph as Python objects.
#include "bindings/autograd/python_graph.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "bindings/runtime/nests.h"
#include "steppe/autograd/accumulate.h"
#include "steppe/autograd/autograd.h"
#include "steppe/autograd/custom_node.h"
#include "steppe/core/use_watcher.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"

namespace steppe::python {
namespace {

using detail::fail;
using detail::Node;
using detail::Ref;

struct NodeObject {
  const Node& read() const {
    detail::note_unrepeatable("reads the autograd graph");
    return *node;
  }

  Ref<Node> node;
};

nb::object node_object(Node* node) {
  return node ? nb::cast(NodeObject{Ref<Node>::share(node)}) : nb::none();
}

Tensor tensor_or_none(const char* source, nb::handle result) {
  if (is_tensor(result.ptr())) return unwrap(result.ptr());
  if (!result.is_none()) {
    fail<ErrorKind::Type>(source, ": expected a tensor or None, but got ",
                          Py_TYPE(result.ptr())->tp_name);
  }
  return {};
}

struct PythonHook {
  Tensor operator()(const Tensor& gradient) const {
    if (gradient.defined()) return tensor_or_none("hook", callable.get()(gradient));
    // After accumulation there is no gradient to pass, and the callable holds its tensor.
    if (!callable.get()().is_none()) {
      fail("register_post_accumulate_grad_hook: expected the hook to return None");
    }
    return {};
  }

  HeldObject callable;
};

HookHandle register_post_accumulate_hook(const Tensor& self, const nb::callable& hook) {
  if (!self.requires_grad() || !is_leaf(self)) {
    fail("register_post_accumulate_grad_hook: expected a leaf that requires grad");
  }
  const nb::object object = nb::cast(self);
  track(object.ptr());
  const nb::object bound = checked(PyMethod_New(hook.ptr(), object.ptr()));
  HookHandle handle = register_hook(self, PythonHook{HeldObject(bound)});
  detail::edge_to(self).node->hooks->hooks.back().output = detail::kAfterAccumulation;
  return handle;
}

class PythonNode final : public detail::CustomNode {
 public:
  PythonNode(nb::handle context_object, const nb::str& node_name, bool materialize)
      : CustomNode(node_name.c_str()),
        context(context_object),
        name_(node_name),
        materialize_(materialize) {}

  void apply(detail::Backward& b) override {
    detail::CustomCall::Tensors gradients;
    detail::CustomCall::Tensors tensors;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      gradients.push_back(materialize_ && output_is_tensor[i] ? grad_or_zeros(b, *this, i)
                                                              : b.grad(i));
    }
    {
      const GradMode with_grad(true);  // backward may turn grad mode on and differentiate them
      for (std::size_t i = 0; i < saved.size(); ++i) tensors.push_back(b.saved(i));
    }
    const nb::object returned = context.get().attr("_backward")(checked(tensor_tuple(gradients)),
                                                                checked(tensor_tuple(tensors)));
    const nb::tuple results = nb::isinstance<nb::tuple>(returned) ? nb::borrow<nb::tuple>(returned)
                                                                  : nb::make_tuple(returned);
    // Extra results are allowed if they are None, for arguments that the caller left out.
    bool fits = results.size() >= edges.size();
    for (std::size_t i = edges.size(); i < results.size(); ++i) fits = fits && results[i].is_none();
    if (!fits) fail(name, ": expected ", edges.size(), " gradients, but got ", results.size());
    for (std::size_t i = 0; i < edges.size(); ++i) {
      if (!input_is_tensor[i] && !results[i].is_none()) {
        fail(name, ": returned a gradient for input ", i, ", which is not a tensor");
      }
      b.give(i, tensor_or_none(name, results[i]));
    }
  }

  HeldObject context;
  detail::SmallVector<bool, 8> input_is_tensor;
  detail::SmallVector<bool, 8> output_is_tensor;

 private:
  HeldObject name_;
  bool materialize_;
};

using Objects = std::span<PyObject* const>;

Objects items_of(nb::handle tuple) {
  return {&PyTuple_GET_ITEM(tuple.ptr(), 0),
          static_cast<std::size_t>(PyTuple_GET_SIZE(tuple.ptr()))};
}

void collect(detail::CustomCall::Tensors& tensors, Objects items) {
  for (PyObject* item : items) tensors.push_back(is_tensor(item) ? unwrap(item) : Tensor());
}

// Interned once, so that looking one up makes no string.
struct Names {
  nb::handle context = PyUnicode_InternFromString("_context");
  nb::handle forward = PyUnicode_InternFromString("forward");
  nb::handle marks = PyUnicode_InternFromString("_marks");
  nb::handle needs_input_grad = PyUnicode_InternFromString("needs_input_grad");
  nb::handle setup_context = PyUnicode_InternFromString("setup_context");
};

const Names& names() {
  static const Names interned;
  return interned;
}

// Moves what `forward` marked to the call, so that the graph holds it without making a cycle.
// Returns whether backward wants zeros for an unused output.
bool take_marks(detail::CustomCall& call, nb::handle context) {
  const nb::object marks = nb::getattr(context, names().marks);
  if (marks.is_none()) return true;
  nb::setattr(context, names().marks, nb::none());
  collect(call.saved, items_of(nb::tuple(marks.attr("saved"))));
  collect(call.dirty, items_of(nb::tuple(marks.attr("dirty"))));
  collect(call.non_differentiable, items_of(nb::tuple(marks.attr("non_differentiable"))));
  return static_cast<bool>(nb::bool_(marks.attr("materialize")));
}

bool is_constant(PyObject* value, int depth = 0) {
  if (!PyTuple_CheckExact(value)) return is_immutable(value);
  return depth < 4 && std::ranges::all_of(items_of(value), [&](PyObject* item) {
           return is_constant(item, depth + 1);
         });
}

bool holds_only_constants(nb::handle context) {
  const nb::tuple values(context.attr("__dict__").attr("values")());
  return is_constant(values.ptr());
}

// Gives the outputs of a custom forward their grad_fn, and returns them.
nb::object connect_function(nb::handle context, Objects inputs, nb::handle output) {
  PyObject* const only = output.ptr();
  const bool several = PyTuple_Check(only);
  const Objects outputs = several ? items_of(output) : Objects(&only, 1);
  detail::CustomCall call;
  collect(call.inputs, inputs);
  collect(call.outputs, outputs);
  const bool materialize = take_marks(call, context);
  const auto name = nb::steal<nb::str>(checked(PyType_GetName(Py_TYPE(context.ptr()))).release());
  const auto node = detail::make_ref<PythonNode>(context, name, materialize);
  for (const Tensor& input : call.inputs) node->input_is_tensor.push_back(input.defined());
  for (const Tensor& result : call.outputs) node->output_is_tensor.push_back(result.defined());
  // To a trace, Python's values are constant.
  node->is_reusable = detail::use_watcher() && holds_only_constants(context);
  connect_custom(node, call);

  const auto result = [&](std::size_t i) {
    if (!call.outputs[i].defined()) return nb::borrow(outputs[i]);
    nb::object tensor = checked(wrap(std::move(call.outputs[i])));
    track(tensor.ptr());
    return tensor;
  };
  if (!several) return result(0);
  nb::object results = checked(PyTuple_New(std::ssize(outputs)));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    PyTuple_SET_ITEM(results.ptr(), i, result(i).release().ptr());
  }
  return results;
}

nb::object run_forward(nb::handle function, nb::handle context, Objects inputs) {
  const NoGrad no_grad;
  const nb::object forward = nb::getattr(function, names().forward);
  const nb::object setup_context = nb::getattr(function, names().setup_context);
  detail::SmallVector<PyObject*, 8> arguments;
  if (setup_context.is_none()) arguments.push_back(context.ptr());
  for (PyObject* input : inputs) arguments.push_back(input);
  nb::object output =
      checked(PyObject_Vectorcall(forward.ptr(), arguments.data(), arguments.size(), nullptr));
  if (!setup_context.is_none()) {
    nb::list listed;
    for (PyObject* input : inputs) listed.append(nb::handle(input));
    setup_context(context, nb::tuple(listed), output);
  }
  return output;
}

// Function.apply. In Python its attribute look-ups and calls would cost more than the rest.
PyObject* apply_function(PyObject* function, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    const Objects inputs(arguments, count);
    const nb::object context = nb::getattr(function, names().context)();
    const nb::object needs = checked(PyTuple_New(count));
    bool recording = false;
    for (Py_ssize_t i = 0; i < count; ++i) {
      const bool needed = is_tensor(inputs[i]) && unwrap(inputs[i]).requires_grad();
      PyTuple_SET_ITEM(needs.ptr(), i, PyBool_FromLong(needed));
      recording |= needed && is_grad_enabled();
    }
    nb::setattr(context, names().needs_input_grad, needs);
    nb::object output = run_forward(function, context, inputs);
    if (recording) output = connect_function(context, inputs, output);
    return output.release().ptr();
  });
}

nb::object apply_method(nb::handle type) {
  static PyMethodDef definition{
      "apply", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(apply_function)),
      METH_FASTCALL | METH_CLASS, "Runs `forward`, and records it."};
  if (!PyType_Check(type.ptr())) fail<ErrorKind::Type>("expected a class");
  return checked(PyDescr_NewClassMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &definition));
}

int visit_node(const detail::RefCounted* owned, visitproc visit, void* arg) {
  if (!owned || !owned->has_one_owner()) return 0;
  const auto* node = static_cast<const Node*>(owned);
  if (const auto* custom = dynamic_cast<const PythonNode*>(node))
    Py_VISIT(custom->context.get().ptr());
  if (!node->hooks) return 0;
  for (const auto& hook : node->hooks->hooks) {
    if (const auto* python = hook.function->target<PythonHook>())
      Py_VISIT(python->callable.get().ptr());
  }
  return 0;
}

}  // namespace

nb::object grad_fn_object(const Tensor& tensor) { return node_object(detail::grad_fn_of(tensor)); }

int visit_grad_fn(const Tensor& tensor, visitproc visit, void* arg) {
  const detail::TensorImpl& impl = tensor.impl();
  if (!impl.has_one_owner()) return 0;
  const int status = visit_node(impl.grad_fn.get(), visit, arg);
  return status != 0 ? status : visit_node(impl.leaf.get(), visit, arg);
}

STEPPE_BINDINGS(bind) {
  nb::class_<NodeObject>(bind.root(), "Node", "A recorded op: one step of the backward pass.")
      .def("name", [](const NodeObject& self) { return self.read().name; })
      .def_prop_ro("next_functions",
                   [](const NodeObject& self) {
                     nb::list edges;
                     for (const detail::Edge& edge : self.read().edges) {
                       edges.append(nb::make_tuple(node_object(edge.node.get()), edge.output));
                     }
                     return nb::tuple(edges);
                   })
      .def(
          "__eq__",
          [](const NodeObject& a, const NodeObject& b) { return a.node.get() == b.node.get(); },
          nb::is_operator())
      .def("__hash__",
           [](const NodeObject& self) { return reinterpret_cast<std::intptr_t>(self.node.get()); })
      .def("__repr__", [](const NodeObject& self) {
        return detail::join({"<", self.read().name, ">"});
      });

  nb::class_<HookHandle>(bind.root(), "HookHandle", "Removes a tensor's hook.")
      .def("remove", &HookHandle::remove)
      .def(
          "__enter__", [](HookHandle& self) -> HookHandle& { return self; }, nb::rv_policy::none)
      .def("__exit__", [](HookHandle& self, const nb::args& /*exception*/) { self.remove(); });
  bind.method(
      "register_hook",
      [](const Tensor& self, const nb::callable& hook) {
        track(nb::cast(self).ptr());
        return register_hook(self, PythonHook{HeldObject(hook)});
      },
      "self"_a, "hook"_a,
      "Calls `hook(gradient)` in backward. A result that is not None replaces the gradient.");
  bind.method("register_post_accumulate_grad_hook", register_post_accumulate_hook, "self"_a,
              "hook"_a, "Calls `hook(self)` each time that backward has added to a leaf's `grad`.");

  bind.root().def("_apply_method", apply_method);
}

}  // namespace steppe::python
