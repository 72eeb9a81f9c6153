#include <algorithm>

#include "steppe/backend/calls/sloped_loss.h"
#include "steppe/backend/cpu/kernels/loops/row_major.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T>
void hinge_all_pairs(const CallOf<kernel::MultilabelMargin>& call) {
  const int64_t batch = call.in.scores.sizes[0], classes = call.in.scores.sizes[1];
  const int64_t width = round_up(classes, kLanes<T>);
  const RowMajorInput<T> scores(call.in.scores);
  const RowMajorInput<int64_t> targets(call.in.targets);
  const RowMajorOutput<T> loss(call.out.loss), slopes(call.out.slopes);
  parallel_for(batch, grain_for(8 * classes), [&](int64_t begin, int64_t end) {
    // A label is no rival. A count says how many hinges a score raises, less those that it lowers.
    const Scratch<T> rivals(width), counts(width);
    for (int64_t n = begin; n < end; ++n) {
      const T* row = scores.data() + n * classes;
      const int64_t* labels = targets.data() + n * classes;
      for (int64_t i = 0; i < classes; ++i) {
        if (labels[i] >= -1 && labels[i] < classes) continue;
        fail("multilabel_margin_loss: expected labels from -1 to ", classes - 1, ", but got ",
             labels[i]);
      }
      const int64_t length = std::find(labels, labels + classes, -1) - labels;
      std::fill(std::copy_n(row, classes, rivals.data()), rivals.data() + width, -kInfinity<T>);
      std::fill_n(counts.data(), width, 0);
      for (int64_t i = 0; i < length; ++i) rivals[labels[i]] = -kInfinity<T>;
      double total = 0;
      for (int64_t i = 0; i < length; ++i) {
        Vec<T> sum = T{0}, active = T{0};
        for (int64_t c = 0; c < width; c += kLanes<T>) {
          const Vec<T> hinge = Vec<T>::load(&rivals[c]) + (1 - row[labels[i]]);
          const Vec<T> counted = select(hinge > T{0}, T{1}, T{0});
          sum = sum + select(hinge > T{0}, hinge, T{0});
          active = active + counted;
          (Vec<T>::load(&counts[c]) + counted).store(&counts[c]);
        }
        total += hn::GetLane(hn::SumOfLanes(Tag<T>(), sum.raw));
        counts[labels[i]] -= hn::GetLane(hn::SumOfLanes(Tag<T>(), active.raw));
      }
      loss[n] = static_cast<T>(total / static_cast<double>(classes));
      for (int64_t c = 0; slopes.data() && c < classes; ++c) {
        slopes[n * classes + c] = counts[c] / static_cast<T>(classes);
      }
    }
  });
  loss.finish();
  slopes.finish();
}

}  // namespace

void multilabel_margin_loss(const CallOf<kernel::MultilabelMargin>& call) {
  (call.in.scores.dtype == DType::Float64 ? hinge_all_pairs<double> : hinge_all_pairs<float>)(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
