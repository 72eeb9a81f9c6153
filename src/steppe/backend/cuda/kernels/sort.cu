// Kernel::sort. All elements are ordered by value and then, stably, by line.
#include "steppe/backend/calls/sort.h"

#include <cstring>

#include "steppe/backend/cuda/kernels/access.h"
#include "steppe/backend/cuda/libraries/libraries.h"

namespace steppe::detail::gpu {
namespace {

constexpr int key_bits(DType dtype) { return element_size(dtype) == 8 ? 64 : 32; }

template <class Bits, class T>
STEPPE_DEVICE Bits ordered_bits(T value) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  if (value != value) return ~Bits{0};
  if (value == 0) return kSign;
  Bits bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits & kSign ? ~bits : bits | kSign;
}

// A number whose low key_bits order as the element does.
STEPPE_DEVICE std::uint64_t key_of(const Elements& source, int64_t offset) {
  switch (source.dtype) {
    case DType::Float64: return ordered_bits<std::uint64_t>(source.get<double>(offset));
    case DType::Float32:
    case DType::Float16:
    case DType::BFloat16: return ordered_bits<std::uint32_t>(source.get<float>(offset));
    case DType::Int64: return source.get<int64_t>(offset) ^ std::uint64_t{1} << 63;
    default: return source.get<int64_t>(offset) - int64_t{INT32_MIN};
  }
}

struct KeyArguments {
  Elements source;  // absent for the keys that are the lines' numbers
  KeyedValues items;
  std::uint64_t flip;
  int64_t count;
  Divider length;
};

__global__ void __launch_bounds__(kThreads) key_kernel(const KeyArguments job) {
  const int64_t i = first_item();
  if (i >= job.count) return;
  if (job.source.data) {
    job.items.keys[i] = key_of(job.source, i) ^ job.flip;
    job.items.values[i] = i;
  } else {
    job.items.keys[i] = job.length.quotient(job.items.values[i]);
  }
}

struct PickArguments {
  const int64_t* order;
  const void* source;
  void* values;
  int64_t* positions;
  int64_t count, length, first;
  Divider kept;
};

template <class Word>
__global__ void __launch_bounds__(kThreads) pick_kernel(const PickArguments pick) {
  const int64_t i = first_item();
  if (i >= pick.count) return;
  int64_t line = i;
  const int64_t rank = pick.first + pick.kept.split(line);
  const int64_t from = pick.order[line * pick.length + rank];
  pick.positions[i] = from - line * pick.length;
  if (pick.values) static_cast<Word*>(pick.values)[i] = static_cast<const Word*>(pick.source)[from];
}

struct SearchArguments {
  Elements boundaries, values, positions;
  int64_t count, length, line_stride;
  Divider per_line;
  bool counts_equal;
};

template <class T>
__global__ void __launch_bounds__(kThreads) search_kernel(const SearchArguments search) {
  const int64_t i = first_item();
  if (i >= search.count) return;
  const T value = search.values.get<T>(i);
  const int64_t start = search.per_line.quotient(i) * search.line_stride;
  int64_t low = 0;
  for (int64_t high = search.length; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    const T boundary = search.boundaries.get<T>(start + middle);
    if (value != value || (search.counts_equal ? boundary <= value : boundary < value)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  search.positions.set(i, low);
}

Staged row_major_stand_in(const View& target) {
  return target.data ? stand_in(target, contiguous_strides(target.sizes)) : Staged(target);
}

}  // namespace

void entry::sort(const CallOf<kernel::Sort>& call) {
  if (call.out.positions.numel == 0) return;
  const SortParams& params = call.params;
  const Staged source = row_major(call.in.source);
  const int64_t count = source.numel(), length = source.sizes.back();
  const Buffer keys(2 * count * sizeof(std::uint64_t)), places(2 * count * sizeof(int64_t));
  KeyedValues items{keys.data<std::uint64_t>(), places.data<int64_t>()};
  KeyedValues spare{items.keys + count, items.values + count};
  const std::uint64_t flip = params.descending ? ~std::uint64_t{0} : 0;
  const auto order_by = [&](Elements keyed, int bits) {
    launch(key_kernel, ceil_div(count, kThreads), {keyed, items, flip, count, Divider(length)});
    sort_by_key(spare, items, count, bits);
    std::swap(items, spare);
  };
  order_by(source, key_bits(source.dtype));
  if (count > length) order_by({}, ceil_log2(count / length));

  const Staged values = row_major_stand_in(call.out.values);
  const Staged positions = row_major_stand_in(call.out.positions);
  const PickArguments pick{
      items.values,      source.data, values.data,  static_cast<int64_t*>(positions.data),
      positions.numel(), length,      params.first, Divider(positions.sizes.back())};
  with_word(source.element_bytes(), [&]<class Word>(Word) {
    launch(pick_kernel<Word>, ceil_div(pick.count, kThreads), pick);
  });
  write_back(call.out.values, values);
  write_back(call.out.positions, positions);
}

void entry::searchsorted(const CallOf<kernel::SearchSorted>& call) {
  if (call.out.positions.numel == 0) return;
  const Staged boundaries = row_major(call.in.boundaries), values = row_major(call.in.values);
  const Staged positions = row_major_stand_in(call.out.positions);
  const int64_t length = boundaries.sizes.back();
  const SearchArguments arguments{boundaries,
                                  values,
                                  positions,
                                  values.numel(),
                                  length,
                                  boundaries.ndim() > 1 ? length : 0,
                                  Divider(values.sizes.back()),
                                  call.params.right};
  launch(is_floating(values.dtype) ? search_kernel<double> : search_kernel<int64_t>,
         ceil_div(arguments.count, kThreads), arguments);
  write_back(call.out.positions, positions);
}

}  // namespace steppe::detail::gpu
