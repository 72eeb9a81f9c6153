// Gives temporaries whose lives do not overlap the same memory.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "steppe/compile/passes/effects.h"
#include "steppe/compile/passes/passes.h"

namespace steppe::detail {
namespace {

constexpr std::size_t kAlignment = 64;

// A best-fit allocator of offsets, which joins the gaps that touch.
class Space {
 public:
  std::size_t size() const { return size_; }

  std::size_t take(std::size_t bytes) {
    if (const auto fit = by_length_.lower_bound({bytes, 0}); fit != by_length_.end()) {
      const auto [length, offset] = *fit;
      remove_gap(offset, length);
      if (length > bytes) add_gap(offset + bytes, length - bytes);
      return offset;
    }
    std::size_t offset = size_;
    if (!by_offset_.empty()) {
      const auto [start, length] = *by_offset_.rbegin();
      if (start + length == size_) remove_gap(offset = start, length);
    }
    size_ = offset + bytes;
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
      bytes += next->second;
      remove_gap(next->first, next->second);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      const auto [start, length] = *std::prev(next);
      if (start + length == offset) {
        remove_gap(offset = start, length);
        bytes += length;
      }
    }
    add_gap(offset, bytes);
  }

 private:
  void add_gap(std::size_t offset, std::size_t length) {
    by_offset_.emplace(offset, length);
    by_length_.emplace(length, offset);
  }
  void remove_gap(std::size_t offset, std::size_t length) {
    by_offset_.erase(offset);
    by_length_.erase({length, offset});
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_length_;
  std::size_t size_ = 0;
};

std::size_t room_for(const Buffer& buffer) {
  return (std::max<std::size_t>(buffer.bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

Arena plan_arena(const Trace& trace, const std::vector<Usage>& usage) {
  std::vector<std::size_t> offsets(trace.buffers.size());
  std::vector<bool> placed(trace.buffers.size());
  Space on_host, on_device;
  const auto space_of = [&](const Access& access) -> Space& {
    return is_on_host(trace, access) ? on_host : on_device;
  };
  for (int i = 0; i < std::ssize(trace.calls); ++i) {
    for_each_access(trace.calls[i], [&](const Access& access) {
      const Buffer& buffer = trace.buffers[access.buffer];
      if (buffer.role != Buffer::Role::Temporary || is_constant(buffer)) return;
      if (placed[access.buffer]) return;
      placed[access.buffer] = true;
      offsets[access.buffer] = space_of(access).take(room_for(buffer));
    });
    for_each_access(trace.calls[i], [&](const Access& access) {
      if (!placed[access.buffer] || usage[access.buffer].last != i) return;
      placed[access.buffer] = false;
      space_of(access).give_back(offsets[access.buffer], room_for(trace.buffers[access.buffer]));
    });
  }
  return {on_host.size(), on_device.size(), std::move(offsets)};
}

}  // namespace steppe::detail
