#include "steppe/backend/cpu/kernels/loops/blocks.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/tiling.h"
#include "steppe/backend/cpu/kernels/reduce/block_sums.h"
#include "steppe/backend/cpu/kernels/reduce/reduce_blocks.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Rows this long are cheaper to run one by one, where they lie, than to gather.
constexpr int64_t kLongRow = 64;

bool is_line(const Box& box) {
  return box.rank == 0 ||
         (box.rank == 1 && box.axes[0].source_stride == 1 && box.axes[0].target_stride == 1);
}

// What is decided once for all tiles.
struct Job {
  std::span<const Operand> operands;
  std::span<const DType> block_types;
  int output_count;
  const LoopPlan& plan;
  const Tiling& tiling;
  int64_t widest_element;
  int row_axis = 0;  // if not 0, a tile has only this axis and axis 0, and is run a row at a time

  bool has_block_bits(int k) const {
    return k < output_count ? same_bits(block_types[k], operands[k].dtype)
                            : same_bits(operands[k].dtype, block_types[k]);
  }

  // Whether the body can work on the operand where it lies.
  bool is_direct(int k) const {
    if (!has_block_bits(k)) return false;
    if (row_axis != 0) return plan.stride(0, k) == 1;
    int64_t expected = 1;
    for (int axis = 0; axis < tiling.rank(); ++axis) {
      if (plan.stride(axis, k) != expected) return false;
      if (axis + 1 < tiling.rank() && tiling.extent(axis) < plan.size(axis)) return false;
      expected *= plan.size(axis);
    }
    return true;
  }

  // Goes by rows if that spares the staging of an operand which changes from row to row.
  void choose_rows() {
    const int last = tiling.rank() - 1;
    if (last == 0 || tiling.extent(0) < kLongRow) return;
    if (tiling.extent(0) * tiling.extent(last) != tiling.capacity()) return;
    for (int k = 0; k < plan.operand_count(); ++k) {
      if (has_block_bits(k) && plan.stride(0, k) == 1 && plan.stride(last, k) != 0 &&
          !is_direct(k)) {
        row_axis = last;
        return;
      }
    }
  }
};

// One thread's view of one operand.
struct Slot {
  std::byte* buffer;  // null for a direct operand
  int64_t row_bytes = 0;
  // What the buffer holds, so that an operand which repeats is staged once.
  int64_t offset = -1, count = 0;
  std::uint64_t cut_axes = 0;
};

class TileRunner {
 public:
  TileRunner(const Job& job, int64_t first_tile)
      : job_(job),
        cursor_(job.plan, job.tiling, first_tile),
        // The odd cache line keeps the buffers from sharing cache sets.
        buffer_bytes_(round_up(job.tiling.capacity() * job.widest_element, 64) + 64),
        memory_(buffer_bytes_ * (job.plan.operand_count() + 1)),
        blocks_(job.operands.size()) {
    for (int k = 0; k < job.plan.operand_count(); ++k) {
      slots_.push_back({job.is_direct(k) ? nullptr : memory_.data() + (k + 1) * buffer_bytes_});
    }
  }

  void run_next(BlockBody body) {
    measure_tile();
    for (int k = 0; k < job_.plan.operand_count(); ++k) prepare(k);
    if (job_.row_axis == 0) {
      body(blocks_.data(), count_);
    } else {
      run_rows(body);
    }
    for (int k = 0; k < job_.output_count; ++k) {
      if (slots_[k].buffer) write_back(k);
    }
    cursor_.advance();
  }

 private:
  void measure_tile() {
    const int last = job_.tiling.rank() - 1;
    count_ = cursor_.extent(last);
    // A tile that is cut only along its last axis is a prefix of a full one.
    cut_axes_ = 0;
    for (int axis = 0; axis < last; ++axis) {
      count_ *= cursor_.extent(axis);
      if (cursor_.extent(axis) < job_.tiling.extent(axis)) cut_axes_ |= std::uint64_t{1} << axis;
    }
  }

  std::byte* address(int k) const {
    const Operand& operand = job_.operands[k];
    return operand.as<std::byte>() + cursor_.offset(k) * element_size(operand.dtype);
  }

  void prepare(int k) {
    Slot& slot = slots_[k];
    blocks_[k] = slot.buffer ? slot.buffer : address(k);
    if (job_.row_axis != 0) {
      slot.row_bytes = (slot.buffer ? cursor_.extent(0) : job_.plan.stride(job_.row_axis, k)) *
                       element_size(job_.block_types[k]);
    }
    if (!slot.buffer || k < job_.output_count) return;
    if (slot.offset == cursor_.offset(k) && slot.cut_axes == cut_axes_ && slot.count >= count_) {
      return;
    }
    Box box;
    for (int axis = 0; axis < job_.tiling.rank(); ++axis) {
      box.add(cursor_.extent(axis), box.count, job_.plan.stride(axis, k));
    }
    stage(slot.buffer, job_.block_types[k], address(k), job_.operands[k].dtype, box, spare());
    slot.offset = cursor_.offset(k);
    slot.cut_axes = cut_axes_;
    slot.count = count_;
  }

  void run_rows(BlockBody body) {
    constexpr int64_t kCachedBytes = int64_t{8} << 20;
    const int64_t length = cursor_.extent(0);
    const bool prefetches =
        job_.tiling.is_crosswise() && job_.plan.numel() * job_.widest_element >= kCachedBytes;
    for (int64_t rows_left = cursor_.extent(job_.row_axis);;) {
      if (prefetches) prefetch_rows(length);
      body(blocks_.data(), length);
      if (--rows_left == 0) return;
      for (std::size_t k = 0; k < slots_.size(); ++k) {
        blocks_[k] = static_cast<std::byte*>(blocks_[k]) + slots_[k].row_bytes;
      }
    }
  }

  // The rows of a crosswise tile end before the hardware's prefetchers have noticed them.
  void prefetch_rows(int64_t length) const {
    for (std::size_t k = 0; k < slots_.size(); ++k) {
      if (slots_[k].buffer) continue;
      const int64_t bytes = length * element_size(job_.block_types[k]);
      for (int64_t at = 0; at < bytes; at += kCacheLine) prefetch_ahead(blocks_[k], bytes + at);
    }
  }

  void write_back(int k) {
    Box box;
    for (int axis = 0; axis < job_.tiling.rank(); ++axis) {
      box.add(cursor_.extent(axis), job_.plan.stride(axis, k), box.count);
    }
    const DType dtype = job_.operands[k].dtype;
    const std::byte* values = slots_[k].buffer;
    if (is_line(box)) return convert(address(k), dtype, values, job_.block_types[k], count_);
    if (!job_.has_block_bits(k)) {
      convert(spare(), dtype, values, job_.block_types[k], count_);
      values = spare();
    }
    move_box(address(k), values, box, element_size(dtype));
  }

  std::byte* spare() const { return memory_.data(); }

  const Job& job_;
  TileCursor cursor_;
  int64_t buffer_bytes_;
  Scratch<std::byte, 42 * 1024> memory_;
  SmallVector<Slot, 4> slots_;
  SmallVector<void*, 4> blocks_;
  int64_t count_ = 0;
  std::uint64_t cut_axes_ = 0;
};

template <class Body>
void with_job(std::span<const Operand> operands, std::span<const DType> block_types,
              int output_count, const Body& body) {
  if (operands[0].numel == 0) return;
  int64_t widest = 1;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    widest = std::max(widest, element_size(block_types[k]));
    // A single element is converted before it is spread.
    if (operands[k].numel > 1) widest = std::max(widest, element_size(operands[k].dtype));
  }
  const LoopPlan plan(operands);
  const Tiling tiling = Tiling::for_elements(plan, widest);
  Job job{operands, block_types, output_count, plan, tiling, widest};
  job.choose_rows();
  body(job);
}

template <class Body>
void for_each_tile(const Job& job, int64_t cost, const Body& body) {
  const int64_t tiles = job.tiling.tile_count();
  const int64_t grain = grain_for(ceil_div(job.plan.numel(), tiles) * cost);
  parallel_for(tiles, grain, [&](int64_t begin, int64_t end) {
    TileRunner runner(job, begin);
    for (int64_t tile = begin; tile < end; ++tile) body(runner, tile);
  });
}

}  // namespace

void stage(void* block, DType block_type, const void* source, DType source_dtype, const Box& box,
           void* spare) {
  if (same_bits(source_dtype, block_type)) {
    return move_box(block, source, box, element_size(block_type));
  }
  if (box.rank <= 1) {
    const int64_t stride = box.rank == 1 ? box.axes[0].source_stride : 1;
    return convert(block, block_type, 1, source, source_dtype, stride, box.count);
  }
  move_box(spare, source, box, element_size(source_dtype));
  convert(block, block_type, spare, source_dtype, box.count);
}

void stage_small(void* block, DType block_type, const Operand& source, const Operand& result) {
  if (source.numel == 1) {
    // The commonest case of all is a number in a float32 op.
    if (source.dtype == DType::Float64 && block_type == DType::Float32) {
      const auto value = static_cast<float>(*source.as<double>());
      return fill(block, &value, result.numel, sizeof(value));
    }
    if (source.dtype == block_type) {
      return fill(block, source.data, result.numel, element_size(block_type));
    }
    return convert(block, block_type, 1, source.data, source.dtype, 0, result.numel);
  }
  Box box;
  for (int from_last = 0; from_last < result.ndim; ++from_last) {
    box.add(result.sizes[result.ndim - 1 - from_last], box.count,
            broadcast_stride(source, from_last));
  }
  alignas(64) std::byte spare[kSmallCount * 8];
  stage(block, block_type, source.data, source.dtype, box, spare);
}

void for_each_block(std::span<const Operand> operands, std::span<const DType> block_types,
                    int output_count, int64_t cost, BlockBody body) {
  with_job(operands, block_types, output_count, [&](const Job& job) {
    for_each_tile(job, cost, [&](TileRunner& runner, int64_t /*tile*/) { runner.run_next(body); });
  });
}

double sum_over_blocks(std::span<const Operand> operands, std::span<const DType> block_types,
                       int output_count, int64_t cost, BlockTerm body) {
  double total = 0;
  with_job(operands, block_types, output_count, [&](const Job& job) {
    const Scratch<double> sums(job.tiling.tile_count());
    for_each_tile(job, cost, [&](TileRunner& runner, int64_t tile) {
      double sum = 0;
      runner.run_next([&](void* const* blocks, int64_t count) { sum += body(blocks, count); });
      sums[tile] = sum;
    });
    total = sum_of(sums.data(), job.tiling.tile_count());
  });
  return total;
}

double sum_of(const double* terms, int64_t count) {
  double sum = 0;
  reducer_for(Reduction::Sum, DType::Float64).along_rows(&sum, {terms, count, 1, count}, nullptr);
  return sum;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
