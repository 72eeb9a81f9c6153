// The four index kernels. Each pairs a `direct` operand, which has the index's shape, with an
// `indexed` one, whose place along one dimension the index gives.
#include <algorithm>
#include <cmath>

#include "steppe/backend/calls/index.h"
#include "steppe/backend/cuda/kernels/access.h"
#include "steppe/backend/cuda/kernels/number.h"
#include "steppe/backend/cuda/libraries/libraries.h"

namespace steppe::detail::gpu {
namespace {

// Slot 0 is the direct operand, slot 1 the indexed one, and slot 2 the index.
struct Lookup {
  // Adds the index's part to slot 1, or returns false for a bad index.
  STEPPE_DEVICE bool resolve(Offsets<3>& at) const {
    const int64_t given = index[at.of[2]];
    const int64_t place = given < 0 && wraps_negative ? given + size : given;
    if (!check_index(place, given, size, sink)) return false;
    at.of[1] += place * stride;
    return true;
  }

  const int64_t* index;
  int64_t size, stride;
  bool wraps_negative;
  FaultSink sink;
  int64_t count;
  Indexer<3> indexer;
};

struct MoveArguments {
  void *direct, *indexed;
  bool reads_indexed;
  Lookup lookup;
};

template <class Word>
__global__ void __launch_bounds__(kThreads)
    move_kernel(const __grid_constant__ MoveArguments move) {
  if (first_item() >= move.lookup.count) return;
  auto at = move.lookup.indexer.offsets(first_item());
  const bool is_valid = move.lookup.resolve(at);
  Word& direct = static_cast<Word*>(move.direct)[at.of[0]];
  Word* indexed = static_cast<Word*>(move.indexed) + at.of[1];
  if (move.reads_indexed) {
    Word word{};
    if (is_valid) word = *indexed;
    direct = word;
  } else if (is_valid) {
    *indexed = direct;
  }
}

// Additions are sorted by where they land, so that one thread makes all those of an element, in the
// index's order. A key is that offset in units of `key_stride`, and its value the source's offset.
struct KeyArguments {
  KeyedValues items;
  std::uint64_t bad_key;
  Lookup lookup;
};

__global__ void __launch_bounds__(kThreads) key_kernel(const __grid_constant__ KeyArguments keys) {
  const int64_t i = first_item();
  if (i >= keys.lookup.count) return;
  auto at = keys.lookup.indexer.offsets(i);
  keys.items.keys[i] = keys.lookup.resolve(at) ? at.of[1] : keys.bad_key;
  keys.items.values[i] = at.of[0];
}

// An item adds a whole slice. A frequent key would make one long chain of loads, so each aligned
// chunk of items that has a single key is summed first.
struct AddArguments {
  Elements source, target;
  KeyedValues sorted;
  std::uint64_t bad_key;
  int64_t items, key_stride;
  int64_t chunk;  // a power of two
  void* chunk_sums;
  Divider slice_size;
  Indexer<2> slice;

  STEPPE_DEVICE bool starts_uniform_chunk(int64_t item) const {
    return chunk_sums && (item & (chunk - 1)) == 0 && item + chunk <= items &&
           sorted.keys[item] == sorted.keys[item + chunk - 1];
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads) chunk_kernel(const __grid_constant__ AddArguments add) {
  int64_t chunk = first_item();
  const int64_t element = add.slice_size.split(chunk), first = chunk * add.chunk;
  if (!add.starts_uniform_chunk(first)) return;
  const int64_t offset = add.slice.offsets(element).of[0];
  Number<T> sum(0);
#pragma unroll 4
  for (int64_t item = first; item < first + add.chunk; ++item) {
    sum = sum + Number<T>(add.source.get<T>(add.sorted.values[item] + offset));
  }
  static_cast<T*>(add.chunk_sums)[first_item()] = sum.value;
}

template <class T>
__global__ void __launch_bounds__(kThreads) add_kernel(const __grid_constant__ AddArguments add) {
  int64_t item = first_item();
  const int64_t element = add.slice_size.split(item);
  if (item >= add.items) return;
  const std::uint64_t key = add.sorted.keys[item];
  if (key == add.bad_key || (item > 0 && add.sorted.keys[item - 1] == key)) return;
  const auto at = add.slice.offsets(element);
  const int64_t place = static_cast<int64_t>(key) * add.key_stride + at.of[1];
  Number<T> sum(add.target.get<T>(place));
  while (item < add.items && add.sorted.keys[item] == key) {
    if (add.starts_uniform_chunk(item)) {
      const int64_t row = item / add.chunk * add.slice_size.size;
      sum = sum + Number<T>(static_cast<const T*>(add.chunk_sums)[row + element]);
      item += add.chunk;
    } else {
      sum = sum + Number<T>(add.source.get<T>(add.sorted.values[item++] + at.of[0]));
    }
  }
  add.target.set(place, sum.value);
}

// An index call, with the index spread over the direct operand's shape.
struct Indexing {
  Indexing(const CallOf<kernel::IndexFamily>& call, const View& direct_view,
           const View& indexed_view)
      : params(call.params),
        kernel(call.kernel),
        per_element(kernel == Kernel::gather || kernel == Kernel::scatter),
        direct(direct_view),
        indexed(indexed_view),
        index(call.in.index),
        undirected_strides(indexed.strides) {
    if (!per_element) index = index.along(params.dim, direct.ndim()).broadcast_to(direct.sizes);
    undirected_strides[params.dim] = 0;
  }

  Axes axes(std::uint64_t dim_mask) const {
    return plan_axes(direct.sizes, {direct.strides, undirected_strides, index.strides}, dim_mask);
  }
  int64_t size() const { return indexed.sizes[params.dim]; }
  int64_t stride() const { return indexed.strides[params.dim]; }

  Lookup lookup(const Axes& over, int64_t place_stride) const {
    Lookup result{static_cast<const int64_t*>(index.data),
                  size(),
                  place_stride,
                  params.wraps_negative,
                  fault_sink(kernel),
                  element_count(over)};
    result.indexer.append(over);
    return result;
  }

  IndexParams params;
  Kernel kernel;
  bool per_element;
  View direct, indexed, index;
  Dims undirected_strides;
};

constexpr std::uint64_t kAllDims = ~std::uint64_t{0};

void move(const Indexing& call, bool reads_indexed) {
  Axes axes = call.axes(kAllDims);
  const int64_t width = widen_to_words(axes, call.direct, call.indexed, call.stride());
  const MoveArguments arguments{call.direct.data, call.indexed.data, reads_indexed,
                                call.lookup(axes, call.stride() / width)};
  with_word(width * call.direct.element_bytes(), [&]<class Word>(Word) {
    launch(move_kernel<Word>, ceil_div(arguments.lookup.count, kThreads), arguments);
  });
}

void add(const Indexing& call) {
  // Up to here even a single chain is about as quick as another launch.
  constexpr int64_t kMostUnchunked = 128;
  if (call.direct.numel() == 0) return;
  const std::uint64_t item_dims = call.per_element ? kAllDims : std::uint64_t{1} << call.params.dim;
  const Axes item_axes = call.axes(item_dims), slice_axes = call.axes(~item_dims);
  const int64_t items = element_count(item_axes), slice_size = element_count(slice_axes);
  const int64_t bad_key =
      call.per_element ? extent(call.indexed.sizes, call.indexed.strides) : call.size();

  const Buffer keys(2 * items * sizeof(std::uint64_t)), values(2 * items * sizeof(int64_t));
  const KeyedValues given{keys.data<std::uint64_t>(), values.data<int64_t>()};
  const KeyedValues sorted{given.keys + items, given.values + items};
  launch(key_kernel, ceil_div(items, kThreads),
         {given, static_cast<std::uint64_t>(bad_key),
          call.lookup(item_axes, call.per_element ? call.stride() : 1)});
  sort_by_key(sorted, given, items, std::max(1, ceil_log2(bad_key + 1)));

  with_compute_type(call.direct.dtype, [&]<class T>(T) {
    const int64_t chunk = int64_t{1} << (ceil_log2(items) / 2);
    const int64_t chunks = items > kMostUnchunked ? items / chunk : 0;
    const Buffer chunk_sums(chunks * slice_size * sizeof(T));
    AddArguments arguments{call.direct,
                           call.indexed,
                           sorted,
                           static_cast<std::uint64_t>(bad_key),
                           items,
                           call.per_element ? 1 : call.stride(),
                           chunk,
                           chunk_sums.data(),
                           Divider(slice_size)};
    arguments.slice.append(slice_axes);
    launch(chunk_kernel<T>, ceil_div(chunks * slice_size, kThreads), arguments);
    launch(add_kernel<T>, ceil_div(items * slice_size, kThreads), arguments);
  });
}

void read(const CallOf<kernel::IndexFamily>& call) {
  move({call, call.out.target, call.in.source}, true);
}

void write(const CallOf<kernel::IndexFamily>& call) {
  const Indexing indexing(call, call.in.source, call.out.target);
  indexing.params.accumulates ? add(indexing) : move(indexing, false);
}

}  // namespace

void entry::index_select(const CallOf<kernel::IndexSelect>& call) { read(call); }
void entry::gather(const CallOf<kernel::Gather>& call) { read(call); }
void entry::index_put(const CallOf<kernel::IndexPut>& call) { write(call); }
void entry::scatter(const CallOf<kernel::Scatter>& call) { write(call); }

}  // namespace steppe::detail::gpu
