#pragma once

#include <atomic>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "steppe/core/function_ref.h"
#include "steppe/core/tensor.h"

namespace steppe::detail {

// The identity of a primitive op, which is one with a kernel or a gradient of its own. The record
// is a constexpr beside the op.
struct Op {
  const char* name;
  const char* node_name = nullptr;  // of its backward node, if it has one
};

// Sees each primitive op that computes a new tensor, before the op checks its arguments. Views,
// copies and in-place ops pass unseen, since another operand would be other memory.
class OpMode {
 public:
  // May replace any of the tensors that the op was given. The mode is off from here until the op
  // returns, so it sees neither its own ops nor those that the op is made of.
  virtual void prepare(const Op& op, std::span<Tensor* const> operands) = 0;

 protected:
  ~OpMode() = default;
};

inline std::atomic<int> op_mode_scopes{0};
inline thread_local OpMode* thread_op_mode = nullptr;

// Ops mostly pay only for the shared counter.
inline bool has_op_mode() {
  return __builtin_expect(op_mode_scopes.load(std::memory_order_relaxed), 0) && thread_op_mode;
}

// Sets this thread's mode, or with null turns it off, until the end of the scope.
class OpModeScope {
 public:
  explicit OpModeScope(OpMode* mode) : previous_(std::exchange(thread_op_mode, mode)) {
    ++op_mode_scopes;
  }
  OpModeScope(const OpModeScope&) = delete;
  OpModeScope& operator=(const OpModeScope&) = delete;
  ~OpModeScope() {
    --op_mode_scopes;
    thread_op_mode = previous_;
  }

  OpMode* previous() const { return previous_; }

 private:
  OpMode* previous_;
};

// One call of an op under the thread's mode.
class ModeCall {
 public:
  void add(Tensor& argument) {
    if (argument.defined()) operands_.push_back(&argument);
  }
  void add(std::vector<Tensor>& argument) {
    for (Tensor& tensor : argument) add(tensor);
  }
  template <class NotATensor>
  void add(NotATensor& /*argument*/) {}

  void prepare(const Op& op) { off_.previous()->prepare(op, operands_); }

 private:
  OpModeScope off_{nullptr};
  std::vector<Tensor*> operands_;
};

// Calls the op again, on the operands that the mode chooses. An op begins with
//
//   if (has_op_mode()) return call_in_mode(kPrelu, prelu, input, weight);
template <class Result, class... Params>
[[gnu::cold, gnu::noinline]] Result call_in_mode(const Op& op, Result (*function)(Params...),
                                                 std::type_identity_t<Params>... arguments) {
  return [&](std::decay_t<Params>... copies) {
    ModeCall call;
    (call.add(copies), ...);
    call.prepare(op);
    return function(copies...);
  }(arguments...);
}

// The same for an op that borrows a list of operands.
[[gnu::cold]] inline Tensor call_in_mode(const Op& op, FunctionRef<Tensor(TensorRefs)> function,
                                         TensorRefs operands) {
  std::vector<Tensor> copies(operands.begin(), operands.end());
  ModeCall call;
  call.add(copies);
  call.prepare(op);
  const std::vector<TensorRef> chosen(copies.begin(), copies.end());
  return function({chosen.data(), chosen.size()});
}

}  // namespace steppe::detail
