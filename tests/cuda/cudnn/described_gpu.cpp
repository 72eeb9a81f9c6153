// Has the real cuDNN plan without a GPU. The linker sends the calls that take a handle here, where
// the description of an H100 takes its place. A plan is not run, but reported to the tests.
#include <array>
#include <string_view>

#include "steppe/backend/cuda/libraries/dnn_descriptor.h"

namespace {

using steppe::detail::gpu::Descriptor;

// From NVIDIA's specification. A real card may rank the engines otherwise.
constexpr std::string_view kDescription = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
  "multiProcessorCount": 132, "smClockRateKHz": 1980000, "warpSize": 32,
  "totalGlobalMem": 85017493504, "memClockRateKHz": 2619000, "l2CacheSize": 52428800,
  "memoryBusWidth": 5120, "oversizedSharedMemoryPerBlock": 0, "smCountOrigin": 0,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
  "maxCtasPerSM": 32, "maxThreadsPerSM": 2048, "maxThreadsPerBlock": 1024,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535]
})";

cudnnBackendDescriptor_t described_gpu() {
  static const Descriptor* const gpu = [] {
    auto* made = new Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    made->set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(kDescription),
              kDescription.data());
    made->finalize("describing a GPU");
    return made;
  }();
  return gpu->get();
}

Descriptor part_of(cudnnBackendDescriptor_t whole, cudnnBackendAttributeName_t name,
                   cudnnBackendDescriptorType_t type) {
  Descriptor part(type);
  cudnnBackendDescriptor_t raw = part.get();
  int64_t count = 0;
  steppe::detail::gpu::check_dnn(
      cudnnBackendGetAttribute(whole, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &raw),
      "reading a plan");
  return part;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" {

struct Execution {
  int64_t count;            // of all so far
  int64_t numerical_notes;  // as bits
  int64_t workspace_bytes;
};
[[gnu::visibility("default")]] Execution last_execution;

decltype(cudnnBackendSetAttribute) __real_cudnnBackendSetAttribute;

cudnnStatus_t __wrap_cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(described_gpu());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnSetStream(cudnnHandle_t, cudaStream_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count,
                                              const void* values) {
  const auto set_gpu = [&](cudnnBackendAttributeName_t as) {
    cudnnBackendDescriptor_t gpu = described_gpu();
    return __real_cudnnBackendSetAttribute(descriptor, as, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &gpu);
  };
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return set_gpu(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  if (name == CUDNN_ATTR_ENGINEHEUR_MODE) set_gpu(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  return __real_cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

cudnnStatus_t __wrap_cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t plan,
                                         cudnnBackendDescriptor_t) {
  const Descriptor configuration =
      part_of(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  const Descriptor engine =
      part_of(configuration.get(), CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  int64_t count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                              std::ssize(notes), notes.data());
  last_execution = {last_execution.count + 1, 0, 0};
  for (int64_t i = 0; i < count; ++i) last_execution.numerical_notes |= int64_t{1} << notes[i];
  return cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                                  1, &count, &last_execution.workspace_bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
