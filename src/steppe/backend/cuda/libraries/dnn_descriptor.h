#pragma once

#include <cudnn.h>

#include <memory>

#include "steppe/backend/cuda/runtime.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {

inline void check_dnn(cudnnStatus_t status, const char* what) {
  if (status != CUDNN_STATUS_SUCCESS) {
    fail("convolution: cuDNN failed while ", what, ": ", cudnnGetErrorString(status));
  }
}

// An object of cuDNN's graph interface.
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

}  // namespace steppe::detail::gpu
