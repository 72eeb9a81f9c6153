#include "steppe/core/use_watcher.h"

#include <utility>

namespace steppe::detail {
namespace {

thread_local UseWatcher* current = nullptr;

}  // namespace

UseWatcher* thread_use_watcher() { return current; }

WatchedScope::WatchedScope(UseWatcher* chosen) : previous_(std::exchange(current, chosen)) {
  ++watched_threads;
}

WatchedScope::~WatchedScope() {
  --watched_threads;
  current = previous_;
}

}  // namespace steppe::detail
