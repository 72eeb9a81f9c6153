#pragma once

#include <initializer_list>

#include "steppe/backend/cuda/memory.h"
#include "steppe/backend/cuda/runtime.h"
#include "steppe/backend/kernel.h"

// Host-side geometry: operands that can be reshaped, and the axes that kernels loop over.
namespace steppe::detail::gpu {

// An operand that owns its sizes and strides.
struct View {
  View() = default;
  View(const Operand& operand);
  View(void* first, DType type, IntList view_sizes, IntList view_strides)
      : data(first), dtype(type), sizes(view_sizes), strides(view_strides) {}

  int ndim() const { return static_cast<int>(sizes.size()); }
  int64_t numel() const;
  int64_t element_bytes() const { return element_size(dtype); }
  bool is_aligned(int64_t bytes) const {
    return reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
  }

  // The dimension with the least stride, of those along which the address changes, or -1.
  int fastest_dim() const;

  View broadcast_to(IntList target) const;
  // With repeated dimensions cut to size 1.
  View without_repeats() const;
  View narrowed(int dim, int64_t start, int64_t length) const;
  View transposed(int a, int b) const;
  // A 1-d view as dimension `dim` of `rank`.
  View along(int dim, int rank) const;

  void* data = nullptr;
  DType dtype = DType::Float32;
  bool on_host = false;
  Dims sizes, strides;
};

// A 0-d host operand that borrows `value`.
View host_number(const double& value);

// Dense strides that keep the order of `model`'s dimensions in memory.
Dims dense_strides_like(IntList sizes, IntList model);

// A view that may own its device memory.
struct Staged : View {
  explicit Staged(const View& borrowed) : View(borrowed) {}
  Staged(DType type, IntList dense_sizes, IntList dense_strides);

  bool is_temporary() const { return memory.data() != nullptr; }

  Buffer memory;
};

// `source` itself if it has these dense strides, or else a copy that does.
Staged with_strides(const View& source, IntList strides);
Staged row_major(const View& source);
// Somewhere to write what `target` is to hold, with these dense strides, and the way back from it.
Staged stand_in(const View& target, IntList strides);
void write_back(const View& target, const Staged& stand_in);

// `source`, which has the model's shape, or a transposed copy if reading it in the model's order
// would waste most of each memory transaction.
Staged readable_beside(const View& model, const View& source);

// Every block has this many threads.
inline constexpr int kBlockBits = 8, kWarpBits = 5;
inline constexpr int kThreads = 1 << kBlockBits;

// Four float32 values make a 16-byte access.
inline constexpr int kPackWidth = 4;

// A loop moves up to this many offsets at once. Each has its slot.
inline constexpr int kSlots = 4;

struct Axis {
  int64_t size;
  int64_t strides[kSlots];
};

// Innermost first.
using Axes = SmallVector<Axis, 8>;

// The LoopPlan of the dimensions in `dim_mask`, in the form that kernels are given. There is always
// one axis, if only of size 1. An empty list of strides stands for zeros.
Axes plan_axes(IntList sizes, std::initializer_list<IntList> strides,
               std::uint64_t dim_mask = ~std::uint64_t{0});

int64_t element_count(const Axes& axes);

// Whether a slot's elements can be moved in aligned packs of `width` along the first axis.
bool moves_in_packs(const Axes& axes, int slot, const View& operand, int64_t width);
// Makes the first axis count packs.
void count_in_packs(Axes& axes, int64_t width);

// Restates the axes in the widest words, up to 16 bytes, that both of the first two slots can move
// along the first axis, and returns how many elements make a word. The word must also divide
// `other_stride`. Later slots must not move along the first axis.
int64_t widen_to_words(Axes& axes, const View& first, const View& second, int64_t other_stride = 0);

inline int ceil_log2(int64_t value) {
  int bits = 0;
  while ((int64_t{1} << bits) < value) ++bits;
  return bits;
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace steppe::detail::gpu
