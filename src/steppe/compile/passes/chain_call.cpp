// Turns a chain of calls on a GPU into steps on values.
#include <algorithm>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/replay.h"
#include "steppe/compile/passes/fused_call.h"

namespace steppe::detail {

Call make_chain_call(const Trace& trace, std::span<const Call> calls,
                     FunctionRef<bool(const Access&)> is_needed) {
  struct Held {
    Access access;
    int value;
  };
  Call chain{Kernel::chain, {}, {}, {}};
  ChainParams params{};
  std::vector<Held> written;
  const auto read = [&](const Access& input) {
    const Access whole = broadcast_to(input, calls[0].outputs[0].sizes);
    for (const Held& held : written) {
      if (names_same_elements(held.access, whole)) return held.value;
    }
    // Each reader takes a number from the host in its own type.
    const bool on_host = is_on_host(trace, input);
    const auto known = on_host ? chain.inputs.end() : std::ranges::find(chain.inputs, whole);
    const auto value = static_cast<int>(known - chain.inputs.begin());
    if (known == chain.inputs.end()) chain.inputs.push_back(on_host ? input : whole);
    return value;
  };

  for (const Call& call : calls) {
    const Access &output = call.outputs[0], &first = call.inputs[0];
    ChainStep& step = params.steps[params.step_count];
    step.is_copy = call.kernel == Kernel::copy;
    step.result_type = output.dtype;
    if (step.is_copy) {
      step.compute_type = compute_type(is_floating(output.dtype) ? output.dtype : first.dtype);
    } else {
      step.formula = params_of<kernel::Elementwise>(call).formula;
      step.compute_type = compute_type(params_of<kernel::Elementwise>(call).dtype);
    }
    for (std::size_t k = 0; k < call.inputs.size(); ++k) {
      step.in[k] = static_cast<std::uint8_t>(read(call.inputs[k]));
    }
    std::erase_if(written,
                  [&](const Held& old) { return names_same_elements(old.access, output); });
    written.push_back({output, kMaxFusedOperands + params.step_count++});
  }
  // The last one is kept in any case, as it gives the kernel its shape.
  for (const Held& held : written) {
    if (!is_needed(held.access) && (&held != &written.back() || !chain.outputs.empty())) continue;
    params.results[chain.outputs.size()] = static_cast<std::uint8_t>(held.value);
    chain.outputs.push_back(held.access);
  }
  set_params<kernel::Chain>(chain, params);
  return chain;
}

}  // namespace steppe::detail
