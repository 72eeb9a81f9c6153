#include "steppe/backend/cpu/kernels/attention/scores.h"

#include "steppe/backend/cpu/kernels/attention/thin.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/random/random_stream.h"

namespace steppe::detail::cpu::STEPPE_SIMD::attention {
namespace {

static_assert(kDropoutGroup == 2 * kGroupWords);

// multiply_panel for any number of columns.
template <class T>
void multiply_across(PanelProduct<T> product, bool adds) {
  for (int64_t left = product.columns; left > 0; left -= kPanelColumns<T>) {
    product.columns = std::min(left, kPanelColumns<T>);
    if (adds) product.accumulate();
    multiply_panel(product);
    product.b += kPanelColumns<T>;
    product.c += kPanelColumns<T>;
  }
}

// Whether each of a vector's worth of bools is false.
template <class T>
HWY_INLINE Mask<T> are_false(const std::uint8_t* bools) {
  const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, Tag<T>>(), bools);
  const auto words = hn::PromoteTo(hn::Rebind<std::uint32_t, Tag<T>>(), bytes);
  if constexpr (sizeof(T) == 4) {
    return (Vec<Bits<T>>(words) == 0).template as<T>();
  } else {
    return (Vec<Bits<T>>(hn::PromoteTo(Tag<Bits<T>>(), words)) == 0).template as<T>();
  }
}

}  // namespace

void read_rows(const Matrix& target, const Heads& source, const Panel& panel, int64_t columns) {
  if (panel.heads == 1) return copy_matrix(target, source.matrix, panel.queries, columns);
  copy_items(target, panel.queries * target.row_stride, source.matrix, source.step, panel.queries,
             columns, panel.heads);
}

void write_rows(const Heads& target, const Matrix& source, const Panel& panel, int64_t columns) {
  if (panel.heads == 1) return copy_matrix(target.matrix, source, panel.queries, columns);
  copy_items(target.matrix, target.step, source, panel.queries * source.row_stride, panel.queries,
             columns, panel.heads);
}

template <class T>
void read_sheet(T* sheet, const Heads& source, const Panel& panel, int64_t columns) {
  if (panel.rows < panel.line) std::fill_n(sheet, sheet_size<T>(panel, columns), T(0));
  read_rows(as_matrix(sheet, panel, columns), source, panel, columns);
}

template <class T>
bool scale_values(T* values, int64_t count, T first, T second) {
  Vec<T> faults = T(0);
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const Vec<T> x = Vec<T>::load(values + i) * first;
    faults = faults | (x - x);
    (x * second).store(values + i);
  }
  return all(faults == 0);
}

template <class T>
bool are_finite(const Matrix& values, int64_t rows, int64_t columns) {
  Vec<T> faults = T(0);
  for (int64_t row = 0; row < rows; ++row) {
    const T* first = values.as<T>() + row * values.row_stride;
    for (int64_t i = 0; i < columns; i += kLanes<T>) {
      const Vec<T> x = Vec<T>::load_first(first + i, std::min(kLanes<T>, columns - i));
      faults = faults | (x - x);
    }
  }
  return all(faults == 0);
}

template <class T>
Matrix stage_block(T* room, const Matrix& all, const Panel& panel, const Block& block,
                   int64_t columns) {
  const Matrix rows = all.from(block.key, 0);
  if (rows.column_stride == 1 && (rows.dtype == dtype_of<T> || panel.is_thin())) return rows;
  copy_matrix(Matrix(room, columns), rows, block.keys, columns);
  return Matrix(room, columns);
}

template <class T>
void multiply_keys(T* products, const Matrix& keys, const T* sheet, const Panel& panel,
                   const Block& block, int64_t columns) {
  if (panel.is_thin())
    return multiply_thin(products, keys, sheet, panel.width, block.keys, columns);
  multiply_across<T>({.rows = block.keys,
                      .columns = panel.width - block.first_lane,
                      .depth = columns,
                      .a = keys.as<T>(),
                      .a_row_stride = keys.row_stride,
                      .a_depth_stride = 1,
                      .b = sheet + block.first_lane,
                      .b_stride = panel.width,
                      .c = products + block.first_lane,
                      .c_stride = panel.width},
                     false);
}

template <class T>
void sum_keys(T* sheet, bool adds, const Matrix& keys, const T* weights, const Panel& panel,
              const Block& block, int64_t columns) {
  if (panel.is_thin()) {
    if (!adds) std::fill_n(sheet, sheet_size<T>(panel, columns), T(0));
    return sum_thin(sheet, keys, weights, panel.width, block.keys, columns);
  }
  multiply_across<T>({.rows = columns,
                      .columns = panel.width - block.first_lane,
                      .depth = block.keys,
                      .a = keys.as<T>(),
                      .a_row_stride = 1,
                      .a_depth_stride = keys.row_stride,
                      .b = weights + block.first_lane,
                      .b_stride = panel.width,
                      .c = sheet + block.first_lane,
                      .c_stride = panel.width},
                     adds);
}

template <class T>
void add_to_keys(T* sums, const T* weights, const T* rows, const Panel& panel, const Block& block,
                 int64_t columns) {
  multiply_across<T>({.rows = block.keys,
                      .columns = columns,
                      .depth = panel.rows - block.first_lane,
                      .a = weights + block.first_lane,
                      .a_row_stride = panel.width,
                      .a_depth_stride = 1,
                      .b = rows + block.first_lane * columns,
                      .b_stride = columns,
                      .c = sums,
                      .c_stride = columns},
                     true);
}

template <class T>
int64_t Scorer<T>::room_for(const Problem& problem) {
  const Room<T> room(problem);
  const bool stages = problem.mask.present() || problem.state.present();
  return room.line * problem.depth + (stages ? room.scores : 0);
}

template <class T>
Scorer<T>::Scorer(const Problem& problem, Parts<T>& parts) : problem_(problem) {
  const Room<T> room(problem);
  queries_ = parts.take(room.line * problem.depth);
  if (problem.mask.present() || problem.state.present()) staged_ = parts.take(room.scores);
}

template <class T>
void Scorer<T>::start(const Panel& panel) {
  start_without_queries(panel);
  read_sheet(queries_, problem_.rows_of(problem_.query, panel), panel, problem_.depth);
  has_finite_queries_ =
      scale_values<T>(queries_, sheet_size<T>(panel, problem_.depth), problem_.params.scale);
}

template <class T>
void Scorer<T>::start_without_queries(const Panel& panel) {
  panel_ = panel;
  has_finite_queries_ = true;
  if (problem_.mask.present()) mask_ = problem_.rows_of(problem_.mask, panel);
}

template <class T>
void Scorer<T>::score(T* scores, const Matrix& keys, const Block& block) {
  multiply_keys(scores, keys, queries_, panel_, block, problem_.depth);
  hide(scores, block);
}

template <class T>
void Scorer<T>::hide(T* scores, const Block& block) {
  std::fill(scores + block.keys * panel_.width, scores + lines_of(panel_, block) * panel_.line,
            -kInfinity<T>);
  if (problem_.mask.present()) {
    for (int64_t i = 0, count = block.keys * panel_.width; i < count; i += kLanes<T>) {
      (Vec<T>::load(scores + i) + bias_at(i)).store(scores + i);
    }
  }
  if (problem_.params.is_causal && block.key + block.keys > panel_.query + 1) {
    hide_later_keys(scores, block);
  }
}

// A bool mask is added too, as in PyTorch, so it does not hide a NaN.
template <class T>
HWY_INLINE Vec<T> Scorer<T>::bias_at(int64_t index) const {
  if (mask_.matrix.dtype != DType::Bool) return Vec<T>::load(staged_ + index);
  return select(are_false<T>(reinterpret_cast<std::uint8_t*>(staged_) + index), -kInfinity<T>, 0);
}

template <class T>
bool Scorer<T>::load_mask(const Block& block) {
  if (!problem_.mask.present()) return false;
  const bool is_bool = mask_.matrix.dtype == DType::Bool;
  const int64_t count = round_up(block.keys * panel_.width, kLanes<T>);
  if (panel_.rows < panel_.line) {
    std::fill_n(staged_, is_bool ? ceil_div(count, sizeof(T)) : count, is_bool ? 0 : -kInfinity<T>);
  }
  read_rows(Matrix(staged_, is_bool ? DType::Bool : dtype_of<T>, 1, panel_.width),
            {mask_.matrix.from(0, block.key), mask_.step}, panel_, block.keys);
  // For a thin panel, a look at the keys would take as long as their products.
  if (panel_.is_thin() || !has_finite_queries_) return false;
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    if (!all(bias_at(i) == -kInfinity<T>)) return false;
  }
  return true;
}

template <class T>
void Scorer<T>::hide_later_keys(T* scores, const Block& block) const {
  // For each lane, how far past the panel's first query a line may start and still be seen.
  alignas(64) T reach[kWidest<T>];
  if (panel_.heads == 1 && !panel_.is_thin()) {
    for (int lane = 0; lane < kWidest<T>; ++lane) reach[lane] = static_cast<T>(lane);
  } else {
    const int width = static_cast<int>(panel_.width), queries = static_cast<int>(panel_.queries);
    for (int lane = 0; lane < panel_.line; ++lane) {
      const int distance = lane % width % queries - lane / width;
      reach[lane] = static_cast<T>(distance);
    }
  }
  const int64_t line = panel_.line, step = panel_.keys_a_line, lines = lines_of(panel_, block);
  const int64_t first = std::max<int64_t>(panel_.query - block.key, 0) / step;
  for (int64_t lane = block.first_lane; lane < line; lane += kLanes<T>) {
    const Vec<T> limit = Vec<T>::load(reach + lane);
    Vec<T> distance = static_cast<T>(block.key + first * step - panel_.query);
    for (int64_t i = first; i < lines; ++i, distance = distance + static_cast<T>(step)) {
      T* place = scores + i * line + lane;
      select(distance > limit, -kInfinity<T>, Vec<T>::load(place)).store(place);
    }
  }
}

template <class T>
const T* Scorer<T>::dropout_factors(const Block& block) {
  const RandomStream stream(problem_.state);
  const double chance = problem_.params.dropout_p;
  const T kept = chance < 1 ? static_cast<T>(1 / (1 - chance)) : 0;
  const int64_t count = lines_of(panel_, block) * panel_.line;
  std::fill_n(staged_, count, T(0));
  constexpr int64_t kRows = 16;
  const int64_t skipped = block.key % kDropoutGroup;
  for (int64_t first = block.first_lane; first < panel_.rows; first += kRows) {
    alignas(64) float draws[kRows * kBlockKeys];
    const int64_t rows = std::min(kRows, panel_.rows - first);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t start = (panel_.first_row + first + row) * dropout_row(problem_.keys);
      fill_uniform(stream, start + block.key - skipped, skipped + block.keys,
                   draws + row * kBlockKeys);
    }
    copy_matrix(Matrix(staged_ + first, panel_.width).transposed(),
                Matrix(draws + skipped, kBlockKeys), rows, block.keys);
  }
  const Vec<T> least = static_cast<float>(chance);
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    select(Vec<T>::load(staged_ + i) < least, 0, kept).store(staged_ + i);
  }
  return staged_;
}

#define STEPPE_INSTANTIATE(T)                                                                     \
  template void read_sheet(T*, const Heads&, const Panel&, int64_t);                              \
  template bool are_finite<T>(const Matrix&, int64_t, int64_t);                                   \
  template bool scale_values(T*, int64_t, T, T);                                                  \
  template Matrix stage_block(T*, const Matrix&, const Panel&, const Block&, int64_t);            \
  template void multiply_keys(T*, const Matrix&, const T*, const Panel&, const Block&, int64_t);  \
  template void sum_keys(T*, bool, const Matrix&, const T*, const Panel&, const Block&, int64_t); \
  template void add_to_keys(T*, const T*, const T*, const Panel&, const Block&, int64_t);         \
  template class Scorer<T>
STEPPE_INSTANTIATE(float);
STEPPE_INSTANTIATE(double);
#undef STEPPE_INSTANTIATE

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention
