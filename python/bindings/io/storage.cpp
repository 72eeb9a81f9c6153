// A tensor's memory as plain bytes, and back, for pickling and for files.
#include "bindings/runtime/binder.h"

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

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root().def("_view_storage", view_storage, "source"_a, "dtype"_a, "sizes"_a, "strides"_a,
                  "offset"_a, "The source's storage in another dtype and geometry, as a new leaf.");
  bind.root().def(
      "_address", [](const Tensor& t) { return reinterpret_cast<std::intptr_t>(t.impl().data()); },
      "As data_ptr, but only to tell tensors apart: nothing may be written through it.");
  bind.root().def("_storage_bytes", storage_bytes, "source"_a,
                  "All of the source's storage, as a uint8 tensor.");
}

}  // namespace steppe::python
