#pragma once

#include <memory>
#include <string>

#include "steppe/compile/record/trace.h"
#include "steppe/core/storage.h"

namespace steppe::detail {

class HostFrame;
class Workspace;

// A trace made ready to replay: without dead and constant work, fused, and with its temporaries in
// one arena, which the workspace provides.
class Plan {
 public:
  // `weights` is empty, or has an entry for each address of run(). One that is not null says that
  // the address always lies in that storage, and that the plan only reads it.
  Plan(Trace trace, std::shared_ptr<Workspace> workspace,
       std::span<const Ref<Storage>> weights = {});
  ~Plan();

  // `addresses` has one entry for each Result and Bound buffer, in the trace's order. Threads may
  // run one plan at once. It throws what the kernels throw, and can be run again afterwards.
  void run(void* const* addresses) const;

  // For a plan on the CPU, which must outlive it: a frame that is bound to these addresses.
  std::unique_ptr<HostFrame> bind(void* const* addresses) const;

  // A few lines on what was dropped, folded and fused, and with `kernels` one for each call.
  std::string describe(bool kernels) const;

 private:
  struct Program;
  std::unique_ptr<Program> program_;
};

}  // namespace steppe::detail
