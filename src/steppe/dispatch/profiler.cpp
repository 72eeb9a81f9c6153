#include "steppe/dispatch/profiler.h"

#include <chrono>
#include <memory>
#include <unordered_map>

#include "steppe/backend/calls/attention.h"
#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/fused_product.h"
#include "steppe/backend/calls/recurrent.h"
#include "steppe/backend/typed_call.h"
#include "steppe/core/error.h"

namespace steppe::detail {
namespace {

std::atomic<std::uint32_t> profiles_started{0};

struct Profile {
  explicit Profile(ProfileOptions chosen) : options(chosen) { ++profiled_threads; }
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile() { --profiled_threads; }

  ProfileOptions options;
  std::uint32_t number = ++profiles_started;
  std::vector<ProfileEvent> events;
  std::vector<int> open;
  std::unordered_map<const void*, std::int64_t> allocations;
};

// A plain pointer, since tensors may be freed after a thread's other variables.
thread_local Profile* thread_profile = nullptr;

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void count_bytes(Profile& profile, std::int64_t bytes) {
  const std::int64_t now = nanoseconds_now();
  profile.events.push_back({.name = "[memory]",
                            .kind = ProfileEvent::Kind::Memory,
                            .parent = profile.open.empty() ? -1 : profile.open.back(),
                            .start = now,
                            .end = now,
                            .bytes = bytes});
}

// `maps` has one element for each sum, in the forward direction.
double product_flops(const KernelCall& call, const MatmulParams& params) {
  const Operand& a = call.inputs[0];
  const std::int64_t depth = a.sizes[a.ndim - (params.transpose_a ? 2 : 1)];
  return 2 * static_cast<double>(call.outputs[0].numel) * static_cast<double>(depth);
}

double convolution_flops(const Operand& maps, const Operand& weight) {
  if (weight.ndim < 1 || weight.numel == 0) return 0;
  const std::int64_t taps = weight.numel / weight.sizes[0];
  return 2 * static_cast<double>(maps.numel) * static_cast<double>(taps);
}

// Each score takes part in some products as deep as a query, and in some as deep as a value. Masked
// scores count too.
double attention_flops(const Operand& output, const Operand& key, int by_query, int by_value) {
  const std::int64_t values = output.sizes[output.ndim - 1];
  const std::int64_t scores = output.numel / values * key.sizes[key.ndim - 2];
  const std::int64_t depth = by_query * key.sizes[key.ndim - 1] + by_value * values;
  return 2 * static_cast<double>(scores) * static_cast<double>(depth);
}

double recurrent_flops(const Operand& gates, const Operand& weight, const Operand& projection) {
  const std::int64_t weights = weight.numel + (projection.present() ? projection.numel : 0);
  return 2 * static_cast<double>(gates.sizes[0]) * static_cast<double>(weights);
}

}  // namespace

void start_profile(ProfileOptions options) {
  if (thread_profile) fail("profiler: this thread is already being profiled");
  thread_profile = new Profile(options);
}

std::vector<ProfileEvent> stop_profile() {
  const std::unique_ptr<Profile> profile(std::exchange(thread_profile, nullptr));
  if (!profile) fail("profiler: a profile must be stopped on the thread that started it");
  const std::int64_t now = nanoseconds_now();
  for (const int index : profile->open) profile->events[index].end = now;
  return std::move(profile->events);
}

std::span<const ProfileEvent> profile_events() {
  if (!thread_profile) return {};
  return thread_profile->events;
}

std::uint32_t profile_number() { return thread_profile ? thread_profile->number : 0; }

bool records_shapes() { return thread_profile && thread_profile->options.record_shapes; }

SpanId begin_span(ProfileEvent event) {
  Profile* profile = thread_profile;
  if (!profile) return 0;
  const std::size_t index = profile->events.size();
  event.parent = profile->open.empty() ? -1 : profile->open.back();
  profile->events.push_back(std::move(event));
  profile->open.push_back(static_cast<int>(index));
  profile->events.back().start = nanoseconds_now();
  return SpanId{profile->number} << 32 | index;
}

std::int64_t end_span(SpanId span) {
  Profile* profile = thread_profile;
  if (!profile || span >> 32 != profile->number) return 0;
  const std::int64_t now = nanoseconds_now();
  const auto index = static_cast<int>(span & 0xffffffff);
  if (std::erase(profile->open, index) == 0) return 0;
  profile->events[index].end = now;
  return now - profile->events[index].start;
}

const char* formula_name(Formula formula) {
  static constexpr const char* kNames[] = {
#define STEPPE_FORMULA(name, ...) #name,
#include "steppe/backend/math/formulas.def"
  };
  return kNames[static_cast<int>(formula)];
}

const char* name_of_call(const KernelCall& call) {
  if (call.kernel != Kernel::elementwise) return kernel_name(call.kernel);
  return formula_name(typed_call<kernel::Elementwise>(call).params.formula);
}

double flops_of(const KernelCall& call) {
  switch (call.kernel) {
    case Kernel::matmul: return product_flops(call, typed_call<kernel::Matmul>(call).params);
    case Kernel::fused_matmul:
      return product_flops(call, typed_call<kernel::FusedMatmul>(call).params.matmul);
    case Kernel::fused_conv:
    case Kernel::conv_forward: return convolution_flops(call.outputs[0], call.inputs[1]);
    case Kernel::conv_backward_input: return convolution_flops(call.inputs[0], call.inputs[1]);
    case Kernel::conv_backward_weight: return convolution_flops(call.inputs[0], call.outputs[0]);
    case Kernel::attention_forward: return attention_flops(call.outputs[0], call.inputs[1], 1, 1);
    case Kernel::attention_backward: return attention_flops(call.inputs[0], call.inputs[2], 3, 2);
    case Kernel::recurrent_forward:
      return recurrent_flops(call.inputs[0], call.inputs[3], call.inputs[5]);
    case Kernel::recurrent_backward:
      return recurrent_flops(call.outputs[0], call.inputs[5], call.inputs[6]);
    default: return 0;
  }
}

ProfileEvent event_of(const KernelCall& call) {
  ProfileEvent event{.name = std::string("steppe::") + name_of_call(call), .flops = flops_of(call)};
  if (!records_shapes()) return event;
  for (const Operand& input : call.inputs) {
    event.shapes.push_back(input.present() ? Dims(input.size_list()) : Dims());
  }
  return event;
}

void profile_allocation(const void* data, std::size_t bytes) {
  Profile* profile = thread_profile;
  if (!profile || !profile->options.profile_memory || bytes == 0) return;
  count_bytes(*profile, profile->allocations[data] = static_cast<std::int64_t>(bytes));
}

void profile_release(const void* data) noexcept {
  Profile* profile = thread_profile;
  if (!profile) return;
  if (const auto found = profile->allocations.extract(data)) count_bytes(*profile, -found.mapped());
}

}  // namespace steppe::detail
