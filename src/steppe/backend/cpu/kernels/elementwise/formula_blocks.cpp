#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/elementwise/gradual_blocks.h"
#include "steppe/backend/cpu/kernels/elementwise/narrow_formulas.h"
#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/cpu/runtime/widening.h"
#include "steppe/backend/math/formulas.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T>
HWY_INLINE void check_probabilities(Vec<T> input, Vec<T> target) {
  if (HWY_LIKELY(all(math::is_probability(input) & math::is_probability(target)))) return;
  fail("binary_cross_entropy: all elements of ",
       all(math::is_probability(input)) ? "target" : "input", " should be between 0 and 1");
}

template <Formula formula, int kArity, class T>
[[gnu::noinline]] void run_block(void* out, const void* const* in, int64_t count) {
  using V = Vec<T>;
  constexpr int64_t kStep = kLanes<T>;
  T* result = static_cast<T*>(out);
  const T* a = static_cast<const T*>(in[0]);
  const T* b = static_cast<const T*>(in[kArity > 1 ? 1 : 0]);
  const T* c = static_cast<const T*>(in[kArity - 1]);
  const auto apply = [&](auto load) __attribute__((always_inline)) {
    if constexpr (formula == Formula::bce) check_probabilities(load(a), load(b));
    if constexpr (kArity == 1) return BodyFor<formula, T>::apply(load(a));
    if constexpr (kArity == 2) return BodyFor<formula, T>::apply(load(a), load(b));
    if constexpr (kArity == 3) return BodyFor<formula, T>::apply(load(a), load(b), load(c));
  };

  int64_t i = 0;
  // A cheap formula gets a loop without tests. A costly one hides them, and is compiled only once.
  if constexpr (cost_of(formula) == 1) {
    for (; i + 2 * kStep <= count; i += 2 * kStep) {
      const V first = apply([i](const T* source) { return V::load(source + i); });
      const V second = apply([i](const T* source) { return V::load(source + i + kStep); });
      first.store(result + i);
      second.store(result + i + kStep);
    }
  }
  for (; i < count; i += kStep) {
    const int64_t left = count - i;
    const V value = apply([ i, left ](const T* source) __attribute__((always_inline)) {
      return HWY_LIKELY(left >= kStep) ? V::load(source + i) : V::load_first(source + i, left);
    });
    if (HWY_UNLIKELY(left < kStep)) return value.store_first(result + i, left);
    value.store(result + i);
  }
}

// Too few to repay a look at the flags.
constexpr int64_t kFewElements = 64;

// Runs `plain` in stretches, and from the first one that meets a subnormal the gradual loop.
[[gnu::noinline]] void run_until_subnormal(void* out, const void* const* in, int64_t count,
                                           BlockKernel plain, Formula formula, int arity) {
  constexpr int64_t kStretch = 1024;
  auto* result = static_cast<float*>(out);
  const void* rest[kMaxArity];
  std::copy_n(in, arity, rest);
  int64_t stretch = count > kStretch / 2 ? kFewElements : count;
  for (; !met_subnormals(); stretch = kStretch) {
    if (stretch >= count) return plain(result, rest, count);
    plain(result, rest, stretch);
    for (int k = 0; k < arity; ++k) rest[k] = static_cast<const float*>(rest[k]) + stretch;
    result += stretch;
    count -= stretch;
  }
  gradual_block_kernel(formula)(result, rest, count);
}

template <Formula formula, int kArity>
void run_watched(void* out, const void* const* in, int64_t count) {
  constexpr BlockKernel kPlain = run_block<formula, kArity, float>;
  if (count <= kFewElements || !subnormals_are_slow.load(std::memory_order_relaxed)) {
    return kPlain(out, in, count);
  }
  run_until_subnormal(out, in, count, kPlain, formula, kArity);
}

struct Entry {
  int cost;
  bool takes_bool;  // whether `bytes` keeps truth values as 0 and 1
  BlockKernel float32 = {}, float64 = {}, int64 = {}, int32 = {}, int16 = {}, int8 = {}, bytes = {};
};

template <Formula formula, int kArity, Domain domain>
constexpr Entry make_entry() {
  constexpr bool kExact = domain == Domain::Any || domain == Domain::Bits;
  Entry entry{cost_of(formula), kExact};
  if constexpr (has_floats(domain)) {
    entry.float32 = run_block<formula, kArity, float>;
    entry.float64 = run_block<formula, kArity, double>;
  }
  if constexpr (may_underflow(formula)) entry.float32 = run_watched<formula, kArity>;
  if constexpr (domain != Domain::Floats) entry.int64 = run_block<formula, kArity, int64_t>;
  if constexpr (kExact || wraps_around(formula)) {
    entry.int32 = run_block<formula, kArity, std::int32_t>;
    entry.int16 = run_block<formula, kArity, std::int16_t>;
    entry.int8 = run_block<formula, kArity, std::int8_t>;
    entry.bytes = run_block<formula, kArity, std::uint8_t>;
  }
  return entry;
}

constexpr Entry kEntries[] = {
#define STEPPE_FORMULA(name, arity, domain, ...) make_entry<Formula::name, arity, Domain::domain>(),
#include "steppe/backend/math/formulas.def"
};

const Entry& entry_of(Formula formula) { return kEntries[static_cast<int>(formula)]; }

}  // namespace

DType block_type(Formula formula, DType promoted) {
  const Entry& entry = entry_of(formula);
  const bool on_bytes =
      promoted == DType::Bool ? entry.takes_bool : promoted == DType::UInt8 && entry.bytes;
  return on_bytes ? DType::UInt8 : compute_type(promoted);
}

BlockKernel block_kernel(Formula formula, DType block_type) {
  const Entry& entry = entry_of(formula);
  switch (block_type) {
    case DType::Float32: return entry.float32;
    case DType::Float64: return entry.float64;
    case DType::Int64: return entry.int64;
    case DType::Int32: return entry.int32;
    case DType::Int16: return entry.int16;
    case DType::Int8: return entry.int8;
    default: return entry.bytes;
  }
}

int formula_cost(Formula formula) { return entry_of(formula).cost; }

}  // namespace steppe::detail::cpu::STEPPE_SIMD
