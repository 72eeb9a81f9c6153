#pragma once

#include <optional>

#include "steppe/dispatch/autocast_state.h"

namespace steppe {

namespace detail {

class OpMode;

// Puts this thread's settings back at the end of the scope.
class AutocastRestorer {
 public:
  AutocastRestorer();
  AutocastRestorer(const AutocastRestorer&) = delete;
  AutocastRestorer& operator=(const AutocastRestorer&) = delete;
  ~AutocastRestorer();

 private:
  AutocastState state_;
  OpMode* mode_;
};

// Turns autocast off for every device, until the end of the scope.
class NoAutocast {
 public:
  NoAutocast() {
    if (thread_autocast.any_enabled()) turn_off();
  }

 private:
  void turn_off();

  std::optional<AutocastRestorer> restorer_;
};

}  // namespace detail

// Whether ops on this thread cast their operands on such a device: products and convolutions to the
// autocast dtype, and losses and other delicate ops to float32.
bool is_autocast_enabled(DeviceType device);
void set_autocast_enabled(DeviceType device, bool enabled);
// It starts as bfloat16 for the CPU, and float16 for CUDA.
DType get_autocast_dtype(DeviceType device);
void set_autocast_dtype(DeviceType device, DType dtype);

// Sets both until the end of the scope, as in `const Autocast mixed(DeviceType::Cpu);`.
class Autocast {
 public:
  explicit Autocast(DeviceType device, std::optional<DType> dtype = {}, bool enabled = true);

 private:
  detail::AutocastRestorer restorer_;
};

}  // namespace steppe
