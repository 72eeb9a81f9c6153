// Long lines, or few: each fills the lanes by itself.
#include "steppe/backend/cpu/kernels/fft/plans.h"
#include "steppe/backend/cpu/kernels/fft/problem.h"
#include "steppe/backend/cpu/kernels/fft/tables.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {
namespace {

// The first `count` lanes, last to first.
template <class T>
HWY_INLINE Point<T> reversed(Point<T> z, int64_t count) {
  using Index = hwy::MakeSigned<T>;
  const Vec<Index> lanes = Vec<Index>(static_cast<Index>(count - 1)) - hn::Iota(Tag<Index>(), 0);
  const auto order = hn::IndicesFromVec(Tag<T>(), (lanes & Index{kLanes<T> - 1}).raw);
  return {hn::TableLookupLanes(z.re.raw, order), hn::TableLookupLanes(z.im.raw, order)};
}

template <class T>
void copy_line(T* target, LineLayout to, const T* source, LineLayout from) {
  if (to.is_contiguous() && from.is_contiguous()) {
    std::copy_n(source, from.reals, target);
    return;
  }
  parallel_for(from.reals / 2, grain_for(4), [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      target[i * to.step] = source[i * from.step];
      target[i * to.step + to.part_step] = source[i * from.step + from.part_step];
    }
  });
  if (from.reals % 2 != 0) target[to.offset(from.reals - 1)] = source[from.offset(from.reals - 1)];
}

}  // namespace

template <class T>
class LineTransform {
 public:
  explicit LineTransform(const Problem<T>& problem)
      : problem_(problem),
        n_(problem.params.length),
        edge_(static_cast<T>(problem.params.edge_weight)),
        plan_(plan_for<LinePlan<T>>(problem.complex_length())),
        roots_(problem.is_packed() ? plan_for<RealRoots<T>>(n_) : nullptr),
        reals_(source_length(problem.params) * (reads_reals(problem.params.kind) ? 1 : 2)),
        stages_in_(problem.in.reals < reals_ || !problem.in.is_contiguous()),
        stages_out_(!problem.out.is_contiguous()),
        widens_(problem.params.kind != FftKind::Complex && !roots_) {}

  int64_t memory_size() const {
    return plan_->work_size() + (widens_ ? 2 * n_ : 0) + (stages_in_ ? reals_ : 0) +
           (stages_out_ ? problem_.out.reals : 0);
  }

  void run(const T* source, T* result, T* work) const {
    T* const wide = work + plan_->work_size();
    T* const staged = wide + (widens_ ? 2 * n_ : 0);
    T* const target = stages_out_ ? staged + (stages_in_ ? reals_ : 0) : result;
    if (stages_in_) {
      copy_line(staged, {problem_.in.reals, 2, 1}, source, problem_.in);
      std::fill(staged + problem_.in.reals, staged + reals_, T{0});
      source = staged;
    }
    const FftKind kind = problem_.params.kind;
    if (kind == FftKind::Complex) {
      plan_->run(source, problem_.gain_in(), target, problem_.gain_out(), work);
    } else if (writes_reals(kind)) {
      widens_ ? to_odd_reals(source, target, wide, work) : to_even_reals(source, target, work);
    } else {
      widens_ ? from_odd_reals(source, target, wide, work) : from_even_reals(source, target, work);
      if (kind == FftKind::RealToWhole) mirror(target);
    }
    if (stages_out_) copy_line(result, problem_.out, target, {problem_.out.reals, 2, 1});
  }

 private:
  void untangle_all(const T* source, Gain<T> before, T* target, Gain<T> after) const {
    const int64_t half = n_ / 2;
    const T* roots = roots_->pairs.data();
    for_each_vector<T>(
        half / 2, [=](int64_t first, int64_t count) __attribute__((always_inline)) {
          const int64_t near = 2 * (first + 1), far = 2 * (half - first - count);
          Point<T> low = before(load_pairs(source + near, count));
          Point<T> high = reversed(before(load_pairs(source + far, count)), count);
          untangle(low, high, load_pairs(roots + near, count));
          store_pairs(after(low), target + near, count);
          store_pairs(reversed(after(high), count), target + far, count);
        });
  }

  void mirror(T* pairs) const {
    const int64_t n = n_;
    for_each_vector<T>((n - 1) / 2, [=](int64_t first, int64_t count) {
      const Point<T> z = reversed(load_pairs(pairs + 2 * (first + 1), count), count);
      store_pairs(Gain<T>::of(1, true)(z), pairs + 2 * (n - first - count), count);
    });
  }

  void from_even_reals(const T* source, T* target, T* work) const {
    plan_->run(source, {}, target, {}, work);
    const Gain<T> gain = problem_.gain_out();
    const T even = target[0], odd = target[1], weight = 2 * edge_ * gain.re;
    target[0] = (even + odd) * weight;
    target[n_] = (even - odd) * weight;
    target[1] = target[n_ + 1] = 0;
    untangle_all(target, {}, target, gain);
  }

  void to_even_reals(const T* source, T* target, T* work) const {
    const T first = source[0] * edge_, last = source[n_] * edge_;
    target[0] = first + last;
    target[1] = last - first;
    untangle_all(source, problem_.gain_in(), target, {});
    plan_->run(target, {}, target, problem_.gain_out(), work);
  }

  void from_odd_reals(const T* source, T* target, T* wide, T* work) const {
    for_each_vector<T>(n_, [=](int64_t first, int64_t count) {
      store_pairs<T>({Vec<T>::load_first(source + first, count), T{0}}, wide + 2 * first, count);
    });
    plan_->run(wide, {}, wide, problem_.gain_out(), work);
    std::copy_n(wide, n_ + 1, target);
    target[0] *= edge_;
    target[1] = 0;
  }

  void to_odd_reals(const T* source, T* target, T* wide, T* work) const {
    std::copy_n(source, n_ + 1, wide);
    wide[0] *= edge_;
    wide[1] = 0;
    mirror(wide);
    plan_->run(wide, problem_.gain_in(), wide, problem_.gain_out(), work);
    for_each_vector<T>(n_, [=](int64_t first, int64_t count) {
      load_pairs(wide + 2 * first, count).re.store_first(target + first, count);
    });
  }

  const Problem<T>& problem_;
  int64_t n_;
  T edge_;
  std::shared_ptr<const LinePlan<T>> plan_;
  std::shared_ptr<const RealRoots<T>> roots_;  // null unless the reals are packed
  int64_t reals_;                              // of a source that needs no padding
  bool stages_in_, stages_out_;                // whether that side goes through a contiguous copy
  bool widens_;                                // whether reals become complex numbers
};

template <class T>
void transform_each_line(const Problem<T>& problem) {
  const LineTransform<T> transform(problem);
  const auto run = [&](int64_t begin, int64_t end) {
    const Scratch<T, 16384> memory(transform.memory_size());
    LineCursor cursor(problem.lines, begin);
    for (int64_t line = begin; line < end; ++line, cursor.advance()) {
      transform.run(problem.source + cursor.source, problem.result + cursor.result, memory.data());
    }
  };
  // Threads share each line where whole lines would leave some of them idle. The bits are the same.
  const int64_t lines = problem.lines.count, threads = thread_count();
  const bool is_uneven = lines < 4 * threads && lines % threads != 0;
  if (is_uneven && problem.complex_length() >= kElementsPerThread) return run(0, lines);
  parallel_for(lines, grain_for(3 * transform.memory_size()), run);
}

template void transform_each_line(const Problem<float>&);
template void transform_each_line(const Problem<double>&);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier
