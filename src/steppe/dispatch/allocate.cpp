#include "steppe/dispatch/allocate.h"

#include <cstring>

#include "steppe/core/number_range.h"
#include "steppe/dispatch/host_storage.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/observer.h"
#include "steppe/dispatch/profiler.h"

namespace steppe::detail {
namespace {

Ref<Storage> noted(Ref<Storage> storage) {
  if (Observer* seen_by = observer()) [[unlikely]]
    seen_by->allocated(*storage);
  if (is_profiling() && storage->device().is_cpu()) {
    profile_allocation(storage->data(), storage->bytes());
  }
  return storage;
}

// One pooled block holds this object and then its data.
class InlineStorage final : public Storage {
 public:
  static constexpr std::size_t kLargest = 4096;

  static Ref<Storage> make(std::size_t bytes) {
    return noted(
        Ref<Storage>::adopt(::new (pool_allocate(block_bytes(bytes))) InlineStorage(bytes)));
  }

 private:
  static constexpr std::size_t kAlignment = 64;

  // Less than a cache line of data gains nothing from starting on one.
  static std::size_t padding(std::size_t bytes) { return bytes < kAlignment ? 0 : kAlignment - 1; }
  static std::size_t block_bytes(std::size_t bytes) {
    return sizeof(InlineStorage) + padding(bytes) + bytes;
  }
  static void* data_after(InlineStorage* header, std::size_t bytes) {
    auto* end = reinterpret_cast<std::byte*>(header + 1);
    return end + (-reinterpret_cast<std::uintptr_t>(end) & padding(bytes));
  }

  explicit InlineStorage(std::size_t bytes)
      : Storage(data_after(this, bytes), bytes, Device{}), held_(bytes) {}

  void destroy() noexcept override {
    if (is_profiling()) profile_release(data_after(this, held_));
    const std::size_t size = block_bytes(held_);
    this->~InlineStorage();
    pool_release(this, size);
  }

  std::size_t held_;
};

class BackendStorage final : public Storage {
 public:
  BackendStorage(Backend& backend, std::size_t bytes, Device device)
      : Storage(backend.allocate(bytes, device.index), bytes, device),
        backend_(backend),
        block_(data(), bytes) {}

 private:
  ~BackendStorage() override {
    if (is_profiling()) profile_release(block_.data());
    backend_.release(block_.data(), block_.size(), device().index);
  }

  Backend& backend_;
  std::span<std::byte> block_;
};

Ref<TensorImpl> allocate_elements(std::int64_t count, IntList sizes, DType dtype, Device device) {
  std::int64_t signed_bytes = 0;
  if (__builtin_mul_overflow(count, element_size(dtype), &signed_bytes)) {
    fail("allocate: the size of a ", dtype, " tensor of shape ", sizes, " overflows");
  }
  const auto bytes = static_cast<std::size_t>(signed_bytes);
  Ref<Storage> storage;
  if (device.is_cpu() && bytes <= InlineStorage::kLargest) {
    storage = InlineStorage::make(bytes);
  } else {
    Backend& backend = backend_for(device.type);
    if (!device.is_cuda() || device.index < 0) {
      device.index = static_cast<std::int8_t>(backend.current_device());
    }
    storage = noted(make_ref<BackendStorage>(backend, bytes, device));
  }
  auto impl = make_ref<TensorImpl>(std::move(storage), dtype);
  impl->sizes.append(sizes);
  return impl;
}

}  // namespace

Tensor allocate(IntList sizes, DType dtype, Device device) {
  const std::int64_t numel = checked_numel("allocate", sizes);
  Ref<TensorImpl> impl = allocate_elements(numel, sizes, dtype, device);
  impl->numel = numel;
  impl->strides.append(sizes);
  std::int64_t step = 1;
  for (std::size_t d = sizes.size(); d-- > 0;) {
    impl->strides[d] = step;
    step *= sizes[d] > 0 ? sizes[d] : 1;
  }
  return Tensor(std::move(impl));
}

Tensor allocate(IntList sizes, IntList strides, DType dtype, Device device) {
  checked_numel("allocate", sizes);
  Ref<TensorImpl> impl = allocate_elements(extent(sizes, strides), sizes, dtype, device);
  impl->strides.append(strides);
  impl->refresh_layout();
  return Tensor(std::move(impl));
}

Tensor allocate(IntList sizes, bool channels_last, DType dtype, Device device) {
  if (!channels_last) return allocate(sizes, dtype, device);
  return allocate(sizes, channels_last_strides(sizes), dtype, device);
}

Tensor allocate_like(const Tensor& model, DType dtype, Device device) {
  const TensorImpl& impl = model.impl();
  if (impl.contiguous || is_dense(impl.sizes, impl.strides)) {
    return allocate(impl.sizes, impl.strides, dtype, device);
  }
  return allocate(impl.sizes, strides_following(impl.sizes, {&impl.strides, 1}), dtype, device);
}

Ref<Storage> allocate_host_storage(std::size_t bytes) {
  if (bytes <= InlineStorage::kLargest) return InlineStorage::make(bytes);
  return noted(make_ref<BackendStorage>(backend_for(DeviceType::Cpu), bytes, Device{}));
}

Tensor number(Scalar value) { return number_as("number", value, value.dtype()); }

Tensor number_as(const char* op, Scalar value, DType dtype) {
  if (is_differentiable(dtype) && to_real(dtype) != DType::Float64) check_range(op, value, dtype);
  const std::size_t bytes = dtype == DType::Complex128 ? 16 : 8;
  auto impl = make_ref<TensorImpl>(InlineStorage::make(bytes), dtype);
  impl->is_number = true;
  std::memset(impl->storage->data(), 0, 8);  // recordings compare all its bytes
  store_scalar(op, impl->storage->data(), dtype, value);
  return Tensor(std::move(impl));
}

Tensor host_values(const void* values, std::int64_t count, DType dtype) {
  Tensor result = allocate({count}, dtype, Device{});
  result.impl().is_number = true;
  std::memcpy(result.impl().data(), values, count * element_size(dtype));
  return result;
}

}  // namespace steppe::detail
