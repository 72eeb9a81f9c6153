// Hooks on saved tensors, anomaly detection, and the flag for determinism.
#include <nanobind/stl/string.h>

#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "steppe/autograd/engine.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/anomaly.h"
#include "steppe/graph/saved_hooks.h"
#include "steppe/ops/cuda.h"

namespace steppe::python {
namespace {

class PackedByPython final : public detail::PackedTensor {
 public:
  PackedByPython(nb::handle packed, nb::handle hook) : packed_(packed), hook_(hook) {}

 private:
  Tensor unpack() override {
    const nb::object result = hook_.get()(packed_.get());
    if (!is_tensor(result.ptr())) {
      detail::fail<ErrorKind::Type>("unpack_hook: expected a tensor as its result, but got ",
                                    Py_TYPE(result.ptr())->tp_name);
    }
    return unwrap(result.ptr());
  }

  HeldObject packed_, hook_;
};

// An owned tuple of the two hooks, or null.
thread_local PyObject* saved_hook_pair = nullptr;

class PythonSavedHooks final : public detail::SavedTensorHooks {
 public:
  detail::Ref<detail::PackedTensor> pack(const Tensor& tensor) override {
    const nb::gil_scoped_acquire gil;
    const auto pair = nb::borrow<nb::tuple>(saved_hook_pair);
    const nb::object packed = pair[0](tensor), unpack_hook = pair[1];
    return detail::make_ref<PackedByPython>(packed, unpack_hook);
  }
};

nb::object swap_saved_hooks(nb::object pair) {
  static PythonSavedHooks hooks;
  if (!pair.is_none() && !(nb::isinstance<nb::tuple>(pair) && nb::len(pair) == 2)) {
    detail::fail<ErrorKind::Type>("saved_tensors_hooks: expected two hooks");
  }
  detail::note_unrepeatable("uses checkpoint, or other hooks on saved tensors");
  PyObject* previous =
      std::exchange(saved_hook_pair, pair.is_none() ? nullptr : pair.release().ptr());
  detail::thread_saved_tensor_hooks = saved_hook_pair ? &hooks : nullptr;
  return previous ? nb::steal(previous) : nb::none();
}

std::string python_call_stack() {
  const nb::gil_scoped_acquire gil;
  const nb::object frames = nb::module_::import_("traceback").attr("format_stack")();
  return nb::cast<std::string>(nb::str("").attr("join")(frames));
}

// 0 is off, 1 warns and 2 is strict.
std::atomic<int> determinism_level{0};

}  // namespace

STEPPE_BINDINGS(bind) {
  detail::describe_call_stack = python_call_stack;
  bind.root().def("_swap_saved_tensors_hooks", swap_saved_hooks, "hooks"_a.none());
  bind.root().def("_backward_is_restricted", detail::backward_is_restricted);
  bind.root().def("_version_of", [](const Tensor& tensor) {
    detail::note_unrepeatable("reads a tensor's version");
    return tensor.impl().storage->version();
  });
  bind.root().def("_same_view", [](const Tensor& a, const Tensor& b) {
    return a.impl().data() == b.impl().data() && a.dtype() == b.dtype() && a.sizes() == b.sizes() &&
           a.strides() == b.strides();
  });

  bind.function("set_anomaly_enabled", set_detect_anomaly, "enabled"_a, "check_nan"_a = true,
                "Has a failing backward pass say where its forward op was called.");
  bind.function("is_anomaly_enabled", is_anomaly_enabled, "Whether anomaly detection is on.");
  bind.function(
      "is_anomaly_check_nan_enabled",
      [] {
        detail::note_unrepeatable("reads the settings of anomaly detection");
        return is_anomaly_check_nan_enabled();
      },
      "Whether anomaly detection counts a NaN in a gradient as an error.");

  bind.root().def("_set_determinism", [](int level) {
    detail::note_unrepeatable("sets whether algorithms must be deterministic");
    determinism_level = level;
    cuda::use_deterministic_algorithms(level > 0);
  });
  bind.root().def("_determinism", [] {
    const int level = determinism_level;
    if (detail::Observer* observer = detail::observer()) {
      observer->depends_on([level] { return determinism_level == level; });
    }
    return level;
  });
}

}  // namespace steppe::python
