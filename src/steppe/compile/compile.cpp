#include "steppe/compile/compile.h"

#include <cstdio>

#include "steppe/compile/cache.h"
#include "steppe/ops/random/random.h"

namespace steppe {

using namespace detail;

namespace {

using Tensors = CompiledFunction::Tensors;

class PlainInvocation final : public Invocation {
 public:
  PlainInvocation(const CompiledFunction::Function& function, const Tensors& arguments,
                  const Tensors& captures)
      : function_(function), arguments_(arguments), captures_(captures) {}

  std::span<const Tensor> arguments() const override { return arguments_; }
  bool resembles(const HostState& /*state*/) const override { return true; }
  std::shared_ptr<HostState> begin_state() override { return std::make_shared<HostState>(); }
  Tensors run(HostState& /*state*/) override { return results = function_(arguments_); }
  Tensors find_captures(HostState& /*state*/) override { return captures_; }
  std::string locate() const override { return {}; }
  void warn(const std::string& message) override {
    std::fprintf(stderr, "steppe: %s\n", message.c_str());
  }

  Tensors results;

 private:
  const CompiledFunction::Function& function_;
  const Tensors& arguments_;
  const Tensors& captures_;
};

}  // namespace

CompiledFunction::CompiledFunction(Function function, CompileOptions options)
    : function_(std::move(function)),
      captures_(std::move(options.captures)),
      cache_(std::make_shared<PlanCache>(options.fullgraph ? PlanCache::Tier::Fullgraph
                                                           : PlanCache::Tier::Compile)) {
  if (!function_) fail("compile: expected a function, but got an empty one");
  default_generator();  // its first use seeds it, which a recording would take for the function's
                        // doing
}

Tensors CompiledFunction::operator()(const Tensors& arguments) const {
  PlainInvocation invocation(function_, arguments, captures_);
  Results results;
  switch (cache_->call(invocation, results).kind) {
    case PlanCache::Outcome::Kind::Replayed: return {results.begin(), results.end()};
    case PlanCache::Outcome::Kind::Recorded: return std::move(invocation.results);
    default: return function_(arguments);
  }
}

std::string CompiledFunction::explain() const { return cache_->explain(); }

}  // namespace steppe
