#pragma once

namespace steppe {

// Whether ops on this thread are recorded for autograd.
bool is_grad_enabled();
void set_grad_enabled(bool enabled);

// Sets the mode until the end of the scope.
class GradMode {
 public:
  explicit GradMode(bool enabled) : previous_(is_grad_enabled()) { set_grad_enabled(enabled); }
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode() { set_grad_enabled(previous_); }

 private:
  bool previous_;
};

class NoGrad : public GradMode {
 public:
  NoGrad() : GradMode(false) {}
};

}  // namespace steppe
