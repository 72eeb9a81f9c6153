#include <algorithm>
#include <optional>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/backend/cpu/kernels/gemm/gemm.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/kernels/recurrent/cells.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/features.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/backend/cpu/runtime/standing_team.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// An operand of one or two dimensions.
Matrix as_matrix(const Operand& x) {
  return {x.data, x.dtype, x.ndim == 2 ? x.strides[0] : 0, x.strides[x.ndim - 1]};
}

// An operand as dense rows of T, which are its own memory if they can be. An absent one has null
// for every row.
template <class T>
class DenseRows {
 public:
  explicit DenseRows(const Operand& operand) : operand_(operand) {
    if (!operand.present()) return;
    width_ = operand.sizes[operand.ndim - 1];
    count_ = operand.numel / width_;
    const Matrix own = as_matrix(operand);
    const bool is_dense = own.has_rows_of<T>() && (count_ == 1 || own.row_stride == width_);
    data_ = is_dense ? own.as<T>() : copy_.emplace(operand.numel).data();
  }

  T* operator[](int64_t row) const { return data_ + row * width_; }
  explicit operator bool() const { return data_ != nullptr; }

  // Takes the values of `source`, or zeros if that is absent.
  void read(const Operand& source) const {
    if (data_ == nullptr || data_ == source.data) return;
    if (!source.present()) return void(std::fill_n(data_, operand_.numel, T{0}));
    copy_matrix(Matrix(data_, width_), as_matrix(source), count_, width_);
  }
  void write_back() const {
    if (copy_) copy_matrix(as_matrix(operand_), Matrix(data_, width_), count_, width_);
  }

 private:
  const Operand& operand_;
  T* data_ = nullptr;
  int64_t width_ = 0, count_ = 0;
  std::optional<Scratch<T, 64>> copy_;
};

template <class T>
struct InputRows : DenseRows<T> {
  explicit InputRows(const Operand& operand) : DenseRows<T>(operand) { this->read(operand); }
};

// Which rows each step has.
class Timeline {
 public:
  Timeline(const Operand& batch_sizes, int64_t rows, int64_t batch)
      : batch_sizes_(batch_sizes),
        rows_(rows),
        batch_(batch),
        steps_(batch_sizes.present() ? batch_sizes.numel : rows / batch) {}

  int64_t rows() const { return rows_; }
  int64_t batch() const { return batch_; }
  int64_t steps() const { return steps_; }

  // Calls body(row, count) for each step that sequence `begin` has. That sequence is in `row`, and
  // `count` of those before `end` take the step.
  void walk(bool backwards, int64_t begin, int64_t end,
            FunctionRef<void(int64_t, int64_t)> body) const {
    int64_t passed = 0;
    for (int64_t i = 0; i < steps_; ++i) {
      const int64_t size = size_at(backwards ? steps_ - 1 - i : i);
      const int64_t first = backwards ? rows_ - passed - size : passed;
      if (size > begin) body(first + begin, std::min(size, end) - begin);
      passed += size;
      stop_at_slow_subnormals();
    }
  }

 private:
  int64_t size_at(int64_t step) const {
    if (!batch_sizes_.present()) return batch_;
    return batch_sizes_.as<int64_t>()[step * batch_sizes_.strides[0]];
  }

  const Operand& batch_sizes_;
  int64_t rows_, batch_, steps_;
};

// The right side of every step's product. It is packed once if there are steps enough to repay it.
template <class T>
class StepWeight {
 public:
  StepWeight(const Operand& weight, bool transposed, const Timeline& timeline) {
    if (!weight.present()) return;
    matrix_ = transposed ? as_matrix(weight).transposed() : as_matrix(weight);
    depth_ = weight.sizes[transposed ? 1 : 0];
    columns_ = weight.sizes[transposed ? 0 : 1];
    // A general product would convert another dtype under the flush mode of the steps.
    if (timeline.steps() < kStepsToPack && weight.dtype == dtype_of<T>) return;
    T* panels = panels_.emplace(depth_ * round_up(columns_, kLanes<T>)).data();
    parallel_for(ceil_div(columns_, kWidth), grain_for(depth_ * kWidth),
                 [&](int64_t begin, int64_t end) {
                   const int64_t first = begin * kWidth;
                   pack_panels(panels + first * depth_, matrix_.from(0, first), depth_,
                               std::min(end * kWidth, columns_) - first);
                 });
  }

  explicit operator bool() const { return depth_ > 0; }
  bool is_packed() const { return panels_.has_value(); }
  int64_t size() const { return depth_ * columns_; }

  // c = a @ weight + addend, for dense rows. The addend may be null, c, or one row for all.
  void multiply(T* c, T* a, int64_t rows, T* addend = nullptr) const {
    const int64_t addend_stride = addend == c ? columns_ : 0;
    if (!is_packed()) return multiply_in_place(c, a, rows, addend, addend_stride);
    // A panel takes at least as long to read as two rows take to compute.
    const double cycles = product_cycles<T>(std::max<int64_t>(rows, 2), kWidth, depth_);
    const auto grain = static_cast<int64_t>(kCyclesToShare / cycles) + 1;
    parallel_for(ceil_div(columns_, kWidth), grain, [&](int64_t begin, int64_t end) {
      for (int64_t j = begin * kWidth; j < end * kWidth; j += kWidth) {
        const int64_t columns = std::min(kWidth, columns_ - j);
        PanelProduct<T> part{.rows = rows,
                             .columns = columns,
                             .a_row_stride = depth_,
                             .a_depth_stride = 1,
                             .b_stride = round_up(columns, kLanes<T>),
                             .c = c + j,
                             .c_stride = columns_,
                             .addend = addend != nullptr ? addend + j : nullptr,
                             .addend_stride = addend_stride};
        for (int64_t k = 0; k < depth_; k += kPanelDepth<T>) {
          part.depth = std::min(kPanelDepth<T>, depth_ - k);
          part.a = a + k;
          part.b = panels_->data() + j * depth_ + k * part.b_stride;
          multiply_panel(part);
          part.accumulate();
        }
      }
    });
  }

 private:
  static constexpr int64_t kWidth = kPanelColumns<T>, kStepsToPack = 4;
  static constexpr double kCyclesToShare = kCyclesPerThread / 4;  // with a team that stands by

  void multiply_in_place(T* c, T* a, int64_t rows, T* addend, int64_t addend_stride) const {
    // gemm takes no addend that overlaps its result.
    const Scratch<T> copy(addend == c ? rows * columns_ : 0);
    if (addend == c) addend = std::copy_n(c, rows * columns_, copy.data()) - rows * columns_;
    Product product{.c = Matrix(c, columns_),
                    .a = Matrix(a, depth_),
                    .b = matrix_,
                    .addend = addend != nullptr ? Matrix(addend, addend_stride) : Matrix(),
                    .rows = rows,
                    .columns = columns_,
                    .depth = depth_};
    BatchAxes batch;
    gemm(product, batch);
  }

  Matrix matrix_;
  int64_t depth_ = 0, columns_ = 0;
  std::optional<Scratch<T, 64>> panels_;
};

// Calls body(begin, end) to take those sequences through all their steps. Threads that have
// sequences of their own never wait for each other, but each reads all the weights. Otherwise they
// share every step. Packed products give the same bits either way.
template <class T>
void share_sequences(const Timeline& timeline, const StepWeight<T>& weight, bool flushes,
                     RangeBody body) {
  constexpr int64_t kMostAtOnce = 2 * kPanelRows, kCyclesPerRow = 256;
  std::optional<FlushScope> mode;
  if (flushes) mode.emplace(Flush::All);
  const int64_t batch = timeline.batch(), threads = thread_count();
  if (!weight.is_packed()) return body(0, batch);
  const int64_t row_cycles = weight.size() / kLanes<T> + kCyclesPerRow;
  const bool is_cached = weight.size() * int64_t{sizeof(T)} <= cache_sizes().l2;
  if (batch < (is_cached ? threads : threads * kPanelRows) &&
      batch * row_cycles >= kCyclesPerThread / 2) {
    return keep_threads_together([&] { body(0, batch); });
  }
  const int64_t sequence_cycles = row_cycles * ceil_div(timeline.rows(), batch);
  const int64_t grain = ceil_div(static_cast<int64_t>(kCyclesPerThread), sequence_cycles);
  parallel_for(batch, grain, [&](int64_t begin, int64_t end) {
    const int64_t block = even_block(end - begin, kMostAtOnce);
    for (; begin < end; begin += block) body(begin, std::min(begin + block, end));
  });
}

template <class Body>
void for_each_row(int64_t count, int64_t size, const Body& body) {
  constexpr int64_t kCellCost = 32;  // in elements of a memory-bound pass
  parallel_for(count, grain_for(size * kCellCost), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

// Float64 is slow on its own subnormals, which cannot show in float32 results.
template <class T>
bool is_widened(const Operand& operand) {
  return operand.dtype != dtype_of<T>;
}

template <class T>
void recur(const CallOf<kernel::RecurrentForward>& call) {
  const auto& out = call.out;
  const auto& in = call.in;
  const Cell kind = call.params.cell;
  const int64_t width = in.gates.sizes[1], size = width / gate_count(kind);
  const int64_t state_size = in.hidden.sizes[1];
  const Timeline timeline(in.batch_sizes, in.gates.sizes[0], in.hidden.sizes[0]);
  const StepWeight<T> weight(in.weight_hh, true, timeline),
      projection(in.weight_hr, true, timeline);
  const InputRows<T> gates(in.gates), bias(in.bias_hh);
  const DenseRows<T> output(out.output), hidden(out.last_hidden), cell(out.last_cell);
  const DenseRows<T> kept(out.kept), before(out.hidden_before), unprojected(out.unprojected);
  hidden.read(in.hidden);
  cell.read(in.cell);

  const auto run = [&](int64_t begin, int64_t end) {
    const Scratch<T> sums((end - begin) * width), spare(projection ? (end - begin) * size : 0);
    timeline.walk(call.params.reverse, begin, end, [&](int64_t row, int64_t count) {
      if (before) std::copy_n(hidden[begin], count * state_size, before[row]);
      weight.multiply(sums.data(), hidden[begin], count, bias[0]);
      T* made = !projection ? hidden[begin] : unprojected ? unprojected[row] : spare.data();
      for_each_row(count, size, [&](int64_t i) {
        advance_cell<T>(
            kind, size,
            {gates[row + i], &sums[i * width], made + i * size, cell[begin + i], kept[row + i]});
      });
      if (projection) projection.multiply(hidden[begin], made, count);
      std::copy_n(hidden[begin], count * state_size, output[row]);
    });
  };
  share_sequences(timeline, weight, is_widened<T>(in.gates), run);
  for (const auto* rows : {&output, &hidden, &cell, &kept, &before, &unprojected}) {
    rows->write_back();
  }
}

template <class T>
void recur(const CallOf<kernel::RecurrentBackward>& call) {
  const auto& out = call.out;
  const auto& in = call.in;
  const Cell kind = call.params.cell;
  const int64_t size = out.gates_grad.sizes[1] / gate_count(kind);
  const int64_t state_size = out.hidden_grad.sizes[1];
  const Timeline timeline(in.batch_sizes, in.kept.sizes[0], out.hidden_grad.sizes[0]);
  const StepWeight<T> weight(in.weight_hh, false, timeline);
  const StepWeight<T> projection(in.weight_hr, false, timeline);
  const InputRows<T> output(in.output_grad), kept(in.kept), before(in.hidden_before);
  const DenseRows<T> gates(out.gates_grad), hidden_gates(out.hidden_gates_grad);
  const DenseRows<T> projected(out.projected_grad), hidden(out.hidden_grad), cell(out.cell_grad);
  hidden.read(in.last_hidden_grad);
  cell.read(in.last_cell_grad);

  const auto run = [&](int64_t begin, int64_t end) {
    const Scratch<T> unprojected(projection ? (end - begin) * size : 0);
    timeline.walk(!call.params.reverse, begin, end, [&](int64_t row, int64_t count) {
      T* const state = hidden[begin];
      if (output) {
        across_cell<T>(count * state_size,
                       [&](auto at) { at.store(state, at.load(state) + at.load(output[row])); });
      }
      if (projection) {
        std::copy_n(state, count * state_size, projected[row]);
        projection.multiply(unprojected.data(), state, count);
      }
      T* const made = projection ? unprojected.data() : state;
      for_each_row(count, size, [&](int64_t i) {
        differentiate_cell<T>(kind, size,
                              {kept[row + i], before[row + i], made + i * size, cell[begin + i],
                               gates[row + i], hidden_gates[row + i]});
      });
      if (kind == Cell::Gru) return weight.multiply(state, hidden_gates[row], count, state);
      weight.multiply(state, gates[row], count);
    });
  };
  share_sequences(timeline, weight, is_widened<T>(in.kept), run);
  for (const auto* rows : {&gates, &hidden_gates, &projected, &hidden, &cell}) rows->write_back();
}

// Saturated gates and vanishing gradients are subnormal in float32. Where those are slow, the steps
// run watched, and start again in float64 at the first one.
template <class Call>
void recur_without_penalty(const Call& call) {
  if (call.in.weight_hh.dtype == DType::Float64) return recur<double>(call);
  if (!subnormals_are_slow.load(std::memory_order_relaxed) || elementwise_flushes()) {
    return recur<float>(call);
  }
  try {
    clear_subnormal_flags();
    const FlushScope mode(Flush::Results);
    recur<float>(call);
    if (!met_subnormals()) return;
  } catch (const MetSubnormals&) {  // NOLINT(bugprone-empty-catch): it only ends the run early
  }
  recur<double>(call);
}

}  // namespace

void recurrent_forward(const CallOf<kernel::RecurrentForward>& call) {
  recur_without_penalty(call);
}

void recurrent_backward(const CallOf<kernel::RecurrentBackward>& call) {
  recur_without_penalty(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
