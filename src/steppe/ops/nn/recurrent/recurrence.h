#pragma once

#include "steppe/backend/calls/recurrent.h"
#include "steppe/ops/nn/recurrent/recurrent.h"

namespace steppe::detail {

// One direction of one layer, after the product of its input. The operands are those of
// kernel::RecurrentForward, and have been checked.
struct Recurrence {
  RecurrentParams params;
  Tensor gates, hidden, cell, weight_hh, bias_hh, weight_hr;
  std::int64_t steps;
  std::vector<std::int64_t> batch_sizes;  // empty unless the rows are packed
};

RecurrentResult recur(const char* node_name, const Recurrence& recurrence);

}  // namespace steppe::detail
