#include "steppe/dispatch/settings.h"

#include "steppe/backend/cpu/backend.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/dispatch/grad_mode.h"
#include "steppe/dispatch/observer.h"

namespace steppe {
namespace {

thread_local bool grad_enabled = true;

}  // namespace

bool is_grad_enabled() { return grad_enabled; }
void set_grad_enabled(bool enabled) { grad_enabled = enabled; }

int get_num_threads() { return detail::cpu::thread_count(); }
void set_num_threads(int count) { detail::cpu::set_thread_count(count); }

bool set_flush_denormal(std::optional<bool> flush) {
  detail::note_unrepeatable("sets the flush mode");
  detail::cpu::set_flush_policy(flush);
  return true;  // every architecture that steppe builds for has the mode
}

}  // namespace steppe
