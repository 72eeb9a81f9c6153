// Gives temporaries whose lives do not overlap the same memory.
#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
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

// Threads divide a large buffer in the same way from one kernel to the next, so each finds its part
// in its own cache. Memory that passes to a buffer of another size must move between the cores'
// caches. So such a buffer gets a block that only those of nearly its size use, the latest first.
class Pools {
 public:
  // One thread works on a smaller buffer, and a larger one does not stay in the caches.
  static bool serves(std::size_t bytes) {
    return bytes >= std::size_t{128} << 10 && bytes <= std::size_t{16} << 20;
  }

  const std::vector<std::size_t>& blocks() const { return blocks_; }

  std::size_t take(std::size_t bytes) {
    std::vector<std::size_t>& idle = idle_[rounded(bytes)];
    if (idle.empty()) {
      blocks_.push_back(rounded(bytes));
      return blocks_.size() - 1;
    }
    const std::size_t block = idle.back();
    idle.pop_back();
    return block;
  }

  void give_back(std::size_t block) { idle_[blocks_[block]].push_back(block); }

 private:
  // To four sizes in each doubling, as the allocator has.
  static std::size_t rounded(std::size_t bytes) {
    const std::size_t step = std::bit_floor(bytes) / 4;
    return (bytes + step - 1) / step * step;
  }

  std::vector<std::size_t> blocks_;
  std::map<std::size_t, std::vector<std::size_t>> idle_;  // by size
};

Arena lay_out_arena(const Trace& trace, const std::vector<Usage>& usage, bool uses_pools) {
  std::vector<std::size_t> offsets(trace.buffers.size());
  std::vector<bool> placed(trace.buffers.size());
  Space on_host, on_device;
  Pools pools;
  std::vector<bool> is_pooled(trace.buffers.size());
  const auto space_of = [&](const Access& access) -> Space& {
    return is_on_host(trace, access) ? on_host : on_device;
  };
  for (int i = 0; i < std::ssize(trace.calls); ++i) {
    for_each_access(trace.calls[i], [&](const Access& access) {
      const Buffer& buffer = trace.buffers[access.buffer];
      if (buffer.role != Buffer::Role::Temporary || is_constant(buffer)) return;
      if (placed[access.buffer]) return;
      placed[access.buffer] = true;
      is_pooled[access.buffer] = uses_pools && Pools::serves(buffer.bytes);
      offsets[access.buffer] = is_pooled[access.buffer] ? pools.take(buffer.bytes)
                                                        : space_of(access).take(room_for(buffer));
    });
    for_each_access(trace.calls[i], [&](const Access& access) {
      if (!placed[access.buffer] || usage[access.buffer].last != i) return;
      placed[access.buffer] = false;
      if (is_pooled[access.buffer]) return pools.give_back(offsets[access.buffer]);
      space_of(access).give_back(offsets[access.buffer], room_for(trace.buffers[access.buffer]));
    });
  }
  return {on_host.size(), on_device.size(), std::move(offsets), pools.blocks(),
          std::move(is_pooled)};
}

}  // namespace

std::size_t Arena::host_bytes() const {
  return std::accumulate(blocks.begin(), blocks.end(), bytes);
}

Arena plan_arena(const Trace& trace, const std::vector<Usage>& usage) {
  Arena packed = lay_out_arena(trace, usage, false);
  if (!device_of(trace).is_cpu()) return packed;
  // A program of very many sizes would pay too much memory for its pools.
  constexpr std::size_t kSpareBytes = std::size_t{16} << 20;
  Arena pooled = lay_out_arena(trace, usage, true);
  return std::move(pooled.host_bytes() <= 2 * packed.bytes + kSpareBytes ? pooled : packed);
}

}  // namespace steppe::detail
