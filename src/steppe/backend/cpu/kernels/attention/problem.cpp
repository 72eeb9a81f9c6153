#include "steppe/backend/cpu/kernels/attention/problem.h"

#include <bit>

#include "steppe/backend/cpu/kernels/gemm/panel.h"

namespace steppe::detail::cpu::STEPPE_SIMD::attention {
namespace {

// Axes count from the last, which is 1. Those that are missing are broadcast.
int64_t size_at(const Operand& operand, int back) {
  return back <= operand.ndim ? operand.sizes[operand.ndim - back] : 1;
}
int64_t stride_at(const Operand& operand, int back) {
  return size_at(operand, back) == 1 ? 0 : operand.strides[operand.ndim - back];
}

}  // namespace

void Problem::measure() {
  heads = size_at(output, 3);
  key_heads = std::max(size_at(key, 3), size_at(value, 3));
  group_heads = heads / key_heads;
  queries = size_at(query, 2);
  keys = size_at(key, 2);
  depth = size_at(query, 1);
  value_depth = size_at(value, 1);
  groups = output.numel / (group_heads * queries * value_depth);
  seen_keys = params.is_causal ? std::min(keys, queries) : keys;

  const int64_t bytes = query.dtype == DType::Float64 ? sizeof(double) : sizeof(float);
  lanes_ = kLanes<std::uint8_t> / bytes;
  panel_rows = kPanelBytes / bytes;
  panel_heads = std::clamp<int64_t>(panel_rows / queries, 1, group_heads);
  head_panels = ceil_div(queries, panel_rows);
  panels = ceil_div(group_heads, panel_heads) * head_panels;
}

Panel Problem::panel(int64_t group, int64_t number) const {
  const int64_t member = number / head_panels * panel_heads;
  Panel p;
  p.item = group / key_heads;
  p.head = group % key_heads * group_heads + member;
  p.heads = std::min(panel_heads, group_heads - member);
  p.query = number % head_panels * panel_rows;
  p.queries = std::min(panel_rows, queries - p.query);
  p.rows = p.heads * p.queries;
  p.first_row = (p.item * heads + p.head) * queries + p.query;
  p.line = (p.rows + lanes_ - 1) & -lanes_;
  const bool is_thin = p.rows <= std::min<int64_t>(4, lanes_ / 2);
  p.width = is_thin ? static_cast<int64_t>(std::bit_ceil<std::uint64_t>(p.rows)) : p.line;
  p.keys_a_line = is_thin ? lanes_ / p.width : 1;
  return p;
}

Heads Problem::heads_of(const Operand& operand, int64_t item, int64_t head) const {
  const int64_t step = stride_at(operand, 3);
  int64_t offset = head * step;
  for (int back = 4; item > 0; ++back) {
    const int64_t size = size_at(output, back);
    offset += item % size * stride_at(operand, back);
    item /= size;
  }
  const Matrix first(operand.data, operand.dtype, stride_at(operand, 2), stride_at(operand, 1));
  return {first.shifted(offset), step};
}

Heads Problem::rows_of(const Operand& operand, const Panel& panel) const {
  const Heads all = heads_of(operand, panel.item, panel.head);
  return {all.matrix.from(panel.query, 0), all.step};
}

Matrix Problem::keys_of(const Operand& operand, int64_t group) const {
  return heads_of(operand, group / key_heads, group % key_heads).matrix;
}

int64_t Problem::grain(int64_t tasks, int products) const {
  constexpr double kCyclesPerPanel = 500;
  // Reading the keys costs as much as a few queries do.
  const auto rows = static_cast<double>(group_heads * queries + lanes_ / 2);
  const double product = rows * static_cast<double>(seen_keys * (depth + value_depth + 16)) /
                         static_cast<double>(4 * lanes_);
  const double cycles = static_cast<double>(groups) *
                        (products * product + kCyclesPerPanel * static_cast<double>(panels));
  return static_cast<int64_t>(kCyclesPerThread * static_cast<double>(tasks) / cycles) + 1;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention
