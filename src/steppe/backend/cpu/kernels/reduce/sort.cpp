// Each element becomes one int64 item: a key that orders as its value does, above its position. So
// no two items are equal, any sort of them is stable, and repeated values cost nothing extra.

#include "steppe/backend/calls/sort.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/kernels/reduce/quicksort.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using Keys = Vec<int64_t>;
constexpr int64_t kKeyLanes = kLanes<int64_t>;

// An operand as row-major memory of one dtype, which is a copy only if it must be.
class SortedRows {
 public:
  SortedRows(const Operand& operand, DType dtype, bool is_input) : data_(operand.data) {
    if (!operand.present() || (operand.dtype == dtype && is_row_major(operand))) return;
    copy_.emplace(operand, dtype);
    data_ = (is_input ? copy_->read() : copy_->uninitialized()).data;
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }
  void write_back() const {
    if (copy_) copy_->write_back();
  }

 private:
  void* data_;
  std::optional<DenseCopy> copy_;
};

// A dtype of 4 or 8 bytes that holds every value exactly.
DType working_dtype(DType dtype) {
  if (element_size(dtype) >= 4) return dtype;
  return is_floating(dtype) ? DType::Float32 : DType::Int32;
}

int bit_count(std::uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

// Sorts lines whose elements have the size of Bits.
template <class Bits>
struct LineSorter {
  static constexpr int64_t kLargest = std::numeric_limits<Bits>::max();
  static constexpr int64_t kInfinityBits = sizeof(Bits) == 4 ? 0x7F800000 : 0x7FF0000000000000;

  HWY_INLINE Keys keys(const Bits* elements, int64_t count) const {
    const auto loaded = load_first(hn::Rebind<Bits, Tag<int64_t>>(), elements, count);
    Keys key;
    if constexpr (sizeof(Bits) == 4) {
      key = hn::PromoteTo(Tag<int64_t>(), loaded);
    } else {
      key = loaded;
    }
    if (floating) {
      const Keys size = key & kLargest;
      key = select(size > kInfinityBits, kInfinityBits + 1, select(key < 0, -size, size));
    }
    return key ^ flip;
  }

  // Makes the keys in `items` into items, and returns how many of their low bits did not fit.
  int pack(int64_t* items, int64_t count, const int64_t* positions) const {
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (int64_t i = 0; i < count; ++i) {
      least = std::min(least, items[i]);
      most = std::max(most, items[i]);
    }
    const auto base = static_cast<std::uint64_t>(least);
    const int range_bits = bit_count(static_cast<std::uint64_t>(most) - base);
    const int dropped = std::max(range_bits + position_bits - 62, 0);
    for (int64_t i = 0; i < count; ++i) {
      const std::uint64_t key = (static_cast<std::uint64_t>(items[i]) - base) >> dropped;
      items[i] = static_cast<int64_t>(key << position_bits) | (positions ? positions[i] : i);
    }
    return dropped;
  }

  // Items whose shortened keys tie are sorted again, by keys that now span a small range.
  void resolve_ties(const Bits* line, int64_t* items, int64_t* spare, int64_t begin,
                    int64_t end) const {
    for (int64_t stop = begin + 1; begin < end; begin = stop++) {
      while (stop < end && (items[stop] ^ items[begin]) <= position_mask()) ++stop;
      const int64_t count = stop - begin;
      if (count == 1) continue;
      int64_t* run = items + begin;
      bool all_equal = true;
      for (int64_t i = 0; i < count; ++i) {
        spare[i] = run[i] & position_mask();
        all_equal &= line[spare[i]] == line[spare[0]];
      }
      if (!all_equal) {
        for (int64_t i = 0; i < count; ++i) run[i] = hn::GetLane(keys(line + spare[i], 1).raw);
      } else if (std::is_sorted(spare, spare + count)) {
        continue;
      }
      const int dropped = all_equal ? 0 : pack(run, count, spare);
      quicksort(run, spare, count, 0, count);
      if (dropped > 0) resolve_ties(line, run, spare, 0, count);
    }
  }

  // For whole numbers in a narrow range, such as labels and bytes. Otherwise it returns false.
  bool sort_by_counting(int64_t* items, int64_t* spare) const {
    constexpr int64_t kMostKeys = 4096;
    if (floating || 4 * (last - first) < length) return false;
    const int shift = position_bits;
    const int64_t count = length, allowed = std::min(kMostKeys, count / 2);
    int64_t least = items[0] >> shift, most = least;
    for (int64_t i = 0; i < count; ++i) {
      least = std::min(least, items[i] >> shift);
      most = std::max(most, items[i] >> shift);
      if (most - least >= allowed) return false;
    }
    int64_t starts[kMostKeys + 1];
    std::fill_n(starts, most - least + 2, 0);
    for (int64_t i = 0; i < count; ++i) ++starts[(items[i] >> shift) - least + 1];
    std::partial_sum(starts, starts + (most - least + 1), starts);
    for (int64_t i = 0; i < count; ++i) spare[starts[(items[i] >> shift) - least]++] = items[i];
    std::copy_n(spare, count, items);
    return true;
  }

  // `items` has room for whole vectors.
  void order(const Bits* line, int64_t* items, int64_t* spare) const {
    const bool keys_fit = 8 * sizeof(Bits) + position_bits <= 64;
    Keys positions = hn::Iota(Tag<int64_t>(), 0);
    for (int64_t i = 0; i < length; i += kKeyLanes, positions = positions + kKeyLanes) {
      const Keys key = keys(line + i, std::min(kKeyLanes, length - i));
      (keys_fit ? Keys(hn::ShiftLeftSame(key.raw, position_bits)) | positions : key)
          .store(items + i);
    }
    const int dropped = keys_fit ? 0 : pack(items, length, nullptr);
    // The test stops at the first fall, which short lines would feel as a mispredicted branch.
    constexpr int64_t kWorthATest = 64;
    if (length < kWorthATest ||
        !(std::is_sorted(items, items + length) || sort_by_counting(items, spare))) {
      quicksort(items, spare, length, first, last);
    }
    if (dropped == 0) return;
    // The ties of the two ends may lie anywhere beyond them.
    const int64_t floor = items[first] & ~position_mask();
    const int64_t ceiling = (items[last - 1] | position_mask()) + 1;
    resolve_ties(
        line, items, spare, first > 0 ? partition(items, spare, first, floor) : 0,
        last < length ? last + partition(items + last, spare, length - last, ceiling) : last);
  }

  void run(const Bits* source, Bits* values, int64_t* positions, int64_t lines) const {
    constexpr int64_t kPassesOfWork = 8;
    parallel_for(lines, grain_for(kPassesOfWork * (length + kKeyLanes)),
                 [&](int64_t row, int64_t end) {
                   const Scratch<int64_t> items(round_up(length, kKeyLanes)), spare(length);
                   const int64_t count = last - first, mask = position_mask();
                   const int64_t* ordered = items.data() + first;
                   for (; row < end; ++row) {
                     const Bits* line = source + row * length;
                     order(line, items.data(), spare.data());
                     for (int64_t i = 0; i < count; ++i) {
                       const int64_t position = ordered[i] & mask;
                       positions[row * count + i] = position;
                       if (values) values[row * count + i] = line[position];
                     }
                   }
                 });
  }

  int64_t position_mask() const { return (int64_t{1} << position_bits) - 1; }

  int64_t length, first, last;
  int position_bits;
  bool floating;
  int64_t flip;  // all ones for a descending order
};

// Each line is one element, broadcast, and so is in order already.
void copy_in_order(const CallOf<kernel::Sort>& call, int64_t first) {
  Operand source = call.in.source, ranks = call.out.positions;
  source.sizes = ranks.sizes;
  source.numel = ranks.numel;
  if (call.out.values.present()) copy_operand(call.out.values, source);
  const int64_t count = ranks.sizes[ranks.ndim - 1];
  const Scratch<int64_t> line(count);
  std::iota(line.data(), line.data() + count, first);
  Dims strides(ranks.ndim, 0);
  strides.back() = 1;
  ranks.data = line.data();
  ranks.strides = strides.data();
  copy_operand(call.out.positions, ranks);
}

// Every lane halves its range at each step, so all take the same number of steps. Several vectors
// go together, to hide the time that a gather takes.
template <class T>
void search_line(hwy::MakeSigned<T>* positions, const T* values, int64_t count, const T* boundaries,
                 int64_t length, bool right) {
  using Index = hwy::MakeSigned<T>;
  constexpr int64_t kTogether = 4;
  for (int64_t start = 0; start < count; start += kTogether * kLanes<T>) {
    const int64_t vectors = std::min(kTogether, ceil_div(count - start, kLanes<T>));
    const auto lanes = [&](int64_t v) {
      return std::min(kLanes<T>, count - start - v * kLanes<T>);
    };
    Vec<T> x[kTogether];
    Vec<Index> passed[kTogether];
    for (int64_t v = 0; v < vectors; ++v) {
      x[v] = Vec<T>::load_first(values + start + v * kLanes<T>, lanes(v));
      passed[v] = 0;
    }
    for (int64_t left = length; left > 0;) {
      const int64_t step = std::max<int64_t>(left / 2, 1);
      for (int64_t v = 0; v < vectors; ++v) {
        const Vec<T> probe = hn::GatherIndex(Tag<T>(), boundaries + step - 1, passed[v].raw);
        const Mask<T> beyond = (right ? probe <= x[v] : probe < x[v]) | isnan(x[v]);
        passed[v] = select(beyond.template as<Index>(), passed[v] + Index(step), passed[v]);
      }
      left -= step;
    }
    for (int64_t v = 0; v < vectors; ++v) {
      passed[v].store_first(positions + start + v * kLanes<T>, lanes(v));
    }
  }
}

}  // namespace

void sort(const CallOf<kernel::Sort>& call) {
  const SortParams& params = call.params;
  const Operand &input = call.in.source, &indices = call.out.positions;
  if (indices.numel == 0) return;
  if (input.strides[input.ndim - 1] == 0) return copy_in_order(call, params.first);
  const DType dtype = working_dtype(input.dtype);
  const int64_t length = input.sizes[input.ndim - 1];
  const SortedRows source(input, dtype, true), values(call.out.values, dtype, false);
  const SortedRows positions(indices, DType::Int64, false);
  const auto run = [&]<class Bits>(Bits) {
    const LineSorter<Bits> sorter{length,
                                  params.first,
                                  params.first + indices.sizes[indices.ndim - 1],
                                  bit_count(length - 1),
                                  is_floating(dtype),
                                  params.descending ? -1 : 0};
    sorter.run(source.as<Bits>(), values.as<Bits>(), positions.as<int64_t>(), input.numel / length);
  };
  element_size(dtype) == 4 ? run(std::int32_t()) : run(int64_t());
  values.write_back();
  positions.write_back();
}

void searchsorted(const CallOf<kernel::SearchSorted>& call) {
  const bool right = call.params.right;
  const Operand &sorted = call.in.boundaries, &wanted = call.in.values;
  if (wanted.numel == 0) return;
  const int64_t length = sorted.sizes[sorted.ndim - 1];
  const int64_t count = sorted.ndim == 1 ? wanted.numel : wanted.sizes[wanted.ndim - 1];
  const DType wide = is_floating(sorted.dtype) ? DType::Float64 : DType::Int64;
  const DType dtype = length > INT32_MAX ? wide : working_dtype(sorted.dtype);
  const SortedRows boundaries(sorted, dtype, true), values(wanted, dtype, true);
  const SortedRows positions(call.out.positions,
                             element_size(dtype) == 4 ? DType::Int32 : DType::Int64, false);
  const auto run = [&]<class T>(T) {
    parallel_for(wanted.numel, grain_for(2 * int64_t{bit_count(length)}),
                 [&](int64_t i, int64_t end) {
                   for (int64_t row = i / count; i < end; ++row) {
                     const int64_t stop = std::min(end, (row + 1) * count);
                     search_line(positions.as<hwy::MakeSigned<T>>() + i, values.as<T>() + i,
                                 stop - i, boundaries.as<T>() + row * length, length, right);
                     i = stop;
                   }
                 });
  };
  if (dtype == DType::Float32) run(float());
  if (dtype == DType::Float64) run(double());
  if (dtype == DType::Int32) run(std::int32_t());
  if (dtype == DType::Int64) run(int64_t());
  positions.write_back();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
