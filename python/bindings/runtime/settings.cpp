#include "steppe/dispatch/settings.h"
#include "steppe/dispatch/observer.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "bindings/runtime/binder.h"
#include "steppe/backend/cpu/backend.h"
#include "steppe/backend/cpu/runtime/features.h"
#include "steppe/backend/cpu/runtime/widening.h"
#include "steppe/core/matmul_precision.h"

namespace steppe::python {
namespace {

constexpr std::string_view kPrecisionNames[] = {"highest", "high", "medium"};

void set_precision_by_name(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found == std::end(kPrecisionNames)) {
    detail::fail<ErrorKind::Value>(
        "set_float32_matmul_precision: expected 'highest', 'high' or 'medium', but got '", name,
        "'");
  }
  detail::note_unrepeatable("sets the precision of matrix products");
  set_float32_matmul_precision(static_cast<MatmulPrecision>(found - kPrecisionNames));
}

}  // namespace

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
  bind.function(
      "get_float32_matmul_precision",
      [] { return kPrecisionNames[static_cast<int>(get_float32_matmul_precision())]; },
      "How exact float32 matrix products must be: 'highest', 'high' or 'medium'.");
  bind.function(
      "set_float32_matmul_precision", set_precision_by_name, "precision"_a,
      "Lets float32 matrix products round their factors where that is faster: to no fewer "
      "than 11 bits ('high'), to bfloat16 ('medium'), or not at all ('highest').");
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
  bind.root().def("_bfloat16_units", [] {
    nb::list names;
    for (const std::string& name : detail::cpu::bfloat16_units()) names.append(name);
    return names;
  });
  bind.root().def("_set_bfloat16_unit", detail::cpu::set_bfloat16_unit);
  bind.root().def("_set_subnormals_are_slow",
                  [](bool slow) { return detail::cpu::subnormals_are_slow.exchange(slow); });
}

}  // namespace steppe::python
