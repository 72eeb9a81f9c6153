// A tensor's memory as plain bytes, and back. steppe/storage.py builds the public classes on these.
#include <sys/mman.h>
#include <unistd.h>

#include "bindings/runtime/binder.h"
#include "steppe/autograd/data_alias.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/observer.h"
#include "steppe/io/shared_memory.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"

namespace steppe::python {
namespace {

using detail::fail;

Tensor view_storage(const Tensor& source, DType dtype, IntList sizes, IntList strides,
                    std::int64_t offset) {
  const detail::Ref<detail::Storage>& storage = source.impl().storage;
  const std::int64_t available = static_cast<std::int64_t>(storage->bytes()) / element_size(dtype);
  const bool is_empty = detail::checked_numel("tensor", sizes) == 0;
  bool valid = sizes.size() == strides.size() && offset >= 0;
  std::int64_t last = offset;
  for (std::size_t d = 0; valid && d < sizes.size(); ++d) {
    std::int64_t reach = 0;
    valid = strides[d] >= 0 &&
            !__builtin_mul_overflow(sizes[d] > 0 ? sizes[d] - 1 : 0, strides[d], &reach) &&
            !__builtin_add_overflow(last, reach, &last);
  }
  if (!valid || (!is_empty && last >= available)) {
    fail("a tensor of shape ", sizes, ", strides ", strides, " and offset ", offset,
         " does not fit its storage of ", available, " elements");
  }
  auto impl = detail::make_ref<detail::TensorImpl>(storage, dtype);
  impl->sizes.append(sizes);
  impl->strides.append(strides);
  impl->offset = offset <= available ? offset : available;
  impl->refresh_layout();
  return Tensor(std::move(impl));
}

Tensor storage_bytes(const Tensor& source) {
  const auto bytes = static_cast<std::int64_t>(source.impl().storage->bytes());
  return view_storage(source, DType::UInt8, {bytes}, {1}, 0);
}

Tensor bytes_on(detail::Ref<detail::Storage> storage) {
  return storage_bytes(
      Tensor(detail::make_ref<detail::TensorImpl>(std::move(storage), DType::UInt8)));
}

// Gives the system the whole pages of a block that stays allocated.
void discard_pages(std::byte* data, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(data) % page;
  if (bytes > skipped) madvise(data + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

// Moves the source's storage, with its contents and all its views, to new bytes.
void move_storage(const Tensor& source, const Tensor& memory) {
  detail::note_unrepeatable("moves a storage");
  const Tensor before = storage_bytes(source);
  copy_(detail::alias(memory, before.sizes(), {1}, 0), before);
  detail::Storage& storage = *source.impl().storage;
  std::byte* const old_block = storage.data();
  const bool is_unseen = storage.device().is_cpu() && !storage.is_exposed();
  storage.move_to(memory.impl().storage);
  if (is_unseen) discard_pages(old_block, before.numel());
}

void share_storage(const Tensor& source) {
  const detail::Storage& storage = *source.impl().storage;
  if (!storage.device().is_cpu() || storage.shared_descriptor() >= 0) return;
  move_storage(source, bytes_on(detail::allocate_shared(storage.bytes())));
}

void grow_storage(const Tensor& source, std::int64_t bytes) {
  const detail::Ref<detail::Storage> storage = detail::original_storage(source);
  const auto held = static_cast<std::int64_t>(storage->bytes());
  if (bytes == held) return;
  if (storage->is_borrowed()) {
    fail("resize_: cannot resize memory that is shared, mapped or another library's");
  }
  if (bytes < held) {
    fail("resize_: cannot shrink a storage from ", held, " to ", bytes,
         " bytes, since tensors may view the rest");
  }
  move_storage(source, detail::allocate({bytes}, DType::UInt8, storage->device()));
}

// A storage of its own on a part of another. To that one it is an export, as an array would be.
Tensor slice_storage(const Tensor& source, std::int64_t start, std::int64_t count) {
  detail::note_unrepeatable("slices a storage");
  const Tensor part = view_storage(source, DType::UInt8, {count}, {1}, start);
  const detail::Ref<detail::Storage> whole = part.impl().storage;
  Tensor slice = from_memory(part.impl().data(), {count}, {1}, DType::UInt8, part.device(),
                             [whole] { whole->end_export(); });
  whole->begin_export();
  if (whole->is_read_only()) slice.impl().storage->mark_read_only();
  return slice;
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root().def("_view_storage", view_storage, "source"_a, "dtype"_a, "sizes"_a, "strides"_a,
                  "offset"_a, "The source's storage in another dtype and geometry, as a new leaf.");
  bind.root().def(
      "_address", [](const Tensor& t) { return reinterpret_cast<std::intptr_t>(t.impl().data()); },
      "As data_ptr, but only to tell tensors apart: nothing may be written through it.");
  bind.root().def("_storage_bytes", storage_bytes, "source"_a,
                  "All of the source's storage, as a uint8 tensor.");
  bind.root().def(
      "_storage_id",
      [](const Tensor& t) {
        return reinterpret_cast<std::intptr_t>(detail::original_storage(t).get());
      },
      "Tells the tensor's storage from any other that is alive.");
  bind.root().def("_slice_storage", slice_storage, "source"_a, "start"_a, "count"_a);
  bind.root().def("_grow_storage", grow_storage, "source"_a, "nbytes"_a);
  bind.root().def("_share_storage", share_storage, "source"_a);
  bind.root().def("_shared_descriptor",
                  [](const Tensor& t) { return t.impl().storage->shared_descriptor(); });
  bind.root().def("_allocate_shared",
                  [](std::size_t bytes) { return bytes_on(detail::allocate_shared(bytes)); });
  bind.root().def("_map_shared", [](int descriptor, std::size_t bytes) {
    return bytes_on(detail::map_shared(descriptor, bytes));
  });
}

}  // namespace steppe::python
