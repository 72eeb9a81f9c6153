#include "steppe/dispatch/observer.h"

#include <utility>

namespace steppe::detail {
namespace {

thread_local Observer* current = nullptr;

}  // namespace

Observer* thread_observer() { return current; }

ObservedScope::ObservedScope(Observer& chosen) : previous_(std::exchange(current, &chosen)) {
  ++observed_threads;
}

ObservedScope::~ObservedScope() {
  --observed_threads;
  current = previous_;
}

}  // namespace steppe::detail
