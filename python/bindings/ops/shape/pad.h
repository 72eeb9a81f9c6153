#pragma once

#include <string_view>

#include "steppe/ops/shape/pad.h"

namespace steppe::python {

PadMode pad_mode_named(std::string_view name);

}  // namespace steppe::python
