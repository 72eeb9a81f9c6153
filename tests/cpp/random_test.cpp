#include "steppe/ops/random/random.h"

#include <gtest/gtest.h>

#include "steppe/backend/math/random.h"

// The CPU's vector kernels against the scalar definition, which other devices use as it is.
namespace steppe::detail::math {
namespace {

constexpr std::uint64_t kSeed = 0x0123456789ABCDEF;
constexpr std::int64_t kBlocks = 800;

TEST(Random, PhiloxGivesItsPublishedValues) {
  const auto zeros = philox<std::uint64_t>(0, 0, 0);
  EXPECT_EQ(zeros.word(0), 0xE169C58D6627E8D5);
  EXPECT_EQ(zeros.word(1), 0x9B00DBD8BC57AC4C);
  const auto ones = philox<std::uint64_t>(UINT64_MAX, UINT64_MAX, UINT64_MAX);
  EXPECT_EQ(ones.word(0), 0x41C83B0E408F276D);
  EXPECT_EQ(ones.word(1), 0x6D5451FDA20BC7C6);
}

TEST(Random, IntegersFollowTheDefinition) {
  const Tensor values = randint(-7, INT64_MAX - 99, {kBlocks}, {}, Generator(kSeed));
  const std::uint64_t bound = INT64_MAX - 92;
  for (std::int64_t i = 0; i < kBlocks; ++i) {
    using Product = unsigned __int128;
    const auto block = philox<std::uint64_t>(kSeed, 0, i);
    const std::uint64_t scaled =
        (Product{block.word(1)} * bound + (Product{block.word(0)} * bound >> 64)) >> 64;
    ASSERT_EQ(integer_below(block, bound), scaled);
    ASSERT_EQ(values.data<std::int64_t>()[i] + 7, scaled);
  }
}

template <class T>
void expect_reals_follow_the_definition() {
  constexpr std::int64_t kPerWord = 8 / sizeof(T);
  const Generator generator(kSeed);
  const Tensor normal = randn({2 * kBlocks * kPerWord}, {.dtype = dtype_of<T>}, generator);
  const Tensor uniform = uniform_(empty_like(normal), -0.3, 5, generator);
  const UniformRange range = uniform_range(-0.3, 5, dtype_of<T>);
  for (std::int64_t block = 0; block < kBlocks; ++block) {
    for (int half = 0; half < kPerWord; ++half) {
      const auto bits = [&](int draw, int which) -> RandomBits<T> {
        return philox<std::uint64_t>(kSeed, draw, block).word(which) >> 32 * half;
      };
      const auto element = [&](const Tensor& values, int which) {
        return values.data<T>()[word_position(block, which) * kPerWord + half];
      };
      const NormalPair<T> pair = normal_pair<T>(bits(0, 0), bits(0, 1));
      const T tolerance = 4 * std::numeric_limits<T>::epsilon();
      ASSERT_NEAR(element(normal, 0) / pair.first, 1, tolerance);
      ASSERT_NEAR(element(normal, 1) / pair.second, 1, tolerance);
      ASSERT_EQ(element(uniform, 0), uniform_value<T>(bits(1, 0), range));
      ASSERT_EQ(element(uniform, 1), uniform_value<T>(bits(1, 1), range));
    }
  }
}

TEST(Random, FloatsFollowTheDefinition) { expect_reals_follow_the_definition<float>(); }
TEST(Random, DoublesFollowTheDefinition) { expect_reals_follow_the_definition<double>(); }

}  // namespace
}  // namespace steppe::detail::math
