#include "steppe/dispatch/settings.h"
#include "steppe/dispatch/observer.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings/runtime/binder.h"
#include "steppe/backend/cpu/backend.h"
#include "steppe/backend/cpu/runtime/widening.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.function(
      "get_num_threads",
      [] {
        const int count = get_num_threads();
        if (detail::Observer* observer = detail::observer()) {
          observer->depends_on([count] { return get_num_threads() == count; });
        }
        return count;
      },
      "The threads that a large CPU op uses.");
  bind.function("set_num_threads", set_num_threads, "count"_a,
                "Sets the threads that a large CPU op uses. Results do not depend on the count.");
  bind.function(
      "set_flush_denormal", set_flush_denormal, "mode"_a.none(),
      "Treats subnormals as zero in all CPU kernels (True), in none (False), or only where that "
      "cannot show beyond rounding (None, the default). Returns whether the CPU can.");
  bind.function("get_default_dtype", default_dtype,
                "The dtype of floating factories and Python floats.");
  bind.function("set_default_dtype", set_default_dtype, "d"_a,
                "Sets the dtype of floating factories and Python floats.");
  bind.function("promote_types", promote_types, "type1"_a, "type2"_a,
                "The smallest dtype that holds both.");

  bind.root().def("_simd_targets", [] {
    nb::list names;
    for (const std::string& name : detail::cpu::simd_targets()) names.append(name);
    return names;
  });
  bind.root().def("_simd_target", detail::cpu::simd_target);
  bind.root().def("_set_simd_target", detail::cpu::set_simd_target);
  bind.root().def("_set_subnormals_are_slow",
                  [](bool slow) { return detail::cpu::subnormals_are_slow.exchange(slow); });
}

}  // namespace steppe::python
