#pragma once

#include <memory>
#include <string>

#include "steppe/compile/record/trace.h"

namespace steppe::detail {

class Workspace;

// A trace made ready to replay: without dead and constant work, fused, and with its temporaries in
// one arena, which the workspace provides.
class Plan {
 public:
  Plan(Trace trace, std::shared_ptr<Workspace> workspace);
  ~Plan();

  // `addresses` has one entry for each Result and Bound buffer, in the trace's order. Threads may
  // run one plan at once. It throws what the kernels throw, and can be run again afterwards.
  void run(void* const* addresses) const;

  // A few lines on what was dropped, folded and fused, and with `kernels` one for each call.
  std::string describe(bool kernels) const;

 private:
  struct Program;
  std::unique_ptr<Program> program_;
};

}  // namespace steppe::detail
