// The forward-backward algorithm of CTC, in logarithms and in float64, with a state in each lane.
// The states are the labels, with a blank before, between and after them.

#include <algorithm>
#include <cmath>

#include "steppe/backend/calls/sloped_loss.h"
#include "steppe/backend/cpu/kernels/loops/row_major.h"
#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using States = Vec<double>;
constexpr int64_t kStateLanes = kLanes<double>;
constexpr double kImpossible = -kInfinity<double>;

// Terms that cannot count are raised to a floor, which keeps subnormals out.
HWY_INLINE States log_sum(States a, States b, States c) {
  const States top = max_or_nan(a, max_or_nan(b, c));
  const auto term = [&](States x) {
    const States below = x - top;
    return exp(select(below > -50.0, below, -50.0));
  };
  return top + log(term(a) + term(b) + term(c));
}

template <class T>
struct Alignment {
  const T* scores;
  T* slopes;  // null, or laid out as the scores are
  int64_t steps, step_stride, classes;
  const int64_t* labels;
  int64_t length, blank;

  // Gives the logarithm of the labels' probability.
  double run() const {
    if (steps == 0) return length == 0 ? 0 : kImpossible;
    // Rows have two impossible states on each side.
    const int64_t states = 2 * length + 1, width = round_up(states, kStateLanes), row = width + 4;
    const int64_t kept = slopes ? steps + 1 : 2;
    const Scratch<double> memory((kept + 5) * row);
    std::fill_n(memory.data(), (kept + 5) * row, kImpossible);
    double *emitted = &memory[2], *skips = emitted + row, *beta = skips + row, *next = beta + row;
    double* shares = next + row;
    const auto alpha = [&](int64_t t) { return shares + (1 + (t + 1) % kept) * row; };
    // A path may skip the blank between two labels that differ.
    for (int64_t i = 1; i < length; ++i) {
      if (labels[i] != labels[i - 1]) skips[2 * i + 1] = 0;
    }
    const auto emit = [&](int64_t t) {
      const T* at = scores + t * step_stride;
      for (int64_t s = 0; s < states; ++s) emitted[s] = at[s % 2 ? labels[s / 2] : blank];
    };

    alpha(-1)[0] = 0;
    for (int64_t t = 0; t < steps; ++t) {
      emit(t);
      const double* before = alpha(t - 1);
      double* now = alpha(t);
      for (int64_t s = 0; s < width; s += kStateLanes) {
        const States skipping = States::load(before + s - 2) + States::load(skips + s);
        const States ways =
            log_sum(States::load(before + s), States::load(before + s - 1), skipping);
        (ways + States::load(emitted + s)).store(now + s);
      }
    }
    const double* last = alpha(steps - 1) + states - 1;
    const double total = hn::GetLane(log_sum(last[0], last[-1], kImpossible).raw);
    if (!slopes || total == kImpossible) return total;

    beta[states - 1] = 0;
    for (int64_t t = steps; t-- > 0;) {
      emit(t);
      const double* now = alpha(t);
      for (int64_t s = 0; s < width; s += kStateLanes) {
        const States skipping = States::load(beta + s + 2) + States::load(skips + s + 2);
        const States ways = log_sum(States::load(beta + s), States::load(beta + s + 1), skipping);
        const States share = ways + States::load(now + s) - total;
        const Mask<double> is_nothing = share < std::log(std::numeric_limits<T>::min());
        select(is_nothing, 0.0, exp(select(is_nothing, 0.0, share))).store(shares + s);
        (ways + States::load(emitted + s)).store(next + s);
      }
      std::swap(beta, next);
      write_slopes(t, shares);
    }
    return total;
  }

  // The probability of each class, less its share of the paths.
  void write_slopes(int64_t t, const double* shares) const {
    T* target = slopes + t * step_stride;
    for (int64_t c = 0; c < classes; c += kLanes<T>) {
      const int64_t lanes = std::min(kLanes<T>, classes - c);
      exp(Vec<T>::load_first(scores + t * step_stride + c, lanes)).store_first(target + c, lanes);
    }
    double blanks = shares[2 * length];
    for (int64_t i = 0; i < length; ++i) {
      blanks += shares[2 * i];
      target[labels[i]] = static_cast<T>(target[labels[i]] - shares[2 * i + 1]);
    }
    target[blank] = static_cast<T>(target[blank] - blanks);
  }
};

template <class T>
void align_all(const CallOf<kernel::CtcLoss>& call) {
  const int64_t steps = call.in.scores.sizes[0], batch = call.in.scores.sizes[1];
  const int64_t classes = call.in.scores.sizes[2];
  const RowMajorInput<T> scores(call.in.scores);
  const RowMajorInput<int64_t> targets(call.in.targets), frames(call.in.input_lengths);
  const RowMajorInput<int64_t> lengths(call.in.target_lengths);
  const RowMajorOutput<T> loss(call.out.loss), slopes(call.out.slopes);

  const bool is_joined = call.in.targets.ndim == 1;
  const int64_t room = call.in.targets.sizes[is_joined ? 0 : 1];
  const Scratch<int64_t> starts(batch);
  int64_t used = 0;
  for (int64_t n = 0; n < batch; ++n) {
    if (frames[n] < 0 || frames[n] > steps) {
      fail("ctc_loss: expected input lengths from 0 to ", steps, ", but got ", frames[n]);
    }
    const int64_t most = is_joined ? room - used : room;
    if (lengths[n] < 0 || lengths[n] > most) {
      fail("ctc_loss: expected target length ", n, " to be from 0 to ", most, ", but got ",
           lengths[n]);
    }
    starts[n] = is_joined ? used : n * room;
    used += lengths[n];
    for (int64_t i = starts[n]; i < starts[n] + lengths[n]; ++i) {
      if (targets[i] >= 0 && targets[i] < classes) continue;
      fail("ctc_loss: expected labels from 0 to ", classes - 1, ", but got ", targets[i]);
    }
  }
  if (is_joined && used != room) {
    fail("ctc_loss: the target lengths add up to ", used, ", but there are ", room, " labels");
  }

  const int64_t grain = grain_for(steps * (classes + 64 * (used / batch + 4)));
  parallel_for(batch, grain, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      T* own = slopes.data() ? &slopes[n * classes] : nullptr;
      const double total =
          Alignment<T>{
              scores.data() + n * classes, own,        frames[n],        batch * classes, classes,
              targets.data() + starts[n],  lengths[n], call.params.blank}
              .run();
      const bool fits = total != kImpossible, zeroes = call.params.zero_infinity;
      loss[n] = fits || !zeroes ? static_cast<T>(-total) : 0;
      for (int64_t t = fits ? frames[n] : 0; own && t < steps; ++t) {
        std::fill_n(own + t * batch * classes, classes, t < frames[n] && !zeroes ? kNaN<T> : 0);
      }
    }
  });
  loss.finish();
  slopes.finish();
}

}  // namespace

void ctc_loss(const CallOf<kernel::CtcLoss>& call) {
  (call.in.scores.dtype == DType::Float64 ? align_all<double> : align_all<float>)(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
