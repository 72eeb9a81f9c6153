#pragma once

#include <optional>

namespace steppe {

// The threads that a large CPU op uses. Results do not depend on the count.
int get_num_threads();
void set_num_threads(int count);

// Whether CPU kernels treat subnormals as zero: all of them, none, or, with no value (the default),
// only where that cannot show beyond rounding. Returns whether the CPU can.
bool set_flush_denormal(std::optional<bool> flush);

}  // namespace steppe
