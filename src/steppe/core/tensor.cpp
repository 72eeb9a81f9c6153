#include "steppe/core/tensor.h"

#include "steppe/core/use_watcher.h"

namespace steppe {

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::Contiguous || format == MemoryFormat::Preserve)
    return is_contiguous();
  return dim() == (format == MemoryFormat::ChannelsLast ? 4 : 5) &&
         detail::is_channels_last(sizes(), strides());
}

namespace detail {

void TensorImpl::refresh_layout() {
  std::int64_t count = 1;
  bool in_order = true;
  for (std::size_t d = sizes.size(); d-- > 0;) {
    in_order &= sizes[d] == 1 || strides[d] == count;
    count *= sizes[d];
  }
  numel = count;
  contiguous = in_order || count == 0;
}

void fail_undefined_tensor() {
  fail<ErrorKind::Type>("expected a tensor, but got an undefined one (None in Python)");
}

Tensor alias(const Tensor& source, IntList sizes, IntList strides, std::int64_t offset) {
  const TensorImpl& from = source.impl();
  auto impl = make_ref<TensorImpl>(from.storage, from.dtype);
  impl->offset = offset;
  impl->sizes.append(sizes);
  impl->strides.append(strides);
  impl->refresh_layout();
  Tensor result(std::move(impl));
  if (UseWatcher* watcher = use_watcher()) [[unlikely]] {
    watcher->uses(source);
    watcher->made(result);
  }
  return result;
}

Tensor alias(const Tensor& source) {
  Tensor result = alias(source, source.sizes(), source.strides(), source.storage_offset());
  result.impl().is_number = source.impl().is_number;
  return result;
}

// By address and not by storage, since borrowed memory can have several storages.
bool may_overlap(const Tensor& a, const Tensor& b) {
  const auto begin = [](const Tensor& t) {
    return reinterpret_cast<std::uintptr_t>(t.impl().data());
  };
  const auto end = [&](const Tensor& t) {
    const std::int64_t span = t.is_contiguous() ? t.numel() : extent(t.sizes(), t.strides());
    return begin(t) + span * element_size(t.dtype());
  };
  return begin(a) < end(b) && begin(b) < end(a) && a.numel() > 0 && b.numel() > 0 &&
         a.device() == b.device();
}

bool same_elements(const Tensor& a, const Tensor& b) {
  return a.impl().data() == b.impl().data() && a.dtype() == b.dtype() && a.device() == b.device() &&
         a.sizes() == b.sizes() && a.strides() == b.strides();
}

}  // namespace detail
}  // namespace steppe
