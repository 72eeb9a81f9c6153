#pragma once

#include "steppe/backend/cpu/kernels/pool/accumulators.h"
#include "steppe/backend/cpu/kernels/pool/geometry.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD::pooling {

// A pass from a source to a target, seen as rows that are dense in both. Forward, the source is the
// input; backward, it is the output's gradient.
//
// A row is the width. It takes in the channels if they are last, and the height too if it would
// otherwise not fill a vector.
struct RowView {
  RowView(const Problem& problem, bool backward, int64_t lanes);

  // The sources of one target along a spatial axis, which are `dilation` apart.
  Range sources_of(int axis, int64_t index) const {
    return backward ? problem.axis(axis).outputs_of({index, 1}) : problem.axis(axis).window(index);
  }
  int64_t most_taps(int axis) const {
    const Axis& along = problem.axis(axis);
    return backward ? along.most_outputs(1) : std::min(along.kernel, along.inputs);
  }
  int64_t taps_within_rows() const {
    return most_taps(kWidth) * (holds_height ? most_taps(kHeight) : 1);
  }
  int64_t taps_across_rows() const {
    return most_taps(kDepth) * (holds_height ? 1 : most_taps(kHeight));
  }

  int64_t length(const Grid& grid) const {
    return pixel * grid.size[kWidth] * (holds_height ? grid.size[kHeight] : 1);
  }
  bool has_dense_rows(const Grid& grid) const;

  const Problem& problem;
  bool backward;
  const Grid& source;
  const Grid& target;
  int64_t pixel;  // how many channels a row holds
  bool holds_height = false;
  Extents rows;  // of the target: its size, with 1 for the axes that a row holds
};

// Which elements of a source row each element of a target row combines, as a list of shuffles. One
// list serves any stride, dilation, padding and number of channels, and uneven windows too.
template <class T>
class LaneMap {
 public:
  static constexpr int64_t kMostTaps = 64;
  static constexpr int64_t kMostShuffles = 4096;

  // For each lane of a target vector, a lane of one source vector, or -1 for none.
  using Shuffle = std::array<Winner<T>, kLanes<T>>;

  // Windows must have at most kMostTaps within a row.
  explicit LaneMap(const RowView& view);

  // False if it would take more than kMostShuffles.
  bool is_complete() const { return count_ <= kMostShuffles; }
  int64_t size() const { return count_; }

  const Shuffle* shuffles() const { return shuffles_.data(); }
  // The source vector of each shuffle.
  const std::int32_t* sources() const { return sources_.data(); }
  // For each target vector, where its shuffles end.
  const std::int32_t* ends() const { return ends_.data(); }

 private:
  // The ascending positions of each lane's taps, and then kNone.
  using Taps = std::int32_t[kLanes<T>][kMostTaps + 1];

  void add_shuffles(const Taps& taps);

  Scratch<Shuffle> shuffles_;
  Scratch<std::int32_t> sources_;
  Scratch<std::int32_t> ends_;
  int64_t count_ = 0;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling
