#pragma once

#include <nanobind/nanobind.h>

namespace steppe::python {

// Before an optimizer steps on a group: has a replay, if this is recorded, read its "lr" anew, and
// the momentum under this key, which may be null.
void note_param_group(nanobind::handle group, const char* momentum_key);

}  // namespace steppe::python
