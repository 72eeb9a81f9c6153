#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <span>

#include "steppe/dispatch/profiler.h"

namespace steppe::python {

// The span of an op that Python calls.
detail::ProfileEvent op_event(const char* name, std::span<PyObject* const> arguments);

template <std::size_t kSize>
struct OpName {
  constexpr OpName(const char (&name)[kSize]) { std::copy_n(name, kSize, text); }
  char text[kSize] = {};
};

template <OpName kName, auto kSlot>
struct ProfiledSlot;

template <OpName kName, class Result, class... Objects, Result (*kSlot)(Objects...)>
struct ProfiledSlot<kName, kSlot> {
  static Result call(Objects... objects) {
    return detail::is_profiling() ? call_in_span(objects...) : kSlot(objects...);
  }

  [[gnu::cold, gnu::noinline]] static Result call_in_span(Objects... objects) {
    PyObject* const arguments[] = {objects...};
    const detail::ProfileSpan span(op_event(kName.text, arguments));
    return kSlot(objects...);
  }
};

// A type slot that a profile shows as the op of this name.
template <OpName kName, auto kSlot>
inline constexpr auto profiled = &ProfiledSlot<kName, kSlot>::call;

}  // namespace steppe::python
