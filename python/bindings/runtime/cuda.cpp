#include "steppe/ops/cuda.h"

#include <nanobind/stl/string.h>

#include "bindings/runtime/binder.h"
#include "steppe/dispatch/cuda_loader.h"

namespace steppe::python {

// Devices are plain indices here. steppe.cuda takes their other spellings.
STEPPE_BINDINGS(bind) {
  nb::module_ module = bind.root().def_submodule("_cuda");
  module.def("is_available", &cuda::is_available, "Whether tensors can be put on a GPU.");
  module.def("device_count", &cuda::device_count, "How many GPUs can be used.");
  module.def("current_device", &cuda::current_device, "The index of this thread's GPU.");
  module.def("set_device", &cuda::set_device, "device"_a);
  module.def("get_device_properties", &cuda::get_device_properties, "device"_a);
  module.def("synchronize", &cuda::synchronize, "device"_a);
  module.def("memory_allocated", &cuda::memory_allocated, "device"_a);
  module.def("max_memory_allocated", &cuda::max_memory_allocated, "device"_a);
  module.def("memory_reserved", &cuda::memory_reserved, "device"_a);
  module.def("reset_peak_memory_stats", &cuda::reset_peak_memory_stats, "device"_a);
  module.def("empty_cache", &cuda::empty_cache);
  module.def("allow_tf32", &cuda::allow_tf32, "allowed"_a = true,
             "Lets float32 matmul and convolution round their inputs to TF32, or forbids it.");
  module.def("allows_tf32", &cuda::allows_tf32,
             "Whether either may use TF32. At first neither may.");

  using detail::CudaFlag;
  module.attr("TF32_CONVOLUTIONS") = static_cast<int>(CudaFlag::Tf32Convolutions);
  module.attr("DETERMINISTIC_CONVOLUTIONS") = static_cast<int>(CudaFlag::DeterministicConvolutions);
  module.def("set_flag",
             [](int flag, bool on) { detail::set_cuda_flag(static_cast<CudaFlag>(flag), on); });
  module.def("is_flag_set",
             [](int flag) { return detail::is_cuda_flag_set(static_cast<CudaFlag>(flag)); });

  module.def("make_stream_wait", [](std::uintptr_t stream, int device) {
    detail::cuda_backend().make_stream_wait(stream, device);
  });

  using Properties = cuda::DeviceProperties;
  nb::class_<Properties>(module, "DeviceProperties", "What a GPU is and has.")
      .def_ro("name", &Properties::name)
      .def_ro("major", &Properties::major)
      .def_ro("minor", &Properties::minor)
      .def_ro("multi_processor_count", &Properties::multi_processor_count)
      .def_ro("total_memory", &Properties::total_memory);

  nb::class_<cuda::Event>(module, "Event", "A point in a GPU's queue of work.")
      .def(nb::init<bool>(), "enable_timing"_a = false)
      .def("record", &cuda::Event::record, "Marks the end of the work queued so far.")
      .def("query", &cuda::Event::query, "Whether the work before the mark is done.")
      .def("synchronize", &cuda::Event::synchronize, "Waits for the work before the mark.")
      .def("elapsed_time", &cuda::Event::elapsed_time, "end_event"_a,
           "Milliseconds from this event to the other.");
}

}  // namespace steppe::python
