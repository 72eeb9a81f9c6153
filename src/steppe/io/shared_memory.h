#pragma once

#include <cstddef>

#include "steppe/core/storage.h"

// Memory that several processes map. It is a file with no name, which goes with its last user.
namespace steppe::detail {

// Zeros.
Ref<Storage> allocate_shared(std::size_t bytes);

// The start of an open file, which writes reach. The storage keeps a duplicate of the descriptor.
// What this process has mapped already comes back at the same address, so that overlaps are seen.
Ref<Storage> map_shared(int descriptor, std::size_t bytes);

}  // namespace steppe::detail
