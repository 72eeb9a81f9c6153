#include "steppe/ops/random/random.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <random>
#include <utility>

#include "steppe/backend/calls/random.h"
#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/lowering.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

namespace {

constexpr std::int64_t kStateBytes = 2 * sizeof(std::uint64_t);

std::uint64_t entropy() {
  std::random_device source;
  return std::uint64_t{source()} << 32 | source();
}

void check_draws_floats(const char* op, DType dtype) {
  if (!is_floating(dtype)) {
    fail<ErrorKind::NotImplemented>(op, ": expected a floating dtype, but got ", dtype);
  }
}

// The ends of the run of whole numbers that `dtype` holds.
std::pair<std::int64_t, std::int64_t> whole_range(DType dtype) {
  switch (dtype) {
    case DType::Bool: return {0, 1};
    case DType::UInt8: return {0, UINT8_MAX};
    case DType::Int8: return {INT8_MIN, INT8_MAX};
    case DType::Int16: return {INT16_MIN, INT16_MAX};
    case DType::Int32: return {INT32_MIN, INT32_MAX};
    case DType::UInt16: return {0, UINT16_MAX};
    case DType::UInt32: return {0, UINT32_MAX};
    case DType::UInt64: return {0, INT64_MAX};
    case DType::Float16: return {-(1 << 11), 1 << 11};
    case DType::BFloat16: return {-(1 << 8), 1 << 8};
    case DType::Float32: return {-(1 << 24), 1 << 24};
    case DType::Float64: return {-(std::int64_t{1} << 53), std::int64_t{1} << 53};
    default: return {INT64_MIN, INT64_MAX};
  }
}

void check_holds(const char* op, DType dtype, std::int64_t first, std::int64_t last) {
  if (const auto [lowest, highest] = whole_range(dtype); first < lowest || last > highest) {
    fail(op, ": ", dtype, " holds the whole numbers from ", lowest, " to ", highest,
         ", but those from ", first, " to ", last, " were asked for");
  }
}

RandomParams real_params(const char* op, DType dtype, Distribution distribution, double first = 0,
                         double second = 1) {
  // The parts share the variance, and each has the whole mean, as in PyTorch.
  if (is_complex(dtype) && distribution == Distribution::Normal) second *= std::numbers::sqrt2 / 2;
  const bool has_parts =
      distribution == Distribution::Normal || distribution == Distribution::Uniform;
  check_draws_floats(op, has_parts ? to_real(dtype) : dtype);
  return {distribution, first, second, 0, 0};
}

RandomParams integer_params(const char* op, DType dtype, std::int64_t low, std::int64_t high) {
  if (low >= high) fail(op, ": expected low < high, but got low=", low, " and high=", high);
  if (is_complex(dtype)) refuse_dtype(op, dtype);
  check_holds(op, dtype, low, high - 1);
  return {Distribution::Integer, 0, 0, low, high};
}

// Callers check everything first, so that a call that fails leaves the generator where it was.
Tensor draw_into(Tensor target, const RandomParams& params, const Generator& generator) {
  // Building a model on the meta device does not change what a seeded program draws afterwards.
  if (target.device().is_meta() && !wants_grad(target)) return target;
  const DType dtype = is_wide_unsigned(target.dtype()) ? DType::Int64 : target.dtype();
  const bool is_direct = target.is_contiguous() && !wants_grad(target) && dtype == target.dtype();
  const Tensor values = is_direct ? target : allocate(target.sizes(), dtype, target.device());
  launch<kernel::Random>(params, {is_complex(dtype) ? parts_of(values) : values},
                         {generator.next_draw()});
  return is_direct ? target : copy_(target, values);
}

Tensor draw_reals(const char* op, Tensor result, Distribution distribution,
                  const Generator& generator) {
  const RandomParams params = real_params(op, result.dtype(), distribution);
  if (!result.requires_grad()) return draw_into(std::move(result), params, generator);
  draw_into(alias(result), params, generator);
  return result;
}

Tensor draw_integers(const char* op, Tensor result, std::int64_t low, std::int64_t high,
                     const Generator& generator) {
  draw_into(alias(result), integer_params(op, result.dtype(), low, high), generator);
  return result;
}

TensorOptions int64_by_default(TensorOptions options) {
  if (!options.dtype) options.dtype = DType::Int64;
  return options;
}

}  // namespace

Generator::Generator(std::uint64_t seed) : state_(std::make_shared<State>()) { manual_seed(seed); }

void Generator::manual_seed(std::uint64_t seed) const {
  note_unrepeatable("seeds a generator");
  state_->seed = seed;
  state_->draws = 0;
}

std::uint64_t Generator::seed() const {
  const std::uint64_t fresh = entropy();
  manual_seed(fresh);
  return fresh;
}

std::uint64_t Generator::initial_seed() const {
  note_unrepeatable("reads a generator's state");
  return state_->seed;
}

Tensor Generator::get_state() const {
  note_unrepeatable("reads a generator's state");
  const std::uint64_t words[] = {state_->seed, state_->draws};
  return from_values(words, kStateBytes, DType::UInt8, {kStateBytes});
}

void Generator::set_state(const Tensor& state) const {
  note_unrepeatable("seeds a generator");
  if (state.dtype() != DType::UInt8 || !state.device().is_cpu()) {
    fail<ErrorKind::Type>("set_state: expected a uint8 tensor on the CPU, but got ", state.dtype(),
                          " on ", state.device());
  }
  if (state.numel() != kStateBytes) {
    fail("set_state: expected ", kStateBytes, " bytes, but got ", state.numel());
  }
  std::uint64_t words[2];
  std::memcpy(words, contiguous(state).impl().data(), kStateBytes);
  state_->seed = words[0];
  state_->draws = words[1];
}

Tensor Generator::next_draw() const {
  const std::uint64_t words[] = {state_->seed, state_->draws++};
  Tensor draw = host_values(words, 2, DType::Int64);
  if (Observer* seen_by = observer()) {
    seen_by->varies(draw, [state = state_](void* values) {
      const std::uint64_t next[] = {state->seed, state->draws++};
      std::memcpy(values, next, sizeof(next));
    });
  }
  return draw;
}

const Generator& default_generator() {
  // Never destroyed: other threads may still draw while the process exits.
  static const Generator& generator = *new Generator(entropy());
  return generator;
}

Tensor rand(IntList sizes, const TensorOptions& options, const Generator& generator) {
  return draw_reals("rand", empty(sizes, options), Distribution::Uniform, generator);
}

Tensor rand_like(const Tensor& model, const TensorOptions& options, const Generator& generator) {
  return draw_reals("rand_like", empty_like(model, options), Distribution::Uniform, generator);
}

Tensor randn(IntList sizes, const TensorOptions& options, const Generator& generator) {
  return draw_reals("randn", empty(sizes, options), Distribution::Normal, generator);
}

Tensor randn_like(const Tensor& model, const TensorOptions& options, const Generator& generator) {
  return draw_reals("randn_like", empty_like(model, options), Distribution::Normal, generator);
}

Tensor randint(std::int64_t low, std::int64_t high, IntList sizes, const TensorOptions& options,
               const Generator& generator) {
  return draw_integers("randint", empty(sizes, int64_by_default(options)), low, high, generator);
}

Tensor randint_like(const Tensor& model, std::int64_t low, std::int64_t high,
                    const TensorOptions& options, const Generator& generator) {
  return draw_integers("randint_like", empty_like(model, options), low, high, generator);
}

Tensor randperm(std::int64_t n, const TensorOptions& options, const Generator& generator) {
  if (n < 0) fail("randperm: expected n >= 0, but got ", n);
  check_holds("randperm", options.dtype.value_or(DType::Int64), 0, n - 1);
  const Tensor result = empty({n}, int64_by_default(options));
  if (result.device().is_meta()) return result;
  const bool direct = result.dtype() == DType::Int64;
  const Tensor order = direct ? result : allocate({n}, DType::Int64, result.device());
  launch<kernel::Permutation>({order}, {generator.next_draw()});
  if (!direct) copy_(alias(result), order);
  return result;
}

Tensor uniform_(const Tensor& target, double from, double to, const Generator& generator) {
  const DType dtype = target.dtype();
  const RandomParams params = real_params("uniform_", dtype, Distribution::Uniform, from, to);
  if (from > to) fail("uniform_: expected from <= to, but got from=", from, " and to=", to);
  const double limit = largest_finite(to_real(dtype));
  if (!(from >= -limit && to <= limit && to - from <= limit)) {
    fail("uniform_: expected from, to and their distance to be finite in ", dtype,
         ", but got from=", from, " and to=", to);
  }
  check_writable("uniform_", target, wants_grad(target));
  return draw_into(target, params, generator);
}

Tensor normal_(const Tensor& target, double mean, double std, const Generator& generator) {
  const RandomParams params =
      real_params("normal_", target.dtype(), Distribution::Normal, mean, std);
  if (!(std >= 0)) fail("normal_: expected std >= 0, but got ", std);
  check_writable("normal_", target, wants_grad(target));
  return draw_into(target, params, generator);
}

Tensor random_(const Tensor& target, std::int64_t from, std::optional<std::int64_t> to,
               const Generator& generator) {
  RandomParams params{Distribution::Integer, 0, 0, from, 0};
  if (to) {
    params = integer_params("random_", target.dtype(), from, *to);
  } else {
    const std::int64_t last = whole_range(target.dtype()).second;
    check_holds("random_", target.dtype(), from, std::max(from, last));
    // The kernel takes the width modulo 2^64, so the bound may wrap, though not onto `from`.
    params.high = static_cast<std::int64_t>(static_cast<std::uint64_t>(last) + (from != INT64_MIN));
  }
  check_writable("random_", target, wants_grad(target));
  return draw_into(target, params, generator);
}

}  // namespace steppe
