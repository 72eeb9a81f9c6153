#include "steppe/backend/cuda/libraries/dnn_plan.h"

#include <algorithm>

namespace steppe::detail::gpu {
namespace {

cudnnDataType_t element_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDNN_DATA_HALF;
    case DType::BFloat16: return CUDNN_DATA_BFLOAT16;
    case DType::Float32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

int64_t alignment(const View& operand) {
  int64_t bytes = 32;
  while (!operand.is_aligned(bytes)) bytes /= 2;
  return bytes;
}

Descriptor describe_tensor(const View& operand, int64_t id) {
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  const cudnnDataType_t type = element_type(operand.dtype);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, operand.sizes);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, operand.strides);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {alignment(operand)});
  tensor.finalize("describing a tensor");
  return tensor;
}

// cuDNN infers the groups from the channels of the input and of the weight.
Descriptor describe_window(const Convolution& problem, const int64_t* pad_after) {
  const ConvParams& params = problem.params;
  const auto spatial = [&](const int64_t* values) {
    return IntList(values, static_cast<std::size_t>(params.spatial_dims));
  };
  const cudnnDataType_t type = element_type(compute_type(problem.input.dtype));
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
  window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
  window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {int64_t{params.spatial_dims}});
  window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, spatial(params.pad_before));
  window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, spatial(pad_after));
  window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, spatial(params.dilation));
  window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, spatial(params.stride));
  window.finalize("describing a window");
  return window;
}

struct OperationNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t tensors[3], window, alpha, beta;
};

OperationNames names_for(Kernel kernel) {
#define STEPPE_NAMES(operation, pass, x, w, y)                    \
  {                                                               \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, \
        {CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x,           \
         CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##w,           \
         CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y},          \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA,          \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA            \
  }
  if (kernel == Kernel::conv_forward) return STEPPE_NAMES(FORWARD, FORWARD, X, W, Y);
  if (kernel == Kernel::conv_backward_input)
    return STEPPE_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY);
  return STEPPE_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY);
#undef STEPPE_NAMES
}

void set_scale(Descriptor& operation, cudnnBackendAttributeName_t name, DType dtype, double value) {
  const auto single = static_cast<float>(value);
  if (dtype == DType::Float64) {
    operation.set(name, CUDNN_TYPE_DOUBLE, 1, &value);
  } else {
    operation.set(name, CUDNN_TYPE_FLOAT, 1, &single);
  }
}

bool forbids(const PlanRequest& request, cudnnBackendNumericalNote_t note) {
  switch (note) {
    // As in matrix products, operands keep their dtype and partial sums stay in float32.
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION: return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
      return request.problem.input.dtype == DType::Float32 && !request.allows_tf32;
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return request.is_deterministic;
    default: return false;
  }
}

bool meets(const Descriptor& configuration, const PlanRequest& request) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const int64_t count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                    std::ssize(notes), notes.data());
  return std::none_of(notes.begin(), notes.begin() + std::min(count, std::ssize(notes)),
                      [&](cudnnBackendNumericalNote_t note) { return forbids(request, note); });
}

// Best first.
std::vector<Descriptor> suggested_engines(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  std::vector<Descriptor> configurations;
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
  if (!heuristic.try_finalize()) return configurations;
  int64_t count =
      heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  if (count == 0) return configurations;
  std::vector<cudnnBackendDescriptor_t> raw;
  while (std::ssize(raw) < count) {
    raw.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  }
  count = heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                         raw.data());
  while (std::ssize(configurations) > count) configurations.pop_back();
  return configurations;
}

// Returns whether the last part is now its graph.
bool describe_graph(std::vector<Descriptor>& parts, cudnnHandle_t handle,
                    const PlanRequest& request) {
  const Convolution& problem = request.problem;
  const OperationNames names = names_for(problem.kernel);
  Descriptor operation(names.operation);
  const View* operands[] = {&problem.input, &problem.weight, &problem.output};
  for (int i = 0; i < 3; ++i) {
    operation.set(names.tensors[i],
                  parts.emplace_back(describe_tensor(*operands[i], kTensorIds[i])));
  }
  operation.set(names.window, parts.emplace_back(describe_window(problem, request.pad_after)));
  set_scale(operation, names.alpha, problem.input.dtype, 1);
  set_scale(operation, names.beta, problem.input.dtype, 0);
  if (!operation.try_finalize()) return false;

  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, parts.emplace_back(std::move(operation)));
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
  return parts.emplace_back(std::move(graph)).try_finalize();
}

}  // namespace

PlanKey key_of(const PlanRequest& request) {
  PlanKey key{};
  auto next = key.begin();
  const auto add = [&](IntList values) { next = std::copy(values.begin(), values.end(), next); };
  const Convolution& problem = request.problem;
  const ConvParams& params = problem.params;
  add({static_cast<int64_t>(problem.kernel), static_cast<int64_t>(problem.input.dtype),
       int64_t{request.allows_tf32}, int64_t{request.is_deterministic},
       int64_t{params.spatial_dims}});
  for (const View* operand : {&problem.input, &problem.weight, &problem.output}) {
    add(operand->sizes);
    add({operand->strides[1], alignment(*operand)});
  }
  for (int d = 0; d < params.spatial_dims; ++d) {
    add({params.stride[d], params.pad_before[d], request.pad_after[d], params.dilation[d]});
  }
  return key;
}

std::optional<ExecutionPlan> make_plan(cudnnHandle_t handle, const PlanRequest& request,
                                       int64_t most_workspace_bytes) {
  std::vector<Descriptor> parts;
  if (!describe_graph(parts, handle, request)) return {};
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (Descriptor& configuration : suggested_engines(parts.back(), mode)) {
      if (!meets(configuration, request)) continue;
      Descriptor execution(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      execution.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
      execution.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!execution.try_finalize()) continue;
      int64_t bytes = 0;
      execution.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
      if (bytes > most_workspace_bytes) continue;
      parts.push_back(std::move(configuration));
      return ExecutionPlan{std::move(parts), std::move(execution), bytes};
    }
  }
  return {};
}

}  // namespace steppe::detail::gpu
