// Convolution through cuDNN's graph interface, with one cached plan for each problem.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "steppe/backend/cuda/capture_lock.h"
#include "steppe/backend/cuda/libraries/libraries.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {
namespace {

constexpr std::size_t kMostPlans = 4096;
constexpr int64_t kTensorIds[] = {'x', 'w', 'y'};

void check_dnn(cudnnStatus_t status, const char* what) {
  if (status != CUDNN_STATUS_SUCCESS) {
    fail("convolution: cuDNN failed while ", what, ": ", cudnnGetErrorString(status));
  }
}

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    check_dnn(cudnnBackendCreateDescriptor(type, &raw), "creating a descriptor");
    raw_.reset(raw);
  }

  cudnnBackendDescriptor_t get() const { return raw_.get(); }

  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
           const void* values) {
    check_dnn(cudnnBackendSetAttribute(get(), name, type, count, values), "describing a problem");
  }
  void set(cudnnBackendAttributeName_t name, IntList values) {
    set(name, CUDNN_TYPE_INT64, std::ssize(values), values.data());
  }
  void set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    cudnnBackendDescriptor_t raw = part.get();
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);
  }

  // Returns how many values were read.
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t capacity,
               void* values) const {
    int64_t count = 0;
    check_dnn(cudnnBackendGetAttribute(get(), name, type, capacity, &count, values),
              "reading an attribute");
    return count;
  }

  void finalize(const char* what) { check_dnn(cudnnBackendFinalize(get()), what); }
  // For the descriptors whose failure only means that cuDNN cannot do it this way.
  bool try_finalize() { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

 private:
  struct Destroy {
    void operator()(void* raw) const {
      static_cast<void>(cudnnBackendDestroyDescriptor(static_cast<cudnnBackendDescriptor_t>(raw)));
    }
  };
  std::unique_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>, Destroy> raw_;
};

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

// Whether an engine computes in the precision that the dtype promises.
bool keeps_precision(const Descriptor& configuration, DType dtype) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const int64_t count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                    std::ssize(notes), notes.data());
  const bool bans_tensor_cores = dtype == DType::Float32 && !allows_tf32();
  return std::none_of(notes.begin(), notes.begin() + std::min(count, std::ssize(notes)),
                      [&](cudnnBackendNumericalNote_t note) {
                        return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
                               (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && bans_tensor_cores);
                      });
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

struct ExecutionPlan {
  std::vector<Descriptor> parts;  // kept for as long as the plan that was made from them
  std::optional<Descriptor> execution;
  int64_t workspace_bytes = 0;
  bool is_in_a_graph = false;  // which may use its code at any time
};

// Returns whether the plan's last part is now its graph.
bool describe_graph(ExecutionPlan& plan, cudnnHandle_t handle, const Convolution& problem,
                    const int64_t* pad_after) {
  const OperationNames names = names_for(problem.kernel);
  Descriptor operation(names.operation);
  const View* operands[] = {&problem.input, &problem.weight, &problem.output};
  for (int i = 0; i < 3; ++i) {
    operation.set(names.tensors[i],
                  plan.parts.emplace_back(describe_tensor(*operands[i], kTensorIds[i])));
  }
  operation.set(names.window, plan.parts.emplace_back(describe_window(problem, pad_after)));
  set_scale(operation, names.alpha, problem.input.dtype, 1);
  set_scale(operation, names.beta, problem.input.dtype, 0);
  if (!operation.try_finalize()) return false;

  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, plan.parts.emplace_back(std::move(operation)));
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
  return plan.parts.emplace_back(std::move(graph)).try_finalize();
}

ExecutionPlan make_plan(cudnnHandle_t handle, const Convolution& problem,
                        const int64_t* pad_after) {
  ExecutionPlan plan;
  if (!describe_graph(plan, handle, problem, pad_after)) return plan;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (Descriptor& configuration : suggested_engines(plan.parts.back(), mode)) {
      if (!keeps_precision(configuration, problem.input.dtype)) continue;
      Descriptor execution(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      execution.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
      execution.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!execution.try_finalize()) continue;
      execution.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                     &plan.workspace_bytes);
      plan.parts.push_back(std::move(configuration));
      plan.execution = std::move(execution);
      return plan;
    }
  }
  return plan;
}

// Everything that a plan depends on.
using PlanKey = std::array<int64_t, 48>;

PlanKey key_of(const Convolution& problem, const int64_t* pad_after) {
  PlanKey key{};
  auto next = key.begin();
  const auto add = [&](IntList values) { next = std::copy(values.begin(), values.end(), next); };
  const ConvParams& params = problem.params;
  add({static_cast<int64_t>(problem.kernel), static_cast<int64_t>(problem.input.dtype),
       int64_t{allows_tf32()}, int64_t{params.spatial_dims}});
  for (const View* operand : {&problem.input, &problem.weight, &problem.output}) {
    add(operand->sizes);
    add({operand->strides[1], alignment(*operand)});
  }
  for (int d = 0; d < params.spatial_dims; ++d) {
    add({params.stride[d], params.pad_before[d], pad_after[d], params.dilation[d]});
  }
  return key;
}

// A handle serves one thread at a time.
struct Library {
  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
  cudaStream_t chosen_stream = nullptr;
  std::map<PlanKey, ExecutionPlan> plans;
};

}  // namespace

bool dnn_convolve(const Convolution& problem, const int64_t (&pad_after)[3]) {
  // Never destroyed, because cuDNN may be unloaded first.
  static Library* const libraries = new Library[kMaxDevices];
  Library& library = libraries[current_device()];
  // A handle has streams of its own, which stay in a capture that they join until it ends.
  const auto no_capture = hold_off_captures();
  const std::lock_guard lock(library.mutex);
  if (!library.handle) check_dnn(cudnnCreate(&library.handle), "starting");
  if (cudaStream_t wanted = launch_stream(); wanted != library.chosen_stream) {
    check_dnn(cudnnSetStream(library.handle, wanted), "choosing a stream");
    library.chosen_stream = wanted;
  }

  const PlanKey key = key_of(problem, pad_after);
  auto found = library.plans.find(key);
  if (found == library.plans.end()) {
    if (library.plans.size() >= kMostPlans) {
      // Queued work may still use the code that a plan owns.
      check(cudaStreamSynchronize(stream()), "waiting for the device");
      std::erase_if(library.plans, [](const auto& entry) { return !entry.second.is_in_a_graph; });
    }
    found = library.plans.emplace(key, make_plan(library.handle, problem, pad_after)).first;
  }
  ExecutionPlan& plan = found->second;
  plan.is_in_a_graph |= is_capturing();
  if (!plan.execution) return false;

  const Buffer workspace(plan.workspace_bytes);
  void* workspace_data = workspace.data();
  void* pointers[] = {problem.input.data, problem.weight.data, problem.output.data};
  Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, pointers);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorIds);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace_data);
  arguments.finalize("binding operands");
  check_dnn(cudnnBackendExecute(library.handle, plan.execution->get(), arguments.get()), "running");
  return true;
}

}  // namespace steppe::detail::gpu
