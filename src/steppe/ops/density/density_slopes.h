#pragma once

#include "steppe/backend/math/density_list.h"
#include "steppe/graph/node.h"

namespace steppe::detail {

// The gradient of a log density, whose operands are saved, as ordinary ops. It is slower than the
// kernel, but can be differentiated and runs on any device.
void give_composed_slopes(Density density, Backward& b);

}  // namespace steppe::detail
