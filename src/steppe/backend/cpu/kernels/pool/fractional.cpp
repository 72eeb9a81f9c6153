// Fractional max pooling. Each plane has windows of its own, so a window in each lane is gathered.

#include <algorithm>
#include <cmath>

#include "steppe/backend/calls/fractional_pool.h"
#include "steppe/backend/cpu/kernels/loops/row_major.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// The windows' starts are spread evenly over the `room` that the kernel leaves, and rounded down.
// That is done in T, whose rounding decides them in PyTorch too.
template <class T>
void place_windows(int64_t* starts, int64_t count, int64_t room, T shift) {
  if (!(std::abs(shift) < 1 << 24)) {
    fail("fractional_max_pool: expected random samples from 0 to 1, but got ", shift);
  }
  const T step = static_cast<T>(room) / static_cast<T>(std::max<int64_t>(count - 1, 1));
  for (int64_t i = 0; i + 1 < count; ++i) {
    const auto start = static_cast<int64_t>((static_cast<T>(i) + shift) * step);
    starts[i] = std::clamp<int64_t>(start - static_cast<int64_t>(shift * step), 0, room);
  }
  starts[count - 1] = room;
}

template <class T>
void pool_fractionally(const CallOf<kernel::FractionalMaxPool>& call) {
  using Index = hwy::MakeSigned<T>;
  const int rank = call.in.input.ndim - 2;
  int64_t from[3] = {1, 1, 1}, to[3] = {1, 1, 1}, window[3] = {1, 1, 1};
  std::copy_n(call.in.input.sizes + 2, rank, from + 3 - rank);
  std::copy_n(call.out.output.sizes + 2, rank, to + 3 - rank);
  std::copy_n(call.params.kernel, rank, window + 3 - rank);
  const int64_t read = from[0] * from[1] * from[2], written = to[0] * to[1] * to[2];
  const RowMajorInput<T> input(call.in.input), shifts(call.in.shifts);
  const RowMajorOutput<T> output(call.out.output);
  const RowMajorOutput<int64_t> winners(call.out.winners);
  const int64_t grain = grain_for(2 * written * window[0] * window[1] * window[2]);
  parallel_for(call.out.output.numel / written, grain, [&](int64_t begin, int64_t end) {
    const Scratch<int64_t> memory(to[0] + to[1] + to[2]);
    int64_t* starts[3] = {memory.data(), &memory[to[0]], &memory[to[0] + to[1]]};
    const Scratch<Index> corners(round_up(written, kLanes<T>));
    std::fill_n(corners.data(), round_up(written, kLanes<T>), 0);
    for (int64_t plane = begin; plane < end; ++plane) {
      for (int d = 0; d < 3; ++d) {
        place_windows<T>(starts[d], to[d], from[d] - window[d],
                         d < 3 - rank ? 0 : shifts[plane * rank + d - (3 - rank)]);
      }
      Index* next = corners.data();
      for (int64_t row = 0; row < to[0] * to[1]; ++row) {
        const int64_t first = (starts[0][row / to[1]] * from[1] + starts[1][row % to[1]]) * from[2];
        for (int64_t x = 0; x < to[2]; ++x) *next++ = static_cast<Index>(first + starts[2][x]);
      }
      for (int64_t at = 0; at < written; at += kLanes<T>) {
        const Vec<Index> corner = Vec<Index>::load(&corners[at]);
        Vec<Index> winner = corner;
        Vec<T> best = -kInfinity<T>;
        for (int64_t z = 0; z < window[0]; ++z) {
          for (int64_t y = 0; y < window[1]; ++y) {
            for (int64_t x = 0; x < window[2]; ++x) {
              const Vec<Index> place = corner + static_cast<Index>((z * from[1] + y) * from[2] + x);
              const Vec<T> value =
                  hn::GatherIndex(Tag<T>(), input.data() + plane * read, place.raw);
              const Mask<T> wins = (value > best) | isnan(value);
              best = select(wins, value, best);
              winner = select(wins.template as<Index>(), place, winner);
            }
          }
        }
        const int64_t lanes = std::min(kLanes<T>, written - at);
        best.store_first(&output[plane * written + at], lanes);
        winner.store_first(&corners[at], lanes);
      }
      convert(&winners[plane * written], DType::Int64, corners.data(), dtype_of<Index>, written);
    }
  });
  output.finish();
  winners.finish();
}

}  // namespace

void fractional_max_pool(const CallOf<kernel::FractionalMaxPool>& call) {
  if (call.out.output.numel == 0) return;
  const bool wide = call.in.input.dtype == DType::Float64;
  (wide ? pool_fractionally<double> : pool_fractionally<float>)(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
