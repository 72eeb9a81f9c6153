#pragma once

#include <atomic>
#include <string>

namespace steppe {

namespace detail {

inline std::atomic<bool> anomaly_enabled{false}, anomaly_checks_nan{true};

// The host language's call stack, as text. It may be null.
inline std::string (*describe_call_stack)() = nullptr;

}  // namespace detail

// While it is on, for all threads, an error in a backward pass says where Python called the forward
// op. With `check_nan`, a gradient function that gives NaN is such an error.
void set_detect_anomaly(bool enabled, bool check_nan = true);

inline bool is_anomaly_enabled() { return detail::anomaly_enabled.load(std::memory_order_relaxed); }
inline bool is_anomaly_check_nan_enabled() { return detail::anomaly_checks_nan; }

}  // namespace steppe
