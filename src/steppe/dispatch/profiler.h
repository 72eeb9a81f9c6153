#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "steppe/backend/kernel.h"
#include "steppe/backend/math/formula_list.h"

// A profile holds the spans of time that one thread spends in ops, backward nodes and kernels.
namespace steppe::detail {

struct ProfileOptions {
  bool record_shapes = false, profile_memory = false;
};

struct ProfileEvent {
  enum class Kind : std::uint8_t { Op, Annotation, Memory };

  std::string name;
  Kind kind = Kind::Op;
  int parent = -1;                  // the index of the span that was open when this one began
  std::int64_t start = 0, end = 0;  // in nanoseconds of the steady clock
  std::vector<Dims> shapes = {};
  std::int64_t bytes = 0;  // of a Memory event, and negative where they are freed
  double flops = 0;
};

// These concern the calling thread. Spans that are still open end with the profile.
void start_profile(ProfileOptions options);
std::vector<ProfileEvent> stop_profile();
// Those that have begun so far. The next event invalidates the list.
std::span<const ProfileEvent> profile_events();

inline std::atomic<int> profiled_threads{0};
// Each profile has a number of its own. It is 0 if this thread has none.
std::uint32_t profile_number();

// Ops mostly pay only for the shared counter.
inline bool is_profiling() {
  return __builtin_expect(profiled_threads.load(std::memory_order_relaxed), 0) && profile_number();
}
bool records_shapes();

// A span that begins outside a profile is 0. Ending one outside its profile does nothing.
using SpanId = std::uint64_t;
SpanId begin_span(ProfileEvent event);
// Returns its length in nanoseconds.
std::int64_t end_span(SpanId span);

class ProfileSpan {
 public:
  explicit ProfileSpan(ProfileEvent event) : id_(begin_span(std::move(event))) {}
  ProfileSpan(const ProfileSpan&) = delete;
  ProfileSpan& operator=(const ProfileSpan&) = delete;
  ~ProfileSpan() { end(); }

  std::int64_t end() { return end_span(std::exchange(id_, 0)); }

 private:
  SpanId id_;
};

const char* formula_name(Formula formula);
// The kernel's name, or for an elementwise call that of its formula.
const char* name_of_call(const KernelCall& call);
// Of products and convolutions, also inside attention and recurrent layers. It is 0 for other
// kernels.
double flops_of(const KernelCall& call);
ProfileEvent event_of(const KernelCall& call);

void profile_allocation(const void* data, std::size_t bytes);
void profile_release(const void* data) noexcept;

}  // namespace steppe::detail
