// A logsumexp and its gradient need the same exponentials. Where the incoming gradient is known
// beforehand, as it is under a sum, the gradient's call takes the place of the first.
#include <algorithm>

#include "steppe/backend/calls/logsumexp.h"
#include "steppe/compile/passes/passes.h"

namespace steppe::detail {

void fuse_logsumexps(Trace& trace) {
  const auto is_gradient = [](const Call& call) {
    return call.kernel == Kernel::logsumexp_backward;
  };
  if (std::ranges::none_of(trace.calls, is_gradient)) return;
  const std::vector<Usage> usage = find_usage(trace);
  // For each buffer, the latest call that writes it, and the latest logsumexp of it.
  std::vector<int> written(usage.size(), Usage::kNever), reduced = written;
  std::vector<bool> removed(trace.calls.size());
  for (int i = 0; i < std::ssize(trace.calls); ++i) {
    const Call& call = trace.calls[i];
    int place = i;
    if (call.kernel == Kernel::logsumexp_forward) {
      reduced[inputs_of<kernel::LogsumexpForward>(call).terms.buffer] = i;
    } else if (is_gradient(call)) {
      const auto [terms, grad] = inputs_of<kernel::LogsumexpBackward>(call);
      const int target = outputs_of<kernel::LogsumexpBackward>(call).terms_grad.buffer;
      const int forward = std::exchange(reduced[terms.buffer], Usage::kNever);
      removed[i] = forward > std::max(written[terms.buffer], written[grad.buffer]) &&
                   trace.calls[forward].inputs[0] == terms && usage[target].first == i &&
                   trace.buffers[target].role != Buffer::Role::Bound;
      if (removed[i]) {
        Call both = call;
        outputs_of<kernel::LogsumexpBackward>(both).result = trace.calls[forward].outputs[0];
        trace.calls[place = forward] = std::move(both);
      }
    }
    for (const Access& output : call.outputs) {
      if (is_present(output)) written[output.buffer] = place;
    }
  }
  remove_calls(trace, removed);
}

}  // namespace steppe::detail
