#include "steppe/dispatch/modes.h"

#include "steppe/backend/cpu/block_library.h"
#include "steppe/dispatch/grad_mode.h"

namespace steppe::detail {

Modes Modes::current() {
  return {.grad_enabled = is_grad_enabled(),
          .flushes_subnormals = cpu::elementwise_flushes(),
          .default_dtype = steppe::default_dtype(),
          .default_device = thread_default_device,
          .matmul_precision = get_float32_matmul_precision(),
          .autocast = thread_autocast};
}

}  // namespace steppe::detail
