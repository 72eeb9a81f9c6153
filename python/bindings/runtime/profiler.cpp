#include "bindings/runtime/profiler.h"

#include <nanobind/stl/string.h>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

using detail::Dims, detail::ProfileEvent;

nb::list event_rows(const std::vector<ProfileEvent>& events) {
  nb::list rows;
  for (const ProfileEvent& event : events) {
    nb::list shapes;
    for (const Dims& shape : event.shapes) {
      nb::list sizes;
      for (const std::int64_t size : shape) sizes.append(size);
      shapes.append(sizes);
    }
    rows.append(nb::make_tuple(event.name, static_cast<int>(event.kind), event.parent, event.start,
                               event.end, shapes, event.bytes, event.flops));
  }
  return rows;
}

}  // namespace

ProfileEvent op_event(const char* name, std::span<PyObject* const> arguments) {
  // Programs and trace viewers know ops by PyTorch's prefix.
  ProfileEvent event{.name = std::string("aten::") + name};
  if (!detail::records_shapes()) return event;
  for (PyObject* argument : arguments) {
    event.shapes.push_back(argument && is_tensor(argument) ? Dims(unwrap(argument).sizes())
                                                           : Dims());
  }
  return event;
}

STEPPE_BINDINGS(bind) {
  bind.root()
      .def("_start_profile",
           [](bool record_shapes, bool profile_memory) {
             detail::start_profile({record_shapes, profile_memory});
           })
      .def("_stop_profile", [] { return event_rows(detail::stop_profile()); })
      .def("_profile_length", [] { return detail::profile_events().size(); })
      .def("_profile_since",
           [](std::size_t first) {
             const auto events = detail::profile_events();
             // A copy, since the garbage collector may free a tensor, and that is an event.
             return event_rows({events.begin() + std::min(first, events.size()), events.end()});
           })
      .def("_is_profiling", detail::is_profiling)
      .def("_begin_span",
           [](std::string name) {
             return detail::begin_span({std::move(name), ProfileEvent::Kind::Annotation});
           })
      .def("_end_span", [](detail::SpanId span) { detail::end_span(span); });
}

}  // namespace steppe::python
