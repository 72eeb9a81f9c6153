// Kernel::copy, and with it every move between the host and a device.
#include <algorithm>
#include <cstring>
#include <memory>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/cuda/kernels.h"

namespace steppe::detail::gpu {
namespace {

template <class Word>
void copy_host_words(Word* target, const Word* source, const Axis* axis, int inner_axes) {
  for (int64_t i = 0; i < axis->size; ++i) {
    Word* to = target + i * axis->strides[0];
    const Word* from = source + i * axis->strides[1];
    if (inner_axes == 0) {
      std::memcpy(to, from, sizeof(Word));
    } else {
      copy_host_words(to, from, axis - 1, inner_axes - 1);
    }
  }
}

// Packs or unpacks host memory that has gaps. Both sides have their dimensions in one order.
void copy_on_host(const View& target, const View& source) {
  const Axes axes = plan_axes(target.sizes, {target.strides, source.strides});
  const auto copy_as = [&]<class Word>(Word) {
    copy_host_words(static_cast<Word*>(target.data), static_cast<const Word*>(source.data),
                    &axes.back(), static_cast<int>(axes.size()) - 1);
  };
  switch (target.element_bytes()) {
    case 1: return copy_as(std::uint8_t{});
    case 2: return copy_as(std::uint16_t{});
    case 4: return copy_as(std::uint32_t{});
    default: return copy_as(std::uint64_t{});
  }
}

// One span of host memory that holds a view's elements: its own, unless that has gaps.
struct HostSpan {
  explicit HostSpan(const View& original)
      : view(original.data, original.dtype, original.sizes, original.strides),
        bytes(original.numel() * original.element_bytes()) {
    if (is_dense(view.sizes, view.strides)) return;
    packed = std::make_unique_for_overwrite<std::byte[]>(bytes);
    view.data = packed.get();
    view.strides = dense_strides_like(view.sizes, view.strides);
  }

  View view;
  std::size_t bytes;
  std::unique_ptr<std::byte[]> packed;
};

// Device memory that is laid out as `span`: the operand's own if that is so already.
Staged mirror(const View& span, const View& operand) {
  if (operand.dtype == span.dtype && operand.numel() == span.numel()) {
    return stand_in(operand.broadcast_to(span.sizes), span.strides);
  }
  return {span.dtype, span.sizes, span.strides};
}

cudaPointerAttributes attributes_of(const void* data) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "looking up an address");
  return attributes;
}

void upload(const View& target, const View& source) {
  const View distinct = source.broadcast_to(target.sizes).without_repeats();
  const HostSpan host(distinct);
  if (host.packed) copy_on_host(host.view, distinct);
  const Staged landing = mirror(host.view, target);
  check(cudaMemcpyAsync(landing.data, host.view.data, host.bytes, cudaMemcpyHostToDevice, stream()),
        "copying to the device");
  // Until then CUDA may still read the host's memory, pageable or not.
  wait_for_stream();
  write_back(target, landing);
}

void download(const View& target, const View& source) {
  const HostSpan host(target);
  const Staged ready = mirror(host.view, source);
  if (ready.is_temporary()) copy(ready, source);
  check(cudaMemcpyAsync(host.view.data, ready.data, host.bytes, cudaMemcpyDeviceToHost, stream()),
        "copying to the host");
  synchronize();
  if (host.packed) copy_on_host(target, host.view);
}

// The two devices' streams are ordered by waiting, and the bytes travel densely.
void copy_between_devices(const View& target, int target_device, const View& source,
                          int source_device) {
  const DeviceScope source_scope(source_device);
  const Staged sent = with_strides(source, dense_strides_like(source.sizes, source.strides));
  synchronize();
  const DeviceScope target_scope(target_device);
  const Staged received(sent.dtype, sent.sizes, sent.strides);
  check(cudaMemcpyPeerAsync(received.data, target_device, sent.data, source_device,
                            sent.numel() * sent.element_bytes(), stream()),
        "copying between devices");
  copy(target, received);
  synchronize();
}

}  // namespace

void copy(const View& target, const View& source) {
  if (target.numel() == 0) return;
  const View spread = source.broadcast_to(target.sizes);
  if (source.on_host || source.dtype != target.dtype) {
    convert(target, spread);
  } else {
    copy_bits(target, spread);
  }
}

void entry::copy(const CallOf<kernel::Copy>& call) {
  const View target = call.out.target, source = call.in.source;
  if (target.numel() == 0) return;
  if (target.on_host) return download(target, source);
  if (source.on_host) {
    const bool is_number = rides_in_arguments(source.sizes.size(), source.dtype);
    return is_number ? gpu::copy(target, source) : upload(target, source);
  }
  if (device_count() > 1) {
    const int to = attributes_of(target.data).device, from = attributes_of(source.data).device;
    if (to != from) return copy_between_devices(target, to, source, from);
  }
  gpu::copy(target, source);
}

}  // namespace steppe::detail::gpu
