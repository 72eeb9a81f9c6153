#include "steppe/autograd/autograd.h"

#include <exception>

#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

// A tensor, None, or any iterable of them.
std::vector<Tensor> tensors_from(const char* argument, nb::handle given) {
  if (given.is_none()) return {};
  if (is_tensor(given.ptr())) return {unwrap(given.ptr())};
  std::vector<Tensor> tensors;
  for (const nb::handle item : given) {
    if (!item.is_none() && !is_tensor(item.ptr())) {
      detail::fail<ErrorKind::Type>(argument, ": expected tensors, but got ",
                                    Py_TYPE(item.ptr())->tp_name);
    }
    tensors.push_back(item.is_none() ? Tensor() : unwrap(item.ptr()));
  }
  return tensors;
}

// What waits for the end of this thread's outermost `backward`. Null while none runs.
thread_local nb::list* backward_callbacks = nullptr;

void after_backward(const nb::callable& callback) {
  if (!backward_callbacks) detail::fail("_after_backward: no backward pass is running");
  backward_callbacks->append(callback);
}

// Every callback runs, and is told whether all has gone well so far. The first error is raised.
template <class Pass>
void run_with_callbacks(const Pass& pass) {
  if (backward_callbacks) return pass();
  nb::list callbacks;
  std::exception_ptr error;
  backward_callbacks = &callbacks;
  try {
    pass();
  } catch (const std::exception&) {
    error = std::current_exception();
  } catch (...) {  // the thread is being ended
    backward_callbacks = nullptr;
    callbacks.release();
    throw;
  }
  backward_callbacks = nullptr;
  for (const nb::handle callback : callbacks) {
    try {
      callback(!error);
    } catch (const std::exception&) {
      if (!error) error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

void run_backward(nb::handle tensors, nb::handle gradients, std::optional<bool> retain_graph,
                  bool create_graph, nb::handle inputs) {
  const std::vector<Tensor> targets = tensors_from("inputs", inputs);
  if (targets.empty() && !inputs.is_none()) detail::fail("backward: `inputs` cannot be empty");
  run_with_callbacks([&] {
    backward(tensors_from("tensors", tensors), tensors_from("grad_tensors", gradients),
             {retain_graph, create_graph}, targets);
  });
}

std::vector<Tensor> run_grad(nb::handle outputs, nb::handle inputs, nb::handle gradients,
                             std::optional<bool> retain_graph, bool create_graph, bool only_inputs,
                             std::optional<bool> allow_unused, bool materialize_grads) {
  if (!only_inputs)
    detail::fail<ErrorKind::NotImplemented>(
        "grad: only_inputs=False is not supported. Use backward.");
  if (materialize_grads && allow_unused == false) {
    detail::fail<ErrorKind::Value>("grad: materialize_grads=True contradicts allow_unused=False");
  }
  const std::vector<Tensor> targets = tensors_from("inputs", inputs);
  std::vector<Tensor> results =
      grad(tensors_from("outputs", outputs), targets, tensors_from("grad_outputs", gradients),
           {retain_graph, create_graph, allow_unused.value_or(materialize_grads)});
  for (std::size_t i = 0; i < results.size() && materialize_grads; ++i) {
    if (!results[i].defined()) results[i] = zeros_like(targets[i], {.requires_grad = create_graph});
  }
  return results;
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root().def("backward", run_backward, "tensors"_a, "grad_tensors"_a = nb::none(),
                  "retain_graph"_a = nb::none(), "create_graph"_a = false, nb::kw_only(),
                  "inputs"_a = nb::none(),
                  "Adds the gradients of `tensors` to the `.grad` of the leaves that made them.");
  bind.method("backward", run_backward, "self"_a, "gradient"_a = nb::none(),
              "retain_graph"_a = nb::none(), "create_graph"_a = false, "inputs"_a = nb::none(),
              "Adds this tensor's gradient to the `.grad` of the leaves that made it.");
  bind.root().def(
      "grad", run_grad, "outputs"_a, "inputs"_a, "grad_outputs"_a = nb::none(),
      "retain_graph"_a = nb::none(), "create_graph"_a = false, "only_inputs"_a = true,
      "allow_unused"_a = nb::none(), nb::kw_only(), "materialize_grads"_a = false,
      "The gradients of `outputs` with respect to `inputs`. No leaf's `.grad` changes.");

  bind.root().def("_after_backward", after_backward, "callback"_a,
                  "Calls `callback(succeeded)` when the outermost running `backward` ends.");

  bind.method("requires_grad_", requires_grad_, "self"_a, "requires_grad"_a = true,
              "Sets whether ops on this leaf are recorded.");
  bind.method("retain_grad", retain_grad, "Has backward fill `.grad`, though this is not a leaf.");
  bind.as(OpKind::View).function_and_method("detach", detach, "The same memory with no history.");
  bind.method("detach_", detach_, "Cuts this tensor off from its history.");
  bind.function("is_grad_enabled", is_grad_enabled, "Whether ops on this thread are recorded.");
  bind.root().def("_swap_grad_mode", [](bool enabled) {
    const bool previous = is_grad_enabled();
    set_grad_enabled(enabled);
    return previous;
  });
}

}  // namespace steppe::python
