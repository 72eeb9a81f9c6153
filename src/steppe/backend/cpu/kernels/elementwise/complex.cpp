#include "steppe/backend/calls/complex.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/simd/vec_complex.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace complex_math {
namespace {

// NOLINTBEGIN(readability-braces-around-statements, readability-function-cognitive-complexity)
template <ComplexFormula kFormula, class T>
HWY_INLINE Complex<T> evaluate(Complex<T> a, Complex<T> b, Complex<T> c) {
  using F = ComplexFormula;
  using V = Vec<T>;
  // clang-format off
  if constexpr (kFormula == F::neg) return -a;
  else if constexpr (kFormula == F::conj) return {a.re, -a.im};
  else if constexpr (kFormula == F::abs) return from_real(magnitude(a));
  else if constexpr (kFormula == F::angle) return from_real(atan2(a.im, a.re));
  else if constexpr (kFormula == F::sgn) return direction(a);
  else if constexpr (kFormula == F::square) return {(a.re - a.im) * (a.re + a.im), (a.re + a.re) * a.im};
  else if constexpr (kFormula == F::reciprocal) return inverse(a);
  else if constexpr (kFormula == F::sqrt) return root(a);
  else if constexpr (kFormula == F::rsqrt) return inverse(root(a));
  else if constexpr (kFormula == F::exp) return exponential(a);
  else if constexpr (kFormula == F::exp2) return power_of_two(a);
  else if constexpr (kFormula == F::expm1) return exponential_less_one(a);
  else if constexpr (kFormula == F::log) return logarithm(a);
  else if constexpr (kFormula == F::log2) return logarithm(a) * V(std::numbers::log2e_v<T>);
  else if constexpr (kFormula == F::log10) return logarithm(a) * V(std::numbers::log10e_v<T>);
  else if constexpr (kFormula == F::log1p) return logarithm_of_one_plus(a);
  else if constexpr (kFormula == F::sigmoid) return logistic_curve(a);
  else if constexpr (kFormula == F::sin) return -times_i(hyperbolic_sine(times_i(a)));
  else if constexpr (kFormula == F::cos) return hyperbolic_cosine(times_i(a));
  else if constexpr (kFormula == F::tan) return -times_i(hyperbolic_tangent(times_i(a)));
  else if constexpr (kFormula == F::sinh) return hyperbolic_sine(a);
  else if constexpr (kFormula == F::cosh) return hyperbolic_cosine(a);
  else if constexpr (kFormula == F::tanh) return hyperbolic_tangent(a);
  else if constexpr (kFormula == F::asin) return by_library<std::asin<double>>(a);
  else if constexpr (kFormula == F::acos) return by_library<std::acos<double>>(a);
  else if constexpr (kFormula == F::atan) return by_library<std::atan<double>>(a);
  else if constexpr (kFormula == F::asinh) return by_library<std::asinh<double>>(a);
  else if constexpr (kFormula == F::acosh) return by_library<std::acosh<double>>(a);
  else if constexpr (kFormula == F::atanh) return by_library<std::atanh<double>>(a);
  else if constexpr (kFormula == F::add) return a + b;
  else if constexpr (kFormula == F::sub) return a - b;
  else if constexpr (kFormula == F::mul) return a * b;
  else if constexpr (kFormula == F::div) return divide(a, b);
  else if constexpr (kFormula == F::pow) return power(a, b);
  else if constexpr (kFormula == F::eq) return from_real(math::truth<V>((a.re == b.re) & (a.im == b.im)));
  else if constexpr (kFormula == F::ne) return from_real(math::truth<V>((a.re != b.re) | (a.im != b.im)));
  else if constexpr (kFormula == F::pair) return {a.re, b.re};
  else if constexpr (kFormula == F::polar) return unit(b.re) * a.re;
  else if constexpr (kFormula == F::tanh_backward) return a * (-(b * b) + T{1});
  else if constexpr (kFormula == F::tan_backward) return a * (b * b + T{1});
  else if constexpr (kFormula == F::atan_backward) return divide(a, b * b + T{1});
  else if constexpr (kFormula == F::sigmoid_backward) return a * (-b + T{1}) * b;
  else if constexpr (kFormula == F::add_scaled) return a + b * c;
  else if constexpr (kFormula == F::add_quotient) return a + divide(b, c);
  else if constexpr (kFormula == F::lerp) return choose(c.re < T{0.5}, a + (b - a) * c, b + (b - a) * (c + T{-1}));
  else if constexpr (kFormula == F::where) return choose(a.re == T{0}, c, b);
  // clang-format on
}
// NOLINTEND(readability-braces-around-statements, readability-function-cognitive-complexity)

// Where the parts of a run of elements are.
template <class T>
struct Run {
  enum class Kind : std::uint8_t { Interleaved, Planes, Real, Constant };

  HWY_INLINE Complex<T> load(int64_t i) const {
    Complex<T> z;
    if (kind == Kind::Interleaved) {
      hn::LoadInterleaved2(Tag<T>(), re + 2 * i, z.re.raw, z.im.raw);
      return z;
    }
    if (kind == Kind::Constant) return {re[0], re[1]};
    return {Vec<T>::load(re + i), kind == Kind::Real ? T{0} : Vec<T>::load(im + i)};
  }

  HWY_INLINE void store(Complex<T> z, int64_t i) const {
    if (kind == Kind::Interleaved) {
      return hn::StoreInterleaved2(z.re.raw, z.im.raw, Tag<T>(), re + 2 * i);
    }
    z.re.store(re + i);
    if (kind == Kind::Planes) z.im.store(im + i);
  }

  // Copies `count` elements to a run of the same kind.
  void copy(int64_t first, int64_t count, const Run& to, int64_t to_first) const {
    const int64_t width = kind == Kind::Interleaved ? 2 : 1;
    std::copy_n(re + first * width, count * width, to.re + to_first * width);
    if (kind == Kind::Planes) std::copy_n(im + first, count, to.im + to_first);
  }

  Kind kind = Kind::Constant;
  T *re = nullptr, *im = nullptr;
};

// The result, and then the arguments.
template <class T>
using Runs = std::array<Run<T>, kMaxArity + 1>;
template <class T>
using Loop = void (*)(const Runs<T>& runs, int64_t begin, int64_t end);

template <ComplexFormula kFormula, int kArity, class T>
void loop(const Runs<T>& given, int64_t begin, int64_t end) {
  const Runs<T> runs = given;  // which no store can then change
  for (int64_t i = begin; i < end; i += kLanes<T>) {
    const Complex<T> a = runs[1].load(i), b = kArity > 1 ? runs[2].load(i) : a;
    runs[0].store(evaluate<kFormula>(a, b, kArity > 2 ? runs[3].load(i) : a), i);
  }
}

template <class T>
constexpr Loop<T> kLoops[] = {
#define STEPPE_ENTRY(name, arity) loop<ComplexFormula::name, arity, T>,
    STEPPE_COMPLEX_FORMULAS(STEPPE_ENTRY)
#undef STEPPE_ENTRY
};

template <class T>
void run_range(Loop<T> whole_vectors, const Runs<T>& runs, int64_t begin, int64_t end) {
  const int64_t rest = (end - begin) % kLanes<T>;
  whole_vectors(runs, begin, end - rest);
  if (rest == 0) return;
  T buffers[kMaxArity + 1][2 * kLanes<T>];
  Runs<T> last = runs;
  for (std::size_t k = 0; k < runs.size(); ++k) {
    if (runs[k].kind == Run<T>::Kind::Constant) continue;
    std::fill_n(buffers[k], 2 * kLanes<T>, T{0.25});  // ordinary for every formula
    last[k] = {runs[k].kind, buffers[k], buffers[k] + kLanes<T>};
    if (k > 0) runs[k].copy(end - rest, rest, last[k], 0);
  }
  whole_vectors(last, 0, kLanes<T>);
  last[0].copy(0, rest, runs[0], end - rest);
}

int64_t cost_of(ComplexFormula formula) {
  using enum ComplexFormula;
  if (formula >= asin && formula <= atanh) return 128;
  return (formula >= sqrt && formula <= tanh) || formula == pow || formula == polar ? 16 : 3;
}

template <class T>
class ComplexCall {
 public:
  explicit ComplexCall(const CallOf<kernel::ComplexElementwise>& call)
      : loop_(kLoops<T>[static_cast<int>(call.params.formula)]),
        cost_(cost_of(call.params.formula) * sizeof(T) / sizeof(float)),
        operands_{&call.out.result} {
    for (const Operand& argument : call.in.arguments) {
      if (argument.numel == 1) {
        runs_[count_].re = constants_[count_];
        convert(constants_[count_], dtype_of<T>, argument.data, to_real(argument.dtype),
                is_complex(argument.dtype) ? 2 : 1);
      } else {
        operands_[count_] = &argument;
      }
      ++count_;
    }
  }

  void run() {
    SmallVector<Operand, kMaxArity + 1> walked;
    for (int k = 0; k < count_; ++k) {
      if (operands_[k]) walked.push_back(*operands_[k]);
    }
    const LoopPlan plan(walked);
    bool is_direct = plan.rank() == 1 || plan.size(0) >= 2 * kLanes<T>;
    for (int i = 0; i < plan.operand_count(); ++i) {
      is_direct &= to_real(walked[i].dtype) == dtype_of<T> && plan.stride(0, i) <= 1;
    }
    if (!is_direct) return run_staged();
    constexpr int64_t kUnit = 64;
    parallel_for(ceil_div(plan.numel(), kUnit), grain_for(kUnit * cost_),
                 [&](int64_t begin, int64_t end) {
                   run_rows(plan, begin * kUnit, std::min(end * kUnit, plan.numel()));
                 });
  }

 private:
  using Kind = typename Run<T>::Kind;

  // Along a row of the plan, each operand is dense or stays on one element.
  void run_rows(const LoopPlan& plan, int64_t begin, int64_t end) const {
    const int64_t length = plan.size(0);
    Runs<T> runs = runs_;
    T held[kMaxArity + 1][2];
    for (int64_t row = begin / length; row * length < end; ++row) {
      for (int k = 0, i = 0; k < count_; ++k) {
        if (!operands_[k]) continue;
        const bool has_pairs = is_complex(operands_[k]->dtype);
        T* first =
            static_cast<T*>(operands_[k]->data) + plan.offset(i, row, 1) * (has_pairs ? 2 : 1);
        runs[k] = {has_pairs ? Kind::Interleaved : Kind::Real, first};
        if (plan.stride(0, i++) != 0 || k == 0) continue;
        held[k][0] = first[0];
        held[k][1] = has_pairs ? first[1] : 0;
        runs[k] = {Kind::Constant, held[k]};
      }
      run_range(loop_, runs, std::max<int64_t>(begin - row * length, 0),
                std::min(end - row * length, length));
    }
  }

  // Each part of each operand is staged as a real operand of its own.
  void run_staged() {
    SmallVector<Operand, 8> planes;
    Dims strides[kMaxArity + 1];
    for (int k = 0; k < count_; ++k) {
      if (!operands_[k]) continue;
      Operand plane = *operands_[k];
      runs_[k].kind = is_complex(plane.dtype) ? Kind::Planes : Kind::Real;
      if (runs_[k].kind == Kind::Planes) {
        for (const int64_t stride : plane.stride_list()) strides[k].push_back(2 * stride);
        plane.strides = strides[k].data();
        plane.dtype = to_real(plane.dtype);
        planes.push_back(plane);
        plane.data = plane.as<std::byte>() + element_size(plane.dtype);
      }
      planes.push_back(plane);
    }
    const SmallVector<DType, 8> types(planes.size(), dtype_of<T>);
    const int outputs = runs_[0].kind == Kind::Planes ? 2 : 1;
    for_each_block(planes, types, outputs, cost_, [this](void* const* blocks, int64_t count) {
      Runs<T> runs = runs_;
      for (Run<T>& run : runs) {
        if (run.kind != Kind::Constant) run.re = static_cast<T*>(*blocks++);
        if (run.kind == Kind::Planes) run.im = static_cast<T*>(*blocks++);
      }
      run_range(loop_, runs, 0, count);
    });
  }

  Loop<T> loop_;
  int64_t cost_;
  const Operand* operands_[kMaxArity + 1];  // null for a constant
  int count_ = 1;
  Runs<T> runs_;
  T constants_[kMaxArity + 1][2] = {};
};

}  // namespace
}  // namespace complex_math

void complex_elementwise(const CallOf<kernel::ComplexElementwise>& call) {
  if (call.out.result.numel == 0) return;
  if (call.params.dtype == DType::Complex64) return complex_math::ComplexCall<float>(call).run();
  complex_math::ComplexCall<double>(call).run();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
