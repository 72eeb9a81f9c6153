// Kernels that make values from their positions: ranges and random numbers.
#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/random.h"
#include "steppe/backend/cuda/kernels/access.h"
#include "steppe/backend/cuda/libraries/libraries.h"
#include "steppe/backend/math/random.h"

namespace steppe::detail::gpu {
namespace {

struct RangeArguments {
  ArangeParams params;
  Elements result;
  int64_t count, stride;
};

__global__ void __launch_bounds__(kThreads) range_kernel(const RangeArguments range) {
  const int64_t i = first_item();
  if (i >= range.count) return;
  const ArangeParams& params = range.params;
  if (params.integral) {
    const auto step = static_cast<std::uint64_t>(params.integer_step);
    range.result.set(i * range.stride, static_cast<int64_t>(params.integer_start + i * step));
  } else {
    range.result.set(i * range.stride, params.start + static_cast<double>(i) * params.step);
  }
}

struct Draw {
  Draw(const Operand& state)
      : seed(state.as<const int64_t>()[0]), number(state.as<const int64_t>()[1]) {}

  STEPPE_DEVICE auto block(int64_t index) const {
    return math::philox<std::uint64_t>(seed, number, index);
  }

  std::uint64_t seed, number;
};

struct RandomArguments {
  RandomParams params;
  math::UniformRange range;
  Draw draw;
  Elements result;
  int64_t count;
};

__global__ void __launch_bounds__(kThreads) integer_kernel(const RandomArguments random) {
  const int64_t i = first_item();
  if (i >= random.count) return;
  const std::uint64_t low = random.params.low, high = random.params.high;
  random.result.set(
      i, static_cast<int64_t>(low + math::integer_below(random.draw.block(i), high - low)));
}

// A thread turns one block of bits into elements.
template <class T>
__global__ void __launch_bounds__(kThreads) real_kernel(const RandomArguments random) {
  constexpr int kPerWord = 8 / sizeof(T);
  const auto block = random.draw.block(first_item());
  T values[2][kPerWord];
  STEPPE_FOR(half, kPerWord) {
    const auto first = static_cast<math::RandomBits<T>>(block.word(0) >> 32 * half);
    const auto second = static_cast<math::RandomBits<T>>(block.word(1) >> 32 * half);
    if (random.params.distribution == Distribution::Uniform) {
      values[0][half] = math::uniform_value<T>(first, random.range);
      values[1][half] = math::uniform_value<T>(second, random.range);
    } else {
      const auto pair = math::normal_pair<T>(first, second);
      const auto mean = static_cast<T>(random.params.first);
      const auto deviation = static_cast<T>(random.params.second);
      values[0][half] = std::fma(pair.first, deviation, mean);
      values[1][half] = std::fma(pair.second, deviation, mean);
    }
  }
  STEPPE_FOR(word, 2) STEPPE_FOR(half, kPerWord) {
    const int64_t i = math::word_position(first_item(), word) * kPerWord + half;
    if (i < random.count) random.result.set<Stored::Own>(i, values[word][half]);
  }
}

struct ShuffleArguments {
  Draw draw;
  KeyedValues items;
  int64_t count;
};

__global__ void __launch_bounds__(kThreads) shuffle_key_kernel(const ShuffleArguments shuffle) {
  const int64_t i = first_item();
  if (i >= shuffle.count) return;
  shuffle.items.keys[i] = shuffle.draw.block(i).word(0);
  shuffle.items.values[i] = i;
}

}  // namespace

void entry::arange(const CallOf<kernel::Arange>& call) {
  const Operand& result = call.out.result;
  launch(range_kernel, ceil_div(result.numel, kThreads),
         {call.params, View(result), result.numel, result.strides[0]});
}

void entry::random(const CallOf<kernel::Random>& call) {
  const auto& params = call.params;
  const Operand& result = call.out.result;
  RandomArguments arguments{params, {}, call.in.state, View(result), result.numel};
  if (params.distribution == Distribution::Integer) {
    return launch(integer_kernel, ceil_div(result.numel, kThreads), arguments);
  }
  if (params.distribution == Distribution::Uniform) {
    arguments.range = math::uniform_range(params.first, params.second, result.dtype);
  } else if (params.distribution != Distribution::Normal) {
    refuse(call.kernel, "distribution");
  }
  static_assert(kThreads % math::kBlocksPerGroup == 0);
  with_real_compute_type(result.dtype, [&]<class T>(T) {
    launch(real_kernel<T>, ceil_div(result.numel, kThreads * 16 / sizeof(T)), arguments);
  });
}

// Sorts the positions by 64 random bits each.
void entry::permutation(const CallOf<kernel::Permutation>& call) {
  const Operand& result = call.out.result;
  const int64_t count = result.numel;
  if (count == 0) return;
  const Buffer keys(2 * count * sizeof(std::uint64_t)), positions(count * sizeof(int64_t));
  const KeyedValues items{keys.data<std::uint64_t>(), positions.data<int64_t>()};
  launch(shuffle_key_kernel, ceil_div(count, kThreads), {call.in.state, items, count});
  sort_by_key({items.keys + count, result.as<int64_t>()}, items, count, 64);
}

}  // namespace steppe::detail::gpu
