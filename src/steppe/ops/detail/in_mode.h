// For composed ops whose rule is not simply to cast every operand, as `call_in_mode` does.
#pragma once

#include "steppe/dispatch/op.h"

namespace steppe::detail {

// What the thread's mode would give `op` in place of `operand`. The mode stays on.
inline Tensor operand_in_mode(const Op& op, Tensor operand) {
  if (!has_op_mode()) return operand;
  ModeCall call;
  call.add(operand);
  call.prepare(op);
  return operand;
}

// Computes with the mode off, and applies the rule of `op` to the result alone. It suits an op that
// ends in a product, and would lose its accuracy if the operands were rounded first.
template <class Compute>
Tensor result_in_mode(const Op& op, Compute compute) {
  if (!has_op_mode()) return compute();
  ModeCall call;
  Tensor result = compute();
  call.add(result);
  call.prepare(op);
  return result;
}

}  // namespace steppe::detail
