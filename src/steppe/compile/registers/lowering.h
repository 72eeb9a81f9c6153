#pragma once

#include "steppe/compile/registers/held_memory.h"

namespace steppe::detail {

// Whether the call is a matrix product of so few terms that it is best left unfused.
bool is_product_for_registers(const Call& call);

// Adds what the call computes to the graph. Returns false, and adds nothing, if it cannot.
bool lower_to_registers(const Call& call, HeldMemory& memory, ValueGraph& graph);

}  // namespace steppe::detail
