#include <atomic>
#include <functional>

#include "steppe/backend/cpu/kernels/attention/paired.h"
#include "steppe/backend/cpu/kernels/attention/scores.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace attention {
namespace {

// The softmax of a panel over the keys so far: for each lane the largest score and the total of the
// weights, and a sheet of the weighted sums of the values.
template <class T>
class RunningSoftmax {
 public:
  static int64_t room_for(const Problem& problem) {
    return Room<T>(problem).line * (problem.value_depth + 2);
  }
  RunningSoftmax(T* memory, const Panel& panel, int64_t columns)
      : panel_(panel),
        columns_(columns),
        maxima_(memory),
        totals_(memory + panel.line),
        sums_(memory + 2 * panel.line) {}

  T* sums() const { return sums_; }

  void clear() {
    std::fill_n(maxima_, panel_.line, -kInfinity<T>);
    std::fill_n(totals_, panel_.line + sheet_size<T>(panel_, columns_), T(0));
  }

  // Turns scores into weights.
  void weigh(T* scores, const Block& block, const Exponential<T> exponential) {
    const int64_t line = panel_.line, step = kLinesInStep * line;
    const int64_t count = lines_of(panel_, block) * line;
    for (int64_t lane = block.first_lane; lane < line; lane += kLanes<T>) {
      const Vec<T> largest = largest_of(scores + lane, count);
      raise(lane, largest);
      const Vec<T> offset = offset_for(Vec<T>::load(maxima_ + lane));
      Vec<T> total = T(0);
      for (T *place = scores + lane, *end = place + count; place != end; place += step) {
        Vec<T> x[kLinesInStep];
#pragma GCC unroll 4
        for (int i = 0; i < kLinesInStep; ++i) x[i] = Vec<T>::load(place + i * line) - offset;
        exponential.apply(x);
#pragma GCC unroll 4
        for (int i = 0; i < kLinesInStep; ++i) x[i].store(place + i * line);
        Vec<T> sum = x[0] + x[1];
        if constexpr (kLinesInStep == 4) sum = sum + (x[2] + x[3]);
        total = total + sum;
      }
      (Vec<T>::load(totals_ + lane) + total).store(totals_ + lane);
    }
  }

  // Takes in the same panel's softmax over other keys.
  void absorb(RunningSoftmax other) {
    for (int64_t lane = 0; lane < panel_.line; lane += kLanes<T>) {
      raise(lane, Vec<T>::load(other.maxima_ + lane));
      other.raise(lane, Vec<T>::load(maxima_ + lane));
    }
    for (int64_t i = 0; i < panel_.line + sheet_size<T>(panel_, columns_); i += kLanes<T>) {
      (Vec<T>::load(totals_ + i) + Vec<T>::load(other.totals_ + i)).store(totals_ + i);
    }
  }

  // Divides the sums by the totals, and tells whether all are finite. `statistics` may be null.
  bool finish(T boost, T* statistics) {
    Vec<T> faults = T(0);
    for (int64_t lane = 0; lane < panel_.line; lane += kLanes<T>) {
      const Vec<T> total = across_keys(panel_, Vec<T>::load(totals_ + lane), std::plus());
      const Vec<T> inverse = select(total == 0, 0, 1 / total);
      update_sums(lane, inverse, [&](Vec<T> sum, Vec<T> factor) {
        faults = faults | (sum - sum);
        return sum * factor;
      });
      (inverse * boost).store(totals_ + lane);
      offset_for(Vec<T>::load(maxima_ + lane)).store(maxima_ + lane);
    }
    for (int64_t row = 0; statistics != nullptr && row < panel_.rows; ++row) {
      statistics[2 * row] = maxima_[row];
      statistics[2 * row + 1] = totals_[row];
    }
    return all(faults == 0);
  }

 private:
  // A query that has seen no key has weights of zero.
  static Vec<T> offset_for(Vec<T> maximum) { return select(maximum == -kInfinity<T>, 0, maximum); }

  // It may miss a NaN, whose weight spoils the row in any case.
  HWY_INLINE Vec<T> largest_of(const T* scores, int64_t count) const {
    const auto larger = [](Vec<T> a, Vec<T> b) { return max_of_numbers(a, b); };
    const int64_t line = panel_.line;
    Vec<T> largest = -kInfinity<T>;
    for (const T* end = scores + count; scores != end; scores += kLinesInStep * line) {
      const auto at = [&](int i) { return Vec<T>::load(scores + i * line); };
      Vec<T> x = larger(at(0), at(1));
      if constexpr (kLinesInStep == 4) x = larger(x, larger(at(2), at(3)));
      largest = larger(x, largest);
    }
    return across_keys(panel_, largest, larger);
  }

  // Replaces the sums of one vector of rows by update(sum, that row's factor).
  template <class Update>
  HWY_INLINE void update_sums(int64_t lane, Vec<T> factors, const Update& update) {
    const int64_t columns = columns_, width = panel_.width;
    if (!panel_.is_thin()) {
      for (T *place = sums_ + lane, *end = place + columns * width; place != end; place += width) {
        update(Vec<T>::load(place), factors).store(place);
      }
      return;
    }
    T each[kLanes<T>];
    factors.store(each);
    for (int64_t row = 0; row < panel_.rows; ++row) {
      for (int64_t column = 0; column < columns; column += kLanes<T>) {
        T* place = sums_ + row * columns + column;
        const int64_t count = std::min(kLanes<T>, columns - column);
        update(Vec<T>::load_first(place, count), Vec<T>(each[row])).store_first(place, count);
      }
    }
  }

  // Shrinks what has been summed to suit larger maxima. That takes two equal factors, since their
  // product may be subnormal.
  HWY_INLINE void raise(int64_t lane, Vec<T> largest) {
    const Vec<T> before = Vec<T>::load(maxima_ + lane);
    const Mask<T> rises = largest > before;
    select(rises, largest, before).store(maxima_ + lane);
    const Mask<T> shrinks = rises & (before > -kInfinity<T>);
    if (!any(shrinks)) return;
    const Vec<T> gap = select(shrinks, before - largest, 0);
    const Vec<T> root =
        Exponential<T>(kBoost<T>)(select(gap < kNoWeight<T>, gap, gap * T(0.5))) * (1 / kBoost<T>);
    const auto shrink = [](Vec<T> sum, Vec<T> factor) { return sum * factor * factor; };
    shrink(Vec<T>::load(totals_ + lane), root).store(totals_ + lane);
    update_sums(lane, root, shrink);
  }

  const Panel& panel_;
  int64_t columns_;
  T *maxima_, *totals_, *sums_;
};

// One thread's working memory, and its loop over the keys.
template <class T>
class ForwardWorker {
 public:
  ForwardWorker(const Problem& problem, const PackedKeys& packed, T boost)
      : problem_(problem),
        paired_(packed),
        room_(problem),
        staged_size_(room_.keys * std::max(problem.depth, problem.value_depth)),
        parts_(Scorer<T>::room_for(problem) + RunningSoftmax<T>::room_for(problem) + room_.scores +
               staged_size_),
        scorer_(problem, parts_),
        exponential_(boost),
        softmax_(parts_.take(RunningSoftmax<T>::room_for(problem))),
        scores_(parts_.take(room_.scores)),
        staged_(parts_.take(staged_size_)) {}

  T* own_softmax() const { return softmax_; }

  void attend(RunningSoftmax<T>& softmax, int64_t group, const Panel& panel, int64_t begin,
              int64_t end) {
    const Problem& p = problem_;
    const auto weigh = [&](const Block& block) {
      softmax.weigh(scores_, block, exponential_);
      if (p.state.present()) drop(panel, block);
    };
    softmax.clear();
    if constexpr (std::is_same_v<T, float>) {
      if (paired_.start(group, panel)) {
        scorer_.start_without_queries(panel);
        return p.for_each_block(panel, begin, end, [&](const Block& block) {
          if (scorer_.load_mask(block)) return;
          paired_.score(scores_, block);
          scorer_.hide(scores_, block);
          weigh(block);
          paired_.sum_values(softmax.sums(), block.key > begin, scores_, block);
        });
      }
    }
    const Matrix keys = p.keys_of(p.key, group), values = p.keys_of(p.value, group);
    scorer_.start(panel);
    p.for_each_block(panel, begin, end, [&](const Block& block) {
      const auto stage = [&](const Matrix& all, int64_t columns) {
        return stage_block(staged_, all, panel, block, columns);
      };
      if (scorer_.load_mask(block) && are_finite<T>(stage(keys, p.depth), block.keys, p.depth) &&
          are_finite<T>(stage(values, p.value_depth), block.keys, p.value_depth)) {
        return;
      }
      scorer_.score(scores_, stage(keys, p.depth), block);
      weigh(block);
      sum_keys(softmax.sums(), block.key > begin, stage(values, p.value_depth), scores_, panel,
               block, p.value_depth);
    });
  }

 private:
  void drop(const Panel& panel, const Block& block) {
    const T* factors = scorer_.dropout_factors(block);
    for (int64_t i = 0, count = block.keys * panel.width; i < count; i += kLanes<T>) {
      (Vec<T>::load(scores_ + i) * Vec<T>::load(factors + i)).store(scores_ + i);
    }
  }

  const Problem& problem_;
  PairedPanel paired_;
  Room<T> room_;
  int64_t staged_size_;
  Parts<T> parts_;
  Scorer<T> scorer_;
  Exponential<T> exponential_;
  T *softmax_, *scores_, *staged_;
};

// Few panels would leave threads idle, so each is then split along its keys.
int64_t keys_in_a_part(const Problem& problem) {
  constexpr int64_t kEnoughTasks = 64, kFewestKeys = 8 * kBlockKeys;
  const int64_t parts = ceil_div(kEnoughTasks, problem.groups * problem.panels);
  return round_up(std::max(ceil_div(problem.seen_keys, parts), kFewestKeys), kBlockKeys);
}

// Tells whether all the results are finite.
template <class T>
bool forward_with(T boost, const Problem& problem, const PackedKeys& packed, T* statistics) {
  const int64_t panels = problem.groups * problem.panels, columns = problem.value_depth;
  const int64_t part_keys = keys_in_a_part(problem), parts = ceil_div(problem.seen_keys, part_keys);
  const int64_t room = RunningSoftmax<T>::room_for(problem);
  const Scratch<T> partial(parts > 1 ? panels * parts * room : 0);
  const auto panel_at = [&](int64_t index) {
    return problem.panel(index / problem.panels,
                         problem.balanced(index % problem.panels, problem.panels));
  };
  std::atomic<bool> all_finite = true;
  const auto finish = [&](RunningSoftmax<T>& softmax, const Panel& panel) {
    if (!softmax.finish(boost, statistics ? statistics + 2 * panel.first_row : nullptr)) {
      all_finite = false;
    }
    write_rows(problem.rows_of(problem.output, panel), as_matrix(softmax.sums(), panel, columns),
               panel, columns);
  };

  parallel_for(panels * parts, problem.grain(panels * parts, 2), [&](int64_t begin, int64_t end) {
    ForwardWorker<T> worker(problem, packed, boost);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t index = task / parts, first_key = task % parts * part_keys;
      const Panel panel = panel_at(index);
      RunningSoftmax<T> softmax(parts > 1 ? &partial[task * room] : worker.own_softmax(), panel,
                                columns);
      worker.attend(softmax, index / problem.panels, panel, first_key,
                    std::min(first_key + part_keys, problem.keys));
      if (parts == 1) finish(softmax, panel);
    }
  });
  if (parts == 1) return all_finite;

  parallel_for(panels, grain_for(parts * room), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Panel panel = panel_at(index);
      const auto part = [&](int64_t i) {
        return RunningSoftmax<T>(&partial[(index * parts + i) * room], panel, columns);
      };
      RunningSoftmax<T> whole = part(0);
      for (int64_t i = 1; i < parts; ++i) whole.absorb(part(i));
      finish(whole, panel);
    }
  });
  return all_finite;
}

template <class T>
void forward(const Problem& problem, T* statistics) {
  const PackedKeys packed(problem);
  if (forward_with(kBoost<T>, problem, packed, statistics)) return;
  forward_with(T(1), problem, packed, statistics);
}

}  // namespace
}  // namespace attention

void attention_forward(const CallOf<kernel::AttentionForward>& call) {
  const attention::Problem problem(call.params, call.in, call.out.output);
  if (call.in.query.dtype == DType::Float64) {
    attention::forward(problem, call.out.statistics.as<double>());
  } else {
    attention::forward(problem, call.out.statistics.as<float>());
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
