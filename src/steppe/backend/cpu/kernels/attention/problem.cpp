#include "steppe/backend/cpu/kernels/attention/problem.h"

#include <bit>

#include "steppe/backend/cpu/kernels/gemm/panel.h"

namespace steppe::detail::cpu::STEPPE_SIMD::attention {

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
  const bool is_thin = p.rows <= lanes_ / 2;
  p.width = is_thin ? static_cast<int64_t>(std::bit_ceil<std::uint64_t>(p.rows)) : p.line;
  p.keys_a_line = is_thin ? lanes_ / p.width : 1;
  return p;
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
