// Products whose second operand is a weight that a plan keeps packed.
#include <algorithm>

#include "steppe/backend/cpu/kernels/gemm/gemm.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/kept_forms.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Each panel has the whole depth, and the next follows it, so that a thread reads one stream.
struct KeptPanels {
  explicit KeptPanels(const Product& p)
      : width(width_for(p.columns)), memory(p.depth * round_up(p.columns, kLanes<float>)) {
    parallel_for(ceil_div(p.columns, width), grain_for(p.depth * width),
                 [&](int64_t panel, int64_t end) {
                   for (int64_t j = panel * width; j < end * width; j += width) {
                     pack_panel(&memory[j * p.depth], p.b.from(0, j), p.depth,
                                std::min(width, p.columns - j));
                   }
                 });
  }

  // A narrower panel avoids a last one of a vector or two, whose tiles load more than they compute.
  static int64_t width_for(int64_t columns) {
    const int64_t vectors = ceil_div(columns, kLanes<float>);
    const bool by_threes = vectors % 4 != 0 && vectors % 3 != 1 && kPanelVectors == 4;
    return by_threes ? 3 * kLanes<float> : kPanelColumns<float>;
  }

  int64_t width;
  Scratch<float> memory;
};

class KeptProduct {
 public:
  KeptProduct(const Product& p, const KeptPanels& panels)
      : p_(p),
        panels_(panels.memory.data()),
        width_(panels.width),
        depth_block_(even_block(p.depth, kPanelDepth<float>)) {
    if (p.epilogue) in_tiles_ = p.epilogue->for_tiles(p.c.data, p.columns, p.c.row_stride);
  }

  // Each thread gets one rectangle of the result.
  void run() const {
    const double cycles = product_cycles<float>(p_.rows, p_.columns, p_.depth);
    const auto threads =
        static_cast<int64_t>(std::clamp<double>(cycles / kCyclesPerThread, 1, thread_count()));
    int64_t height = p_.rows, width = p_.columns, least = INT64_MAX;
    for (int64_t down = threads; down > 0; --down) {
      const int64_t rows = ceil_div(p_.rows, down);
      const int64_t columns = round_up(ceil_div(p_.columns, threads / down), width_);
      // Fetching a row of `a` or a column of `b` costs as much as multiplying it a few times.
      const int64_t cost = (rows + 8) * (std::min(columns, p_.columns) + 16);
      if (cost < least) least = cost, height = rows, width = columns;
      // With enough rows to hide the fetching of all the weights, a thread keeps to the same rows
      // from one layer to the next, and finds them in its own cache.
      if (rows >= kPanelRows) break;
    }
    const int64_t across = ceil_div(p_.columns, width);
    parallel_for(ceil_div(p_.rows, height) * across, 1, [&](int64_t index, int64_t end) {
      const KeptProduct own = *this;  // the caller's stack shares its cache lines
      for (; index < end; ++index) {
        const int64_t row = index / across * height, column = index % across * width;
        own.run_rectangle(row, std::min(row + height, p_.rows), column,
                          std::min(column + width, p_.columns));
      }
    });
  }

 private:
  // A few rows meet every panel of a group that stays in L2, before the next few are fetched.
  void run_rectangle(int64_t top, int64_t bottom, int64_t left, int64_t right) const {
    constexpr int64_t kGroupElements = 6144 * kLanes<float>, kRows = 2 * kPanelRows;
    const int64_t group =
        width_ * even_block(ceil_div(right - left, width_),
                            std::max<int64_t>(kGroupElements / (width_ * p_.depth), 1));
    for (int64_t first = left; first < right; first += group) {
      const int64_t last = std::min(first + group, right);
      for (int64_t row = top, rows = 0; row < bottom; row += rows) {
        rows = bottom - row < kRows + kPanelRows ? bottom - row : kRows;
        for (int64_t column = first; column < last; column += width_) {
          // The first rows fetch the group's next panel, and the last rows the next group's first.
          const bool next_is_new =
              column + width_ < last ? row == top : row + rows == bottom && last < right;
          run_panel(row, rows, column, row == top, next_is_new);
        }
        if (in_tiles_) {
          p_.epilogue->activate(p_.c.from(row, first).data, rows, last - first, p_.c.row_stride);
        } else if (p_.epilogue) {
          p_.epilogue->apply(p_.c.from(row, first), rows, last - first);
        }
        stop_at_slow_subnormals();
      }
    }
  }

  void run_panel(int64_t row, int64_t rows, int64_t column, bool is_new, bool next_is_new) const {
    const int64_t columns = std::min(width_, p_.columns - column);
    PanelProduct<float> job{
        .rows = rows,
        .columns = columns,
        .a_row_stride = p_.a.row_stride,
        .a_depth_stride = 1,
        .b_stride = round_up(columns, kLanes<float>),
        .c = p_.c.from(row, column).as<float>(),
        .c_stride = p_.c.row_stride,
        .addend = p_.addend.data ? p_.addend.from(row, column).as<float>() : nullptr,
        .addend_stride = p_.addend.row_stride,
        .alpha = static_cast<float>(p_.alpha),
        .beta = static_cast<float>(p_.beta)};
    TileEpilogue<float> epilogue;
    for (int64_t k = 0; k < p_.depth; k += depth_block_) {
      const bool is_last = k + depth_block_ >= p_.depth;
      job.depth = std::min(depth_block_, p_.depth - k);
      job.a = p_.a.from(row, k).as<float>();
      job.b = &panels_[column * p_.depth + k * job.b_stride];
      job.next_b = (is_last ? next_is_new : is_new) ? job.b + job.depth * job.b_stride : nullptr;
      if (is_last && in_tiles_) {
        epilogue = in_tiles_->from(column, row * job.c_stride + column);
        job.epilogue = &epilogue;
      }
      multiply_panel(job);
      job.accumulate();
    }
  }

  Product p_;
  const float* panels_;
  int64_t width_, depth_block_;
  std::optional<TileEpilogue<float>> in_tiles_;
};

}  // namespace

bool suits_kept_panels(const Product& p) {
  // Fewer rows read the weight in place at the speed of memory. Longer sums need spans.
  constexpr int64_t kFewestRows = 3, kMostDepth = 1 << 15;
  return p.kept != nullptr && p.rows >= kFewestRows && p.depth <= kMostDepth &&
         2 * p.columns >= kLanes<float> && p.a.has_rows_of<float>() && p.c.has_rows_of<float>() &&
         (p.addend.data == nullptr || p.addend.has_rows_of<float>());
}

void multiply_by_kept_panels(const Product& p) {
  const auto panels = p.kept->get<KeptPanels>(
      {key_of(p.b.data), p.depth, p.columns, p.b.row_stride, p.b.column_stride}, p);
  KeptProduct(p, *panels).run();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
