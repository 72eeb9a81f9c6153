#pragma once

#include <array>
#include <optional>
#include <vector>

#include "steppe/backend/cuda/kernels.h"
#include "steppe/backend/cuda/libraries/dnn_descriptor.h"

// Describes a convolution to cuDNN, and chooses its engine.
namespace steppe::detail::gpu {

// For the input, the weight and the output.
inline constexpr int64_t kTensorIds[] = {'x', 'w', 'y'};

struct PlanRequest {
  const Convolution& problem;
  const int64_t* pad_after;
  bool allows_tf32, is_deterministic;
};

// Everything that a plan depends on.
using PlanKey = std::array<int64_t, 48>;
PlanKey key_of(const PlanRequest& request);

struct ExecutionPlan {
  std::vector<Descriptor> parts;  // kept for as long as the plan that was made from them
  Descriptor execution;
  int64_t workspace_bytes;
};

// With the engine that cuDNN ranks first, of those that meet the request.
std::optional<ExecutionPlan> make_plan(cudnnHandle_t handle, const PlanRequest& request,
                                       int64_t most_workspace_bytes);

}  // namespace steppe::detail::gpu
