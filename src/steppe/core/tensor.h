#pragma once

#include <cstdint>
#include <utility>

#include "steppe/core/device.h"
#include "steppe/core/dtype.h"
#include "steppe/core/error.h"
#include "steppe/core/ref.h"
#include "steppe/core/scalar.h"
#include "steppe/core/shape.h"
#include "steppe/core/storage.h"

namespace steppe {
namespace detail {

enum class ViewKind : std::uint8_t {
  Tracked,
  MadeWithoutGrad,  // takes no part in its base's grad_fn
  OneOfSeveral,     // from unbind or a custom function: its grad_fn cannot be rewritten
};

struct TensorImpl final : RefCounted {
  TensorImpl(Ref<Storage> memory, DType type)
      : dtype(type), device(memory->device()), storage(std::move(memory)) {}

  // Call after changing sizes or strides.
  void refresh_layout();

  std::byte* data() const { return storage->data() + offset * element_size(dtype); }

  DType dtype;
  Device device;
  bool contiguous = true;
  Ref<Storage> storage;
  std::int64_t offset = 0;  // in elements, as are the strides, which are never negative
  std::int64_t numel = 1;
  Dims sizes;
  Dims strides;

  bool is_number = false;  // stands for a Python or C++ number: stays on the host, promotes last

  // Autograd's part. graph/graph.h knows the types and keeps the rules.
  bool requires_grad = false;
  ViewKind view_kind = ViewKind::Tracked;
  std::uint32_t output_index = 0;
  std::uint32_t grad_fn_epoch = 0;  // a view is out of date when this differs from its base's
  Ref<RefCounted> grad_fn;
  Ref<RefCounted> leaf;
  Ref<TensorImpl> base;

  // The binding's part: the live object, and what a dead one left for its successor.
  void* host_object = nullptr;
  Ref<RefCounted> host_state;
};

[[noreturn]] void fail_undefined_tensor();

}  // namespace detail

// A counted handle: copies share one tensor. A default-made Tensor is undefined, and stands for an
// absent argument such as a bias.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(detail::Ref<detail::TensorImpl> impl) : impl_(std::move(impl)) {}

  bool defined() const { return static_cast<bool>(impl_); }
  bool is_same(const Tensor& other) const { return impl_.get() == other.impl_.get(); }

  DType dtype() const { return impl().dtype; }
  Device device() const { return impl().device; }
  int dim() const { return static_cast<int>(impl().sizes.size()); }
  std::int64_t numel() const { return impl().numel; }
  IntList sizes() const { return impl().sizes; }
  IntList strides() const { return impl().strides; }
  std::int64_t size(std::int64_t d) const { return impl().sizes[existing_dim("size", d)]; }
  std::int64_t stride(std::int64_t d) const { return impl().strides[existing_dim("stride", d)]; }
  std::int64_t storage_offset() const { return impl().offset; }
  bool is_contiguous() const { return impl().contiguous; }
  bool is_contiguous(MemoryFormat format) const;

  bool requires_grad() const {
    const detail::TensorImpl& self = impl();
    return self.requires_grad || (self.base && self.base->requires_grad &&
                                  self.view_kind != detail::ViewKind::MadeWithoutGrad);
  }

  // The first element, in the memory of the tensor's device. Since writes through it go unseen, no
  // compiled function keeps a packed copy of the tensor afterwards.
  void* data_ptr() const {
    impl().storage->mark_addressed();
    return impl().data();
  }
  template <class T>
  T* data() const {
    if (dtype() != detail::dtype_of<T>) {
      detail::fail("data: asked for ", detail::dtype_of<T>, ", but the tensor holds ", dtype());
    }
    return static_cast<T*>(data_ptr());
  }

  // Internal.
  detail::TensorImpl& impl() const {
    if (!impl_) [[unlikely]]
      detail::fail_undefined_tensor();
    return *impl_;
  }

 private:
  int existing_dim(const char* op, std::int64_t d) const {
    if (dim() == 0) detail::fail_dim(op, d, 0);
    return detail::wrap_dim(op, d, dim());
  }

  detail::Ref<detail::TensorImpl> impl_;
};

namespace detail {

// The same memory under another geometry, with no grad_fn. The caller vouches for the bounds.
Tensor alias(const Tensor& source, IntList sizes, IntList strides, std::int64_t offset);
Tensor alias(const Tensor& source);

// Whether the address ranges of two tensors meet.
bool may_overlap(const Tensor& a, const Tensor& b);
// Whether both name the same elements in the same order.
bool same_elements(const Tensor& a, const Tensor& b);

// A borrowed tensor, so that lists of operands touch no counter.
class TensorRef {
 public:
  TensorRef(const Tensor& tensor) : tensor_(&tensor) {}
  operator const Tensor&() const { return *tensor_; }
  const Tensor& operator*() const { return *tensor_; }
  const Tensor* operator->() const { return tensor_; }

 private:
  const Tensor* tensor_;
};

class TensorRefs : public std::span<const TensorRef> {
 public:
  using span::span;
  TensorRefs() = default;
  TensorRefs(std::initializer_list<TensorRef> items) : span(items.begin(), items.size()) {}
};

}  // namespace detail
}  // namespace steppe
