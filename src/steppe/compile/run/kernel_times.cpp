#include "steppe/compile/run/kernel_times.h"

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "steppe/backend/calls/fused_product.h"
#include "steppe/compile/passes/effects.h"

namespace steppe::detail {
namespace {

// A call with its shapes, and without its memory.
class UnboundCall {
 public:
  explicit UnboundCall(const Call& call) : call_(call) {
    for (const Access& access : call.outputs) outputs_.push_back(operand_of(access, nullptr));
    for (const Access& access : call.inputs) inputs_.push_back(operand_of(access, nullptr));
  }

  KernelCall get() const { return {call_.kernel, -1, call_.params, outputs_, inputs_}; }

 private:
  const Call& call_;
  std::vector<Operand> outputs_, inputs_;
};

const char* layout_note(const Access& access) {
  if (is_contiguous(access.sizes, access.strides)) return "";
  const bool has_maps = access.sizes.size() == 4 || access.sizes.size() == 5;
  return has_maps && is_channels_last(access.sizes, access.strides) ? " channels-last" : " strided";
}

std::string list_operands(const std::vector<Access>& accesses) {
  constexpr int kMostListed = 6;
  std::string text;
  int count = 0;
  for (const Access& access : accesses) {
    if (!is_present(access) || ++count > kMostListed) continue;
    if (count > 1) text += ", ";
    if (access.dtype != DType::Float32) text += join({access.dtype, " "});
    text += join({access.sizes, layout_note(access)});
  }
  return count > kMostListed ? join({text, " and ", count - kMostListed, " more"}) : text;
}

template <class K>
std::string fused_signature_of(const Call& call) {
  const auto in = inputs_of<K>(call);
  const auto params = params_of<K>(call);
  std::string text = kernel_name(call.kernel);
  if (is_present(in.mean)) text += "+batch_norm";
  if (is_present(in.residual)) text += "+add";
  if (is_present(in.slope)) text += "+prelu";
  if (params.activation.present) text += join({"+", formula_name(params.activation.formula)});
  return join({text, " ", list_operands({in.input, in.weight}), params.kept_weight ? " kept" : "",
               " -> ", list_operands(call.outputs)});
}

std::string signature_of(const Call& call) {
  if (call.kernel == Kernel::fused_matmul) return fused_signature_of<kernel::FusedMatmul>(call);
  if (call.kernel == Kernel::fused_conv) return fused_signature_of<kernel::FusedConv>(call);
  return join({name_of_call(UnboundCall(call).get()), " ", list_operands(call.inputs), " -> ",
               list_operands(call.outputs)});
}

// A blank for 0.
std::string column_of(double value) {
  char text[32];
  std::snprintf(text, sizeof(text), "%10.1f", value);
  return value > 0 ? text : std::string(10, ' ');
}

}  // namespace

ProfileEvent event_of(const Call& call) { return event_of(UnboundCall(call).get()); }

void KernelTimes::add(std::span<const std::int64_t> taken) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(profile_, profile_number()) != profile_number()) {
    replays_ = 0;
    total_.assign(taken.size(), 0);
    least_.assign(taken.size(), INT64_MAX);
  }
  ++replays_;
  for (std::size_t i = 0; i < taken.size(); ++i) {
    total_[i] += taken[i];
    least_[i] = std::min(least_[i], taken[i]);
  }
}

std::string KernelTimes::table(const Trace& trace) const {
  const std::lock_guard lock(mutex_);
  if (replays_ == 0) {
    std::string text = "\nkernels, not timed:";
    for (const Call& call : trace.calls) text += "\n  " + signature_of(call);
    return text;
  }
  const auto sum = [](const std::vector<std::int64_t>& times) {
    return static_cast<double>(std::accumulate(times.begin(), times.end(), std::int64_t{0}));
  };
  const double all = sum(total_);
  const auto row = [&](double total, double least, double flops, const std::string& name) {
    return join({"\n", column_of(total / 1e3 / static_cast<double>(replays_)),
                 column_of(least / 1e3), column_of(100 * total / std::max(all, 1.0)),
                 column_of(flops / std::max(least, 1.0)), "  ", name});
  };
  std::string text = join({"\nkernels, timed in ", replays_, " replays:\n",
                           "   mean us  least us         %   GFLOP/s"});
  double all_flops = 0;
  for (std::size_t i = 0; i < trace.calls.size(); ++i) {
    const double flops = flops_of(UnboundCall(trace.calls[i]).get());
    all_flops += flops;
    text += row(static_cast<double>(total_[i]), static_cast<double>(least_[i]), flops,
                signature_of(trace.calls[i]));
  }
  return text + row(all, sum(least_), all_flops, "in all");
}

}  // namespace steppe::detail
