#include "steppe/backend/cpu/runtime/kept_forms.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>

namespace steppe::detail::cpu {
namespace {

// Held only to look at a list of entries. One lock for all is what a fork can wait for.
std::mutex entries_mutex;
[[maybe_unused]] const int entries_fork_handler = pthread_atfork(
    [] { entries_mutex.lock(); }, [] { entries_mutex.unlock(); }, [] { entries_mutex.unlock(); });

}  // namespace

KeptForms* KeptForms::if_usable(KeptForms* forms) {
  if (forms == nullptr) return nullptr;
  const auto is_exposed = [](const Ref<Storage>& source) { return source->is_exposed(); };
  if (std::ranges::none_of(forms->sources_, is_exposed)) return forms;
  std::vector<Entry> stale;
  const std::lock_guard lock(entries_mutex);
  stale.swap(forms->entries_);
  return nullptr;
}

std::uint64_t KeptForms::count_changes() const {
  std::uint64_t total = 0;
  for (const Ref<Storage>& source : sources_) total += source->changes();
  return total;
}

KeptForms::AnyForm KeptForms::get(const void* kind, const Key& key, FunctionRef<AnyForm()> make) {
  std::vector<Entry> stale;
  std::unique_lock lock(entries_mutex);
  const std::uint64_t changes = count_changes();
  if (std::exchange(changes_, changes) != changes) stale.swap(entries_);
  const auto find = [&] {
    return std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.kind == kind && std::ranges::equal(entry.key, key);
    });
  };
  if (const auto found = find(); found != entries_.end()) return found->form;
  lock.unlock();  // making it takes long, and may need the threads that would wait
  stale.clear();
  AnyForm form = make();
  lock.lock();
  if (changes_ == changes && find() == entries_.end()) entries_.push_back({kind, key, form});
  return form;
}

}  // namespace steppe::detail::cpu
