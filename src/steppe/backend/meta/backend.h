#pragma once

#include "steppe/backend/kernel.h"

namespace steppe::detail::meta {

// Allocates and runs nothing, which leaves an op's checks, its result's shape and its graph.
Backend& backend();

}  // namespace steppe::detail::meta
