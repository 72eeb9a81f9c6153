// Many short lines, with one in each lane.
#include "steppe/backend/cpu/kernels/fft/line_block.h"
#include "steppe/backend/cpu/kernels/fft/plans.h"
#include "steppe/backend/cpu/kernels/fft/tables.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

template <class T>
class LaneTransform {
 public:
  explicit LaneTransform(const Problem<T>& problem)
      : params_(problem.params),
        edge_(static_cast<T>(params_.edge_weight)),
        plan_(plan_for<LanePlan<T>>(problem.complex_length())),
        roots_(problem.is_packed() ? plan_for<RealRoots<T>>(params_.length) : nullptr) {}

  int64_t buffer_size() const { return std::max(plan_->buffer_size() + 1, result_points()); }

  // Returns the buffer that has the result.
  Points<T> run(Points<T> signals, Points<T> spare) const {
    if (params_.kind == FftKind::Complex) return plan_->run(signals, spare);
    if (writes_reals(params_.kind)) return to_reals(signals, spare);
    const Points<T> spectra = from_reals(signals, spare);
    if (params_.kind == FftKind::RealToWhole) mirror(spectra);
    return spectra;
  }

 private:
  int64_t result_points() const { return writes_reals(params_.kind) ? 0 : result_length(params_); }

  void untangle_all(Points<T> points) const {
    const int64_t half = params_.length / 2;
    const T* roots = roots_->pairs.data();
    for (int64_t k = 1; 2 * k <= half; ++k) {
      Point<T> low = points[k], high = points[half - k];
      untangle(low, high, Point<T>::broadcast(roots + 2 * k));
      points.set(k, low);
      points.set(half - k, high);
    }
  }

  void mirror(Points<T> points) const {
    const int64_t n = params_.length;
    for (int64_t k = 1; 2 * k < n; ++k) points.set(n - k, points[k].conj());
  }

  Points<T> from_reals(Points<T> signals, Points<T> spare) const {
    const int64_t n = params_.length;
    if (!roots_) {
      for (int64_t k = 0; k < n; ++k) spare.set(k, {Vec<T>::load(signals.real(k)), T{0}});
      const Points<T> spectra = plan_->run(spare, signals);
      spectra.set(0, {spectra[0].re * edge_, T{0}});
      return spectra;
    }
    const Points<T> spectra = plan_->run(signals, spare);
    const auto [even, odd] = spectra[0];
    spectra.set(0, {(even + odd) * (2 * edge_), T{0}});
    spectra.set(n / 2, {(even - odd) * (2 * edge_), T{0}});
    untangle_all(spectra);
    return spectra;
  }

  Points<T> to_reals(Points<T> spectra, Points<T> spare) const {
    const int64_t n = params_.length;
    const Vec<T> first = spectra[0].re * edge_;
    if (!roots_) {
      spectra.set(0, {first, T{0}});
      mirror(spectra);
      const Points<T> signals = plan_->run(spectra, spare);
      for (int64_t k = 0; k < n; ++k) signals[k].re.store(signals.real(k));
      return signals;
    }
    const Vec<T> last = spectra[n / 2].re * edge_;
    spectra.set(0, {first + last, last - first});
    untangle_all(spectra);
    return plan_->run(spectra, spare);
  }

  FftParams params_;
  T edge_;
  std::shared_ptr<const LanePlan<T>> plan_;
  std::shared_ptr<const RealRoots<T>> roots_;  // null unless the reals are packed
};

template <class T>
void transform_in_lanes(const Problem<T>& problem) {
  constexpr int64_t kWidth = kLanes<T>;
  const LaneTransform<T> transform(problem);
  const int64_t size = transform.buffer_size(), lines = problem.lines.count;
  const int64_t reals = source_length(problem.params) * (reads_reals(problem.params.kind) ? 1 : 2);
  const Gain<T> gain_in = problem.gain_in(), gain_out = problem.gain_out();
  const int64_t grain = grain_for(6 * kWidth * size);
  parallel_for(ceil_div(lines, kWidth), grain, [&](int64_t begin, int64_t end) {
    const Scratch<T, 16384> buffers(2 * size * Points<T>::kSize);
    const Points<T> signals{buffers.data()};
    LineCursor cursor(problem.lines, begin * kWidth);
    LineBlock<T> in{problem.in}, out{problem.out};
    for (int64_t block = begin; block < end; ++block) {
      in.count = out.count = static_cast<int>(std::min(kWidth, lines - block * kWidth));
      for (int lane = 0; lane < in.count; ++lane, cursor.advance()) {
        in.starts[lane] = cursor.source;
        out.starts[lane] = cursor.result;
      }
      in.load(problem.source, signals, gain_in);
      std::fill(signals.real(problem.in.reals), signals.real(reals), T{0});
      out.store(transform.run(signals, signals + size), problem.result, gain_out);
    }
  });
}

template void transform_in_lanes(const Problem<float>&);
template void transform_in_lanes(const Problem<double>&);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier
