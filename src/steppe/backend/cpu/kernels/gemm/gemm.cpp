#include "steppe/backend/cpu/kernels/gemm/gemm.h"

#include <algorithm>
#include <type_traits>

#include "steppe/backend/cpu/kernels/bfloat16/product.h"
#include "steppe/backend/cpu/kernels/gemm/narrow.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/kernels/gemm/thin.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/features.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// The least of any CPU. Choices that bear on a result's bits take this, and not the CPU's own.
constexpr int64_t kL1Bytes = 32768;
constexpr int64_t kMostGroupColumns = 512;
// Rounding error grows with the number of blocks added in a row, so longer sums are cut into spans.
constexpr int64_t kBlocksPerSpan = 256;

// An integer scale wraps, as the sums do.
template <class T>
T scale_as(double scale) {
  return static_cast<T>(static_cast<std::conditional_t<std::is_integral_v<T>, int64_t, T>>(scale));
}

void transpose(Product& p, BatchAxes& batch) {
  p.transpose();
  for (BatchAxis& axis : batch) std::swap(axis.a, axis.b);
}

void advance(Product& p, const BatchAxis& axis, int64_t steps) {
  p.c.data += steps * axis.c * p.c.element_bytes;
  p.a.data += steps * axis.a * p.a.element_bytes;
  p.b.data += steps * axis.b * p.b.element_bytes;
  p.addend.data += steps * axis.addend * p.addend.element_bytes;
}

// Products that share `b` are one taller product, which packs it once.
void fold_batch_into_rows(Product& p, BatchAxes& batch) {
  for (std::size_t i = batch.size(); i-- > 0;) {
    BatchAxis& axis = batch[i];
    if (axis.b != 0) continue;
    if (axis.c == p.rows * p.c.row_stride && axis.a == p.rows * p.a.row_stride &&
        axis.addend == p.rows * p.addend.row_stride) {
      p.rows *= std::exchange(axis.size, 1);
    } else if (axis.size > p.rows && p.rows < kPanelRows) {
      std::swap(axis.size, p.rows);
      std::swap(axis.c, p.c.row_stride);
      std::swap(axis.a, p.a.row_stride);
      std::swap(axis.addend, p.addend.row_stride);
    }
    if (axis.size == 1) batch.erase(i);
  }
}

// Neighbouring axes that continue each other in every operand are one longer axis.
void merge_axes(BatchAxes& batch) {
  for (std::size_t i = batch.size(); i-- > 1;) {
    const BatchAxis& outer = batch[i - 1];
    BatchAxis& inner = batch[i];
    if (outer.c == inner.size * inner.c && outer.a == inner.size * inner.a &&
        outer.b == inner.size * inner.b && outer.addend == inner.size * inner.addend) {
      inner.size *= outer.size;
      batch.erase(i - 1);
    }
  }
}

// The stride along a single element is free, and 1 is the one that needs no packing.
void relax_strides(Product& p) {
  if (p.rows == 1) p.c.row_stride = p.a.row_stride = p.addend.row_stride = 1;
  if (p.columns == 1) p.c.column_stride = p.b.column_stride = p.addend.column_stride = 1;
  if (p.depth == 1) p.a.column_stride = p.b.row_stride = 1;
}

// Whether walking the depth of `a` in place would miss the cache at every step.
template <class T>
bool is_scattered(int64_t depth_stride, int64_t depth) {
  const int64_t step = depth_stride * static_cast<int64_t>(sizeof(T));
  return depth > 16 && step > 256 && step * depth > kL1Bytes;
}

// Estimated cycles with vectors along the columns. Transposing costs a cycle for four elements.
template <class T>
double cycles_along(int64_t rows, int64_t columns, int64_t depth, int64_t a_depth_stride,
                    int64_t b_column_stride, int64_t c_column_stride) {
  constexpr double kTransposing = 4.0 / kLanes<T>;
  constexpr double kReading = 1.0 / kLanes<T>;
  const auto m = static_cast<double>(rows);
  const auto n = static_cast<double>(columns);
  const auto k = static_cast<double>(depth);
  return product_cycles<T>(rows, columns, depth) +
         m * k * (is_scattered<T>(a_depth_stride, depth) ? kTransposing : 0) +
         k * n * (b_column_stride == 1 ? kReading : kTransposing) +
         m * n * (c_column_stride == 1 ? 0 : 1.5 * kTransposing);
}

// Whether vectors should run along the depth, because one side of the result is too short for them.
template <class T>
bool suits_dots(const Product& p) {
  const auto [few, many] = std::minmax(p.rows, p.columns);
  if (p.depth < few * kLanes<T>) return false;
  if (many <= 4) return true;
  const bool wide = p.rows < p.columns;
  if ((wide ? p.b.column_stride : p.a.row_stride) == 1) return false;
  if (few <= 4) return true;
  const bool cheap_to_gather = many >= 4 * few || (wide ? p.a.column_stride : p.b.row_stride) == 1;
  return std::is_floating_point_v<T> && 4 * few <= 3 * kLanes<T> && cheap_to_gather;
}

// Of the two operands and the result.
int64_t elements_of(const Product& p) {
  return (p.rows + p.columns) * p.depth + p.rows * p.columns;
}

// How one product is cut into blocks, and which operands pass through working memory. Only `dots`
// and `depth_block` bear on the result's bits.
template <class T>
class GemmPlan {
 public:
  // Turns the product to the orientation that costs less.
  GemmPlan(Product& p, BatchAxes& batch) {
    const double as_given = cycles_along<T>(p.rows, p.columns, p.depth, p.a.column_stride,
                                            p.b.column_stride, p.c.column_stride);
    const double turned =
        cycles_along<T>(p.columns, p.rows, p.depth, p.b.row_stride, p.a.row_stride, p.c.row_stride);
    dots_ = suits_dots<T>(p);
    if (dots_ ? p.rows < p.columns : turned < as_given) transpose(p, batch);
    constexpr double kCallCycles = 64;
    cycles_ = kCallCycles + (dots_ ? 2 * product_cycles<T>(p.rows, p.depth, p.columns) / 3
                                   : std::min(as_given, turned));
    // A thin product waits for its operands, and another thread brings a cache of its own.
    cycles_ = std::max(cycles_, static_cast<double>(elements_of(p)) * sizeof(T) / 16);
    choose_blocks(p);
  }

  double cycles() const { return cycles_; }
  // What one of a batch of tiny products costs, which is mostly calls.
  double tiny_cycles() const { return one_panel_ && !pack_b_ ? 48 : 160; }
  bool sweeps() const { return sweeps_; }
  bool packs_a() const { return pack_a_; }
  int64_t scratch_size() const { return a_size_ + b_size_ + c_size_; }

  // `p` is the planned product or a part of it, and the first of `along.size` in a batch.
  void run(const Product& p, T* scratch, const BatchAxis& along = {1, 0, 0, 0, 0}) const {
    if (one_panel_) return run_panels(p, scratch, along);
    Product item = p;
    for (int64_t i = 0; i < along.size; ++i, advance(item, along, 1)) {
      for (int64_t row = 0; row < p.rows; row += row_block_) {
        for (int64_t column = 0; column < p.columns; column += column_block_) {
          run_block(item, row, column, scratch);
        }
      }
    }
  }

 private:
  void choose_blocks(const Product& p) {
    constexpr int64_t kBytes = sizeof(T);
    int64_t depth_limit = kPanelDepth<T>;
    if (dots_) {
      pack_a_ = !p.a.has_rows_of<T>();
      pack_b_ = !p.b.transposed().has_rows_of<T>();
      depth_limit *= p.columns <= 4 ? 4 : 2;
    } else {
      pack_a_ = p.a.dtype != dtype_of<T> || is_scattered<T>(p.a.column_stride, p.depth);
      // A panel is packed to be read again from nearby lines, which few rows cannot repay. They
      // sweep across `b` a few of its rows at a time, in the order that it has in memory.
      const bool compact =
          p.b.row_stride <= kPanelColumns<T> || p.b.row_stride * p.depth * kBytes <= kL1Bytes;
      const bool sweep = !compact && p.rows <= kPanelRows / 2;
      pack_b_ = !p.b.has_rows_of<T>() || !(compact || sweep);
      if (sweep && p.b.column_stride == 1) {
        const bool short_rows = 4 * kSweepDepth * p.b.row_stride * kBytes <= kL1Bytes;
        depth_limit = (short_rows ? 4 : p.rows <= 2 ? 1 : 2) * kSweepDepth;
      }
    }
    depth_block_ = even_block(p.depth, depth_limit);
    sweeps_ = depth_limit == kSweepDepth;
    if (sweeps_) depth_block_ = kSweepDepth;
    const bool has_spans = p.depth > kBlocksPerSpan * depth_block_;
    stage_c_ = !p.c.has_rows_of<T>() || has_spans;
    // Tall blocks repay the packing of `b`. Short ones keep the rest in cache and in memory order.
    int64_t row_limit = stage_c_ ? 528 : 1056;
    if (!pack_b_ && p.columns > kPanelColumns<T>) row_limit = 2 * kPanelRows;
    if (pack_a_ && p.columns <= kPanelColumns<T>) row_limit = dots_ ? kPanelRows : 10 * kPanelRows;
    row_block_ = p.rows <= row_limit ? p.rows : round_up(even_block(p.rows, row_limit), kPanelRows);
    column_block_ = std::min<int64_t>(p.columns, stage_c_ ? 512 : 4096);

    a_stride_ = spread_stride<T>(depth_block_);
    c_stride_ = spread_stride<T>(column_block_);
    if (pack_a_) a_size_ = round_up(row_block_ * a_stride_, kLanes<T>);
    if (pack_b_ || overruns(p.columns, p.b, p.depth)) {
      const int64_t width = dots_ ? p.columns : round_up(p.columns, kLanes<T>);
      if (pack_b_ && !dots_ && p.columns > kPanelColumns<T>) {
        // The panels that are packed together take at most half of L2.
        group_ *= std::max<int64_t>(cache_sizes().l2 / 2 / (group_ * depth_block_ * kBytes), 1);
        group_ = std::min(group_, kMostGroupColumns);
      }
      b_size_ = round_up(std::min(width, group_) * depth_block_, kLanes<T>);
    }
    span_size_ = round_up(row_block_ * c_stride_, kLanes<T>);
    if (stage_c_) c_size_ = span_size_ * (has_spans ? 2 : 1);
    one_panel_ = !dots_ && !pack_a_ && !stage_c_ && p.columns <= kPanelColumns<T> &&
                 p.depth <= depth_block_ && (p.addend.data == nullptr || p.addend.has_rows_of<T>());
  }

  // Whether the last vector of a row of `b` could reach past the end of the next row.
  bool overruns(int64_t columns, const Matrix& b, int64_t depth) const {
    return !dots_ && columns > kLanes<T> && columns % kLanes<T> != 0 && depth > 1 &&
           b.row_stride < kLanes<T>;
  }

  HWY_INLINE void set_b(PanelProduct<T>& job, const Matrix& b, T* panel) const {
    if (!pack_b_ && !overruns(job.columns, b, job.depth)) {
      job.b = b.as<T>();
      job.b_stride = dots_ ? b.column_stride : b.row_stride;
      return;
    }
    job.b = panel;
    if (dots_) {
      job.b_stride = job.depth;
      copy_matrix(Matrix(panel, job.depth), b.transposed(), job.columns, job.depth);
    } else {
      job.b_stride = pack_panel(panel, b, job.depth, job.columns);
    }
  }

  // Tiny products cannot afford the loops over blocks.
  HWY_INLINE void run_panels(const Product& p, T* scratch, const BatchAxis& along) const {
    PanelProduct<T> job{.rows = p.rows,
                        .columns = p.columns,
                        .depth = p.depth,
                        .a = p.a.as<T>(),
                        .a_row_stride = p.a.row_stride,
                        .a_depth_stride = p.a.column_stride,
                        .c = p.c.as<T>(),
                        .c_stride = p.c.row_stride,
                        .addend = p.addend.as<T>(),
                        .addend_stride = p.addend.row_stride,
                        .alpha = scale_as<T>(p.alpha),
                        .beta = scale_as<T>(p.beta)};
    for (int64_t i = 0; i < along.size; ++i) {
      set_b(job, p.b.shifted(i * along.b), scratch);
      multiply_panel(job);
      if (p.epilogue) p.epilogue->apply(job.c, p.rows, p.columns, job.c_stride);
      job.a += along.a;
      job.c += along.c;
      job.addend += along.addend;
      if (i % 16 == 15) stop_at_slow_subnormals();
    }
  }

  static PanelProduct<T> part_of(PanelProduct<T> job, int64_t row, int64_t rows, int64_t column,
                                 int64_t columns) {
    job.rows = std::min(rows, job.rows - row);
    job.columns = std::min(columns, job.columns - column);
    job.a += row * job.a_row_stride;
    job.c += row * job.c_stride + column;
    if (job.addend != nullptr) job.addend += row * job.addend_stride + column;
    return job;
  }

  // A few rows meet every panel of a group before the next few are fetched, so that `a` comes from
  // beyond L2 once a group and not once a panel.
  void run_group(const PanelProduct<T>& job, const Matrix& b, T* panels) const {
    pack_panels(panels, b, job.depth, job.columns);
    constexpr int64_t kRows = 2 * kPanelRows;
    for (int64_t row = 0; row < job.rows; row += kRows) {
      for (int64_t j = 0; j < job.columns; j += kPanelColumns<T>) {
        PanelProduct<T> part = part_of(job, row, kRows, j, kPanelColumns<T>);
        part.b = panels + j * job.depth;
        part.b_stride = round_up(part.columns, kLanes<T>);
        multiply_panel(part);
      }
    }
  }

  // One block of the depth, for all the columns of `job`.
  HWY_INLINE void run_layer(const PanelProduct<T>& job, const Matrix& b, T* panels) const {
    int64_t j = 0;
    if constexpr (std::is_floating_point_v<T>) {
      if (job.rows == 1 && job.depth > 0 && job.depth <= kSweepDepth && !dots_ && !pack_b_) {
        j = job.columns - job.columns % kLanes<T>;
        PanelProduct<T> part = part_of(job, 0, 1, 0, j);
        set_b(part, b, panels);
        sweep_row(part);
      }
    }
    for (; j < job.columns; j += group_) {
      PanelProduct<T> part = part_of(job, 0, job.rows, j, group_);
      if (part.columns > kPanelColumns<T>) {
        run_group(part, b.from(0, j), panels);
      } else {
        set_b(part, b.from(0, j), panels);
        dots_ ? multiply_by_dots(part) : multiply_panel(part);
      }
    }
  }

  HWY_INLINE void run_block(const Product& p, int64_t row, int64_t column, T* scratch) const {
    const int64_t rows = std::min(row_block_, p.rows - row);
    const int64_t columns = std::min(column_block_, p.columns - column);
    const Matrix sums =
        stage_c_ ? Matrix(scratch + a_size_ + b_size_, c_stride_) : p.c.from(row, column);
    const T* addend = nullptr;
    PanelProduct<T> job{.rows = rows, .c_stride = sums.row_stride};
    job.alpha = scale_as<T>(p.alpha);
    job.beta = scale_as<T>(p.beta);
    if (p.addend.data != nullptr) {
      const bool in_place = p.addend.has_rows_of<T>();
      if (!in_place) copy_matrix(sums, p.addend.from(row, column), rows, columns);
      addend = in_place ? p.addend.from(row, column).as<T>() : sums.as<T>();
      job.addend_stride = in_place ? p.addend.row_stride : sums.row_stride;
    }

    const int64_t span = kBlocksPerSpan * depth_block_;
    for (int64_t k = 0, in_span = 0; k == 0 || k < p.depth; k += depth_block_) {
      T* const target = sums.as<T>() + (k < span ? 0 : span_size_);
      job.depth = std::min(depth_block_, p.depth - k);
      if (pack_a_) copy_matrix(Matrix(scratch, a_stride_), p.a.from(row, k), rows, job.depth);
      job.a = pack_a_ ? scratch : p.a.from(row, k).as<T>();
      job.a_row_stride = pack_a_ ? a_stride_ : p.a.row_stride;
      job.a_depth_stride = pack_a_ ? 1 : p.a.column_stride;
      job.columns = columns;
      job.c = target;
      job.addend = k == 0 ? addend : nullptr;
      if (in_span > 0) job.accumulate();
      run_layer(job, p.b.from(k, column), scratch + a_size_);
      stop_at_slow_subnormals();
      if (++in_span == kBlocksPerSpan || k + depth_block_ >= p.depth) {
        // Row by row, since stray bits between the rows could be subnormal.
        for (int64_t i = 0; k >= span && i < rows; ++i) {
          sum_parts(sums.as<T>() + i * c_stride_, 2, span_size_, columns);
        }
        in_span = 0;
      }
    }
    if (stage_c_) copy_matrix(p.c.from(row, column), sums, rows, columns);
    if (p.epilogue) p.epilogue->apply(p.c.from(row, column), rows, columns);
  }

  bool dots_, sweeps_, pack_a_, pack_b_, stage_c_, one_panel_;
  double cycles_;
  int64_t row_block_, column_block_, depth_block_;
  int64_t group_ = kPanelColumns<T>;  // columns of `b` that are packed together
  int64_t a_stride_, c_stride_, span_size_;
  int64_t a_size_ = 0, b_size_ = 0, c_size_ = 0;
};

template <class T>
using Workspace = Scratch<T, 16384>;

// Calls run(first product, run of the innermost axis) for each thread's share of the batch.
void split_batch(const Product& p, const BatchAxes& batch, int64_t count, double cycles,
                 FunctionRef<void(const Product&, const BatchAxis&)> run) {
  const auto grain = static_cast<int64_t>(kCyclesPerThread / cycles) + 1;
  parallel_for(count, grain, [&](int64_t index, int64_t end) {
    for (BatchAxis inner = batch.back(); index < end; index += inner.size) {
      inner.size = std::min(end - index, batch.back().size - index % batch.back().size);
      run(batch_item(p, batch, index), inner);
    }
  });
}

// Gives each thread one rectangle of the result, shaped so that the least is packed twice.
template <class T>
void split_result(const GemmPlan<T>& plan, const Product& p) {
  const auto threads =
      static_cast<int64_t>(std::clamp<double>(plan.cycles() / kCyclesPerThread, 1, thread_count()));
  int64_t height = p.rows, width = p.columns, least = INT64_MAX;
  for (int64_t down = 1; down <= threads; ++down) {
    const int64_t rows = std::min(p.rows, round_up(ceil_div(p.rows, down), 2));
    const int64_t columns = round_up(ceil_div(p.columns, threads / down), kPanelColumns<T>);
    int64_t cost = (rows + 16) * (std::min(columns, p.columns) + (plan.packs_a() ? 16 : 2));
    // The next kernel splits the result in memory order, and must fetch what another core wrote.
    if (columns < p.columns) cost += rows * columns * kLanes<T> / std::max<int64_t>(p.depth, 1);
    if (cost < least) least = cost, height = rows, width = columns;
  }
  const int64_t across = ceil_div(p.columns, width);
  parallel_for(ceil_div(p.rows, height) * across, 1, [&](int64_t index, int64_t end) {
    const Workspace<T> scratch(plan.scratch_size());
    for (; index < end; ++index) {
      const int64_t row = index / across * height, column = index % across * width;
      Product part = p;
      part.rows = std::min(height, p.rows - row);
      part.columns = std::min(width, p.columns - column);
      part.c = p.c.from(row, column);
      part.a = p.a.from(row, 0);
      part.b = p.b.from(0, column);
      part.addend = p.addend.from(row, column);
      plan.run(part, scratch.data());
    }
  });
}

// A small result of long sums has too little to share out, so its sums are cut, by shape alone.
template <class T>
int64_t depth_parts(const GemmPlan<T>& plan, const Product& p) {
  constexpr int64_t kMostParts = 32;
  // A sweep is bound by memory, which gives whole rows faster than pieces of them.
  const int64_t least_depth = plan.sweeps() && p.columns <= 2 * p.depth ? 256 : 2048;
  int64_t parts = 1;
  while (parts < kMostParts && p.depth >= least_depth * parts && p.rows * p.columns <= 16384 &&
         plan.cycles() >= 2 * kCyclesPerThread * static_cast<double>(parts)) {
    parts *= 2;
  }
  return parts;
}

template <class T>
void split_depth(const Product& p, int64_t most_parts) {
  const int64_t stride = round_up(p.rows * p.columns, kLanes<T>);
  const int64_t depth = round_up(ceil_div(p.depth, most_parts), kLanes<T>);
  const int64_t parts = ceil_div(p.depth, depth);
  const Scratch<T> sums(parts * stride);
  parallel_for(parts, 1, [&](int64_t index, int64_t end) {
    for (; index < end; ++index) {
      Product part = p;
      part.depth = std::min(depth, p.depth - index * depth);
      part.a = p.a.from(0, index * depth);
      part.b = p.b.from(index * depth, 0);
      part.c = Matrix(sums.data() + index * stride, p.columns);
      if (index > 0) part.addend = {};
      part.epilogue = nullptr;
      BatchAxes none;
      const GemmPlan<T> plan(part, none);
      plan.run(part, Workspace<T>(plan.scratch_size()).data());
    }
  });
  sum_parts(sums.data(), parts, stride, p.rows * p.columns);
  copy_matrix(p.c, Matrix(sums.data(), p.columns), p.rows, p.columns);
  if (p.epilogue) p.epilogue->apply(p.c, p.rows, p.columns);
}

// Small products cannot each afford the calls that convert or gather their operands, so those of
// several are staged at once.
template <class T>
class StagedBatch {
 public:
  static bool suits(const Product& p, const BatchAxis& along) {
    constexpr int64_t kMostElements = 8192;
    return p.depth > 0 && !p.epilogue && along.size >= 4 && elements_of(p) <= kMostElements &&
           (is_awkward(p.a, p.rows, p.depth) || is_awkward(p.b, p.depth, p.columns));
  }

  StagedBatch(const Product& p, const BatchAxis& along)
      : items_(std::min(along.size, std::max<int64_t>(cache_sizes().l1 / sizeof(T) / elements_of(p),
                                                      along.a == 1 || along.b == 1 ? 16 : 1))),
        memory_(items_ * (elements_of(p) + p.rows * p.columns)),
        free_(memory_.data()) {}

  void run(Product p, const BatchAxis& along) {
    const bool has_addend = p.addend.data != nullptr;
    for (int64_t done = 0; done < along.size; done += items_, advance(p, along, items_)) {
      const int64_t count = std::min(items_, along.size - done);
      Product staged = p;
      BatchAxes steps{along};
      steps[0].size = count;
      free_ = memory_.data();
      read(staged.a, steps[0].a, p.rows, p.depth, count);
      read(staged.b, steps[0].b, p.depth, p.columns, count);
      if (has_addend) read(staged.addend, steps[0].addend, p.rows, p.columns, count);
      const bool stages_c = is_awkward(p.c, p.rows, p.columns);
      if (stages_c) place(staged.c, steps[0].c, p.rows, p.columns, count);
      const Matrix sums = staged.c;
      relax_strides(staged);
      const GemmPlan<T> plan(staged, steps);
      plan.run(staged, Workspace<T>(plan.scratch_size()).data(), steps[0]);
      if (stages_c) copy_items(p.c, along.c, sums, steps[0].c, p.rows, p.columns, count);
    }
  }

 private:
  static bool is_awkward(const Matrix& matrix, int64_t rows, int64_t columns) {
    const bool has_runs =
        (rows > 1 && matrix.row_stride <= 1) || (columns > 1 && matrix.column_stride <= 1);
    return matrix.dtype != dtype_of<T> || (!has_runs && rows * columns > 1);
  }

  // Points an operand at dense working memory, in the order that it has itself.
  void place(Matrix& matrix, int64_t& step, int64_t rows, int64_t columns, int64_t count) {
    const bool by_columns = matrix.row_stride < matrix.column_stride && rows > 1;
    matrix = by_columns ? Matrix(free_, rows).transposed() : Matrix(free_, columns);
    if (step != 0) step = rows * columns;
    free_ += count * rows * columns;
  }

  void read(Matrix& matrix, int64_t& step, int64_t rows, int64_t columns, int64_t count) {
    if (!is_awkward(matrix, rows, columns)) return;
    const Matrix source = matrix;
    const int64_t source_step = step;
    place(matrix, step, rows, columns, count);
    copy_items(matrix, step, source, source_step, rows, columns, step == 0 ? 1 : count);
  }

  int64_t items_;
  Scratch<T> memory_;
  T* free_;
};

template <class T>
void gemm_in(Product& p, BatchAxes& batch) {
  const GemmPlan<T> plan(p, batch);
  const bool small = plan.cycles() < 2 * kCyclesPerThread;
  if (small && batch.empty()) return plan.run(p, Workspace<T>(plan.scratch_size()).data());

  int64_t count = 1;
  for (const BatchAxis& axis : batch) count *= axis.size;
  if constexpr (std::is_floating_point_v<T>) {
    const double across = cycles_across_batch<T>(p);
    if (count > 1 && p.depth > 0 && !p.epilogue && batch.back().size >= kLanes<T> &&
        across < plan.tiny_cycles()) {
      return split_batch(p, batch, count, across, [](const Product& first, const BatchAxis& along) {
        multiply_across_batch<T>(first, along);
      });
    }
  }
  if (count > 1 && StagedBatch<T>::suits(p, batch.back())) {
    return split_batch(p, batch, count, 2 * plan.cycles(),
                       [](const Product& first, const BatchAxis& along) {
                         StagedBatch<T>(first, along).run(first, along);
                       });
  }
  const int64_t parts = count < 8 ? depth_parts(plan, p) : 1;
  const int64_t threads = thread_count();
  if (parts == 1 && count > 1 && (small || count % threads == 0 || count >= 8 * threads)) {
    return split_batch(p, batch, count, plan.cycles(),
                       [&](const Product& first, const BatchAxis& along) {
                         plan.run(first, Workspace<T>(plan.scratch_size()).data(), along);
                       });
  }
  for (int64_t index = 0; index < count; ++index) {
    const Product item = batch_item(p, batch, index);
    parts > 1 ? split_depth<T>(item, parts) : split_result(plan, item);
  }
}

}  // namespace

Product batch_item(Product first, const BatchAxes& batch, int64_t index) {
  for (std::size_t i = batch.size(); i-- > 0; index /= batch[i].size) {
    advance(first, batch[i], index % batch[i].size);
  }
  return first;
}

void gemm(Product& product, BatchAxes& batch) {
  if (!batch.empty()) {
    for (int side = 0; side < 2; ++side) {
      fold_batch_into_rows(product, batch);
      transpose(product, batch);
    }
    merge_axes(batch);
  }
  relax_strides(product);
  if (multiply_by_pairs(product, batch) || multiply_few_narrow_rows(product, batch)) return;
  if (batch.empty() && suits_kept_panels(product)) return multiply_by_kept_panels(product);
  switch (compute_type(product.c.dtype)) {
    case DType::Float32: return gemm_in<float>(product, batch);
    case DType::Float64: return gemm_in<double>(product, batch);
    default:
      if (product.c.dtype == DType::Int64) return gemm_in<int64_t>(product, batch);
      return gemm_in<std::int32_t>(product, batch);
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
