#include "steppe/ops/detail/overwrite.h"

#include "steppe/graph/graph.h"
#include "steppe/ops/autocast.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::detail {

Tensor overwrite(const char* op, const Tensor& target, TensorRefs others,
                 FunctionRef<Tensor(const Tensor&)> compute) {
  const NoAutocast off;  // an in-place op computes in the dtype of its target
  bool recording = wants_grad(target);
  for (const Tensor& other : others) recording = recording || wants_grad(other);
  check_writable(op, target, recording);
  // A gradient may read the old values.
  const Tensor result = compute(recording ? clone(target) : target);
  if (result.sizes() != target.sizes()) {
    fail(op, ": the result has shape ", result.sizes(), ", but the target has ", target.sizes());
  }
  if (category(result.dtype()) > category(target.dtype())) {
    fail(op, ": result type ", result.dtype(), " can't be cast to the target's type ",
         target.dtype());
  }
  return copy_(target, result);
}

}  // namespace steppe::detail
