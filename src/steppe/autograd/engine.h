#pragma once

namespace steppe::detail {

// Whether this thread's innermost backward pass wants the gradients of chosen inputs alone.
bool backward_is_restricted();

}  // namespace steppe::detail
