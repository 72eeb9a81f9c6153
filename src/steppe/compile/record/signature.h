#pragma once

#include <functional>
#include <span>
#include <vector>

#include "steppe/core/tensor.h"
#include "steppe/dispatch/modes.h"

namespace steppe::detail {

// All that a function can learn of a tensor without reading its values.
struct TensorSpec {
  explicit TensorSpec(const Tensor& tensor);
  bool fits(const Tensor& tensor) const;

  DType dtype;
  Device device;
  bool requires_grad, is_leaf, has_hooks, is_read_only;
  Dims sizes, strides;
  std::int64_t span;  // bytes from the first element to past the last
};

// The thread's modes and the tensor arguments.
struct CallSpec {
  explicit CallSpec(std::span<const Tensor> given);
  bool fits(std::span<const Tensor> given) const;

  Modes modes;
  std::vector<TensorSpec> arguments;
};

// The tensors from outside one call: its arguments, those that it captures, and then the gradients
// that it finds on either.
struct KnownTensors {
  const Tensor& operator[](int index) const { return *all[index]; }

  SmallVector<const Tensor*, 64> all;
  std::vector<Tensor> grads;
};

// What must be true of the known tensors for a recording to apply.
struct Signature {
  // How a known tensor relates to the others.
  struct Place {
    int identity;         // the first that is the same tensor
    int anchor;           // the one that its memory is addressed from
    std::int64_t offset;  // in bytes from the anchor
    bool written;         // that memory is
  };
  struct GradInput {
    bool operator==(const GradInput&) const = default;

    int owner;
    bool defined;
  };

  // Fills `known`, if the signature holds.
  bool bind(std::span<const Tensor> arguments, KnownTensors& known) const;
  bool captured_state_holds() const;

  CallSpec call;
  std::vector<Tensor> captured = {};
  std::vector<TensorSpec> captured_specs = {};
  std::vector<const void*> captured_addresses = {};
  std::vector<GradInput> grad_inputs = {};
  std::vector<TensorSpec> grad_specs = {};  // of those that are defined
  std::vector<Place> places = {};
  std::vector<std::function<bool()>> conditions = {};

  const TensorSpec& spec(std::size_t index) const;

 private:
  bool keeps_place(std::size_t index, const KnownTensors& known) const;
};

inline std::intptr_t address_of(const Tensor& tensor) {
  return reinterpret_cast<std::intptr_t>(tensor.impl().data());
}

}  // namespace steppe::detail
