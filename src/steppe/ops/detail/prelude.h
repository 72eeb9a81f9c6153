#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

// The names that sources of ops use unqualified. Only they include this, and they have no
// using-directive of their own, so one means the same alone as in a unity build with the others.
namespace steppe {

using namespace detail;
using std::int64_t;

}  // namespace steppe
