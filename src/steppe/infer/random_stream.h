#pragma once

#include <cstdint>
#include <span>

#include "steppe/backend/math/random.h"

namespace steppe::detail::hmc {

// A chain's own random numbers, from Philox.
class RandomStream {
 public:
  // The high bit sets it apart from the draws of a Generator that has the same seed.
  RandomStream(std::uint64_t seed, std::uint64_t chain)
      : seed_(seed), stream_(chain | 1ULL << 63) {}

  // In [0, 1).
  double uniform() { return static_cast<double>(word() >> 11) * 0x1p-53; }

  void fill_normal(std::span<double> values) {
    for (std::size_t i = 0; i < values.size(); i += 2) {
      const std::uint64_t radius = word();
      const auto [first, second] = math::normal_pair<double>(radius, word());
      values[i] = first;
      if (i + 1 < values.size()) values[i + 1] = second;
    }
  }

 private:
  std::uint64_t word() {
    if (words_++ % 2 == 1) return spare_;
    const auto block = math::philox<std::uint64_t>(seed_, stream_, words_ / 2);
    spare_ = block.word(1);
    return block.word(0);
  }

  std::uint64_t seed_, stream_;
  std::uint64_t words_ = 0, spare_ = 0;
};

}  // namespace steppe::detail::hmc
