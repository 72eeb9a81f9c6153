#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "steppe/compile/passes/plan.h"
#include "steppe/compile/record/recording.h"
#include "steppe/compile/run/frame.h"

// Plans for a loop in C++ that calls one function very many times, while nothing that the function
// reads can change except for its arguments. So they have no guards, and their memory never moves.
namespace steppe::detail {

// One call of a function on the CPU that only computes. The tensors that it captures are constants.
struct PureTrace {
  using Function = std::function<std::vector<Tensor>()>;

  // Makes the call. Each argument is contiguous, and has a storage to itself. Throws Refusal if the
  // call does anything else than compute its results from them.
  PureTrace(std::span<const Tensor> arguments, const Function& function,
            const std::function<std::string()>& locate);

  bool agrees_with(const PureTrace& other) const;

  // What a Bound or Result buffer is: `captured` memory, or else a part of an instance's.
  struct Address {
    Tensor captured = {};
    std::size_t offset = 0;
  };

  Trace trace;
  std::vector<Address> addresses;
  // In an instance's memory, of `bytes` in all.
  std::vector<std::size_t> argument_offsets, result_offsets;
  std::size_t bytes = 0;
};

class BoundPlan {
 public:
  // The memory and the steps for one thread. The plan must outlive it.
  class Instance {
   public:
    explicit Instance(const BoundPlan& plan);

    // The contiguous elements of each. The addresses hold for good.
    void* argument(std::size_t index) const;
    const void* result(std::size_t index) const;

    // Throws what the kernels throw, and can be run again afterwards.
    void run() { frame_->run_bound(); }

   private:
    const PureTrace& recorded_;
    AlignedMemory memory_;
    std::unique_ptr<HostFrame> frame_;
  };

  explicit BoundPlan(PureTrace recorded);

  std::string describe(bool kernels) const { return plan_.describe(kernels); }

 private:
  PureTrace recorded_;  // without its trace, which the plan has
  Plan plan_;
};

}  // namespace steppe::detail
