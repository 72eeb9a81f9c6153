#include "steppe/backend/calls/random.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/random/random_stream.h"
#include "steppe/backend/cpu/kernels/simd/vec_log.h"
#include "steppe/backend/cpu/kernels/simd/vec_trig.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// The vector form of backend/math/random.h.
namespace steppe::detail::cpu::STEPPE_SIMD {

namespace {

constexpr int64_t kChunkWords = 512;

// Several vectors that go through Philox in step. Each round waits for the last, so one vector
// alone leaves the multipliers idle.
struct Bundle {
  static constexpr int kCount = 2;

  Bundle() = default;
  HWY_INLINE explicit Bundle(std::uint64_t number) { std::fill_n(vectors, kCount, Words(number)); }

  template <class F>
  static HWY_INLINE Bundle of(const F& vector_at) {
    Bundle result;
#pragma GCC unroll 2
    for (int k = 0; k < kCount; ++k) result.vectors[k] = vector_at(k);
    return result;
  }
  friend HWY_INLINE Bundle operator^(const Bundle& a, const Bundle& b) {
    return of([&](int k) { return a.vectors[k] ^ b.vectors[k]; });
  }
  friend HWY_INLINE Bundle high_half(const Bundle& a) {
    return of([&](int k) { return high_half(a.vectors[k]); });
  }
  friend HWY_INLINE Bundle multiply_low_halves(const Bundle& a, const Bundle& b) {
    return of([&](int k) { return multiply_low_halves(a.vectors[k], b.vectors[k]); });
  }

  Words vectors[kCount];
};

// Calls use(i, bits) for each vector of the blocks first + i, where i < count. They lie within one
// chunk, so their numbers have one high half.
template <class Use>
[[gnu::flatten]] void for_each_vector_of_blocks(RandomStream stream, int64_t first, int64_t count,
                                                Use use) {
  constexpr int64_t kBlocks = Bundle::kCount * kWordLanes;
  const Bundle high(math::high_half(first));
  int64_t i = 0;
  for (; i + kBlocks <= count; i += kBlocks) {
    const Words numbers = RandomStream::counting_from(first + i);
    const auto bits =
        math::philox(stream.seed, stream.draw,
                     Bundle::of([&](int k) { return numbers + k * kWordLanes; }), high);
#pragma GCC unroll 2
    for (int k = 0; k < Bundle::kCount; ++k) {
      const auto& [a, b, c, d] = bits.parts;
      use(i + k * kWordLanes, {{a.vectors[k], b.vectors[k], c.vectors[k], d.vectors[k]}});
    }
  }
  for (; i < count; i += kWordLanes) use(i, stream.blocks(RandomStream::counting_from(first + i)));
}

// A pass of its own, because a shorter chain of dependent steps overlaps better with the next.
void fill_words(RandomStream stream, int64_t first_word, int64_t count, std::uint64_t* words) {
  const auto store = [words](int64_t block, const math::RandomBlock<Words>& bits) {
    bits.word(0).store(words + math::word_position(block, 0));
    bits.word(1).store(words + math::word_position(block, 1));
  };
  for_each_vector_of_blocks(stream, first_word / 2, count / 2, store);
}

// Reads the bits as a signed number.
template <class U>
HWY_INLINE Vec<hwy::MakeFloat<U>> to_float(Vec<U> bits) {
  return hn::ConvertTo(Tag<hwy::MakeFloat<U>>(), bits.template as<hwy::MakeSigned<U>>().raw);
}

template <class T>
constexpr int64_t kPerWord = sizeof(std::uint64_t) / sizeof(T);

template <class T>
void make_uniform(const std::uint64_t* words, int64_t count, math::UniformRange range, T* out) {
  using Scales = math::RandomScales<T>;
  const Vec<T> low = range.low, span = range.span, ceiling = range.ceiling;
  for (int64_t i = 0; i < count; i += kWordLanes) {
    const Vec<Bits<T>> bits = Words::load(words + i).as<Bits<T>>();
    const Vec<T> unit = to_float(shift_right<Scales::kSpareBits>(bits)) * Scales::kPerDigit;
    min_of_numbers(fma(unit, span, low), ceiling).store(out + i * kPerWord<T>);
  }
}

template <class T>
void make_normal(const std::uint64_t* words, int64_t count, T mean, T deviation, T* out) {
  using Scales = math::RandomScales<T>;
  // Two passes, for the same reason as above. The first leaves the squares of the radii.
  for (int64_t block = 0; block < count / 2; block += kWordLanes) {
    const int64_t here = math::word_position(block, 0);
    const Vec<Bits<T>> first = Words::load(words + here).as<Bits<T>>();
    const Vec<T> unit = to_float(shift_right<1>(first) | 1) * Scales::kPerSignedStep;
    (LogArgument<T>::of_normal(unit).log() * -2).store(out + here * kPerWord<T>);
  }
  for (int64_t block = 0; block < count / 2; block += kWordLanes) {
    const int64_t here = math::word_position(block, 0), there = math::word_position(block, 1);
    const Vec<Bits<T>> second = Words::load(words + there).as<Bits<T>>();
    const Vec<T> radius = sqrt(Vec<T>::load(out + here * kPerWord<T>)) ^
                          from_bits(shift_left<8 * sizeof(T) - 1>(second));
    const Vec<T> angle = to_float(second | 3) * Scales::kAnglePerStep;
    const Vec<T> x = fma(radius * cos_near_zero(angle), deviation, mean);
    const Vec<T> y = fma(radius * sin_near_zero(angle), deviation, mean);
    const Mask<T> swapped = has_bit<1>(from_bits(second));
    select(swapped, y, x).store(out + here * kPerWord<T>);
    select(swapped, x, y).store(out + there * kPerWord<T>);
  }
}

// Calls fill(first, count, out) on chunks of whole groups, both counted in words. What is not of
// the result's dtype is staged, as is a last group that reaches past its end.
template <class T, class Fill>
void fill_in_chunks(const Operand& result, int64_t cost, const Fill& fill) {
  constexpr int64_t kChunk = kChunkWords * kPerWord<T>, kGroup = kGroupWords * kPerWord<T>;
  const auto fill_range = [&](int64_t begin, int64_t end) {
    alignas(64) T staged[kChunk];
    for (int64_t first = begin * kChunk; first < end * kChunk; first += kChunk) {
      const int64_t count = std::min(kChunk, result.numel - first);
      const int64_t direct = result.dtype == dtype_of<T> ? count - count % kGroup : 0;
      if (direct > 0) fill(first / kPerWord<T>, direct / kPerWord<T>, result.as<T>() + first);
      if (direct == count) continue;
      const int64_t start = first + direct, rest = count - direct;
      fill(start / kPerWord<T>, round_up(rest, kGroup) / kPerWord<T>, staged);
      void* target = result.as<std::byte>() + start * element_size(result.dtype);
      convert(target, result.dtype, staged, dtype_of<T>, rest);
    }
  };
  parallel_for(ceil_div(result.numel, kChunk), grain_for(kChunk * cost), fill_range);
}

template <class T>
void draw_reals(const Operand& result, const RandomParams& params, RandomStream stream) {
  const bool uniform = params.distribution == Distribution::Uniform;
  math::UniformRange range{};
  if (uniform) range = math::uniform_range(params.first, params.second, result.dtype);
  fill_in_chunks<T>(result, sizeof(T), [&](int64_t first, int64_t count, T* out) {
    alignas(64) std::uint64_t words[kChunkWords];
    fill_words(stream, first, count, words);
    if (uniform) {
      make_uniform(words, count, range, out);
    } else {
      make_normal<T>(words, count, params.first, params.second, out);
    }
  });
}

// out[i] is in [low, low + bound + i * growth). Writes whole vectors.
void fill_integers(RandomStream stream, int64_t first, int64_t count, int64_t low,
                   std::uint64_t bound, int64_t growth, int64_t* out) {
  const Words bounds = multiply_low_halves(RandomStream::counting_from(0), growth) + bound;
  const auto store = [=](int64_t i, const math::RandomBlock<Words>& bits) {
    (math::integer_below(bits, bounds + i * growth).as<int64_t>() + low).store(out + i);
  };
  for_each_vector_of_blocks(stream, first, count, store);
}

}  // namespace

template <class T>
void fill_uniform(RandomStream stream, int64_t first, int64_t count, T* out) {
  alignas(64) std::uint64_t words[kChunkWords];
  const int64_t word_count = round_up(ceil_div(count, kPerWord<T>), kGroupWords);
  fill_words(stream, first / kPerWord<T>, word_count, words);
  make_uniform(words, word_count, {0, 1, 1}, out);
}
template void fill_uniform(RandomStream, int64_t, int64_t, float*);
template void fill_uniform(RandomStream, int64_t, int64_t, double*);

void random(const CallOf<kernel::Random>& call) {
  const auto& params = call.params;
  const Operand& result = call.out.result;
  const RandomStream stream(call.in.state);
  if (params.distribution == Distribution::Integer) {
    const std::uint64_t bound = static_cast<std::uint64_t>(params.high) - params.low;
    fill_in_chunks<int64_t>(result, 8, [&](int64_t first, int64_t count, int64_t* out) {
      fill_integers(stream, first, count, params.low, bound, 0, out);
    });
  } else if (result.dtype == DType::Float64) {
    draw_reals<double>(result, params, stream);
  } else {
    draw_reals<float>(result, params, stream);
  }
}

// Fisher and Yates's shuffle, built up: number i takes one of the first i + 1 places, whose owner
// moves to the end. The places are drawn ahead, so that their cache misses overlap.
void permutation(const CallOf<kernel::Permutation>& call) {
  const RandomStream stream(call.in.state);
  int64_t* order = call.out.result.as<int64_t>();
  const int64_t total = call.out.result.numel;
  for (int64_t first = 0; first < total; first += kChunkWords) {
    const int64_t count = std::min(kChunkWords, total - first);
    alignas(64) int64_t places[kChunkWords];
    fill_integers(stream, first, count, 0, first + 1, 1, places);
    for (int64_t i = 0; i < count; ++i) {
      order[first + i] = first + i;
      std::swap(order[first + i], order[places[i]]);
    }
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
