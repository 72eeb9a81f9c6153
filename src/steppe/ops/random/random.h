#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "steppe/ops/shape/factory.h"

namespace steppe {

// A stream of random numbers, for tensors on any device. It is a handle: copies share one stream.
// Threads may draw from it at once, and no two draws then get the same numbers. A seed gives the
// same numbers for any thread count and SIMD target, though not the ones that PyTorch gives.
class Generator {
 public:
  static constexpr std::uint64_t kDefaultSeed = 0x5EED;

  explicit Generator(std::uint64_t seed = kDefaultSeed);

  // Restarts the stream.
  void manual_seed(std::uint64_t seed) const;
  // Restarts the stream from the system's entropy, and returns the seed.
  std::uint64_t seed() const;
  std::uint64_t initial_seed() const;

  // The position in the stream, as 16 bytes on the host.
  Tensor get_state() const;
  void set_state(const Tensor& state) const;

  // Internal: claims the next draw, as the input of a random kernel.
  Tensor next_draw() const;

 private:
  // No lock, since a forked child could inherit it held.
  struct State {
    std::atomic<std::uint64_t> seed, draws;
  };
  std::shared_ptr<State> state_;
};

// Starts from the system's entropy.
const Generator& default_generator();
inline void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

// Uniform in [0, 1).
Tensor rand(IntList sizes, const TensorOptions& options = {},
            const Generator& generator = default_generator());
Tensor rand_like(const Tensor& model, const TensorOptions& options = {},
                 const Generator& generator = default_generator());

// Standard normal.
Tensor randn(IntList sizes, const TensorOptions& options = {},
             const Generator& generator = default_generator());
Tensor randn_like(const Tensor& model, const TensorOptions& options = {},
                  const Generator& generator = default_generator());

// Whole numbers in [low, high), all of which the dtype must hold exactly. It defaults to int64.
Tensor randint(std::int64_t low, std::int64_t high, IntList sizes,
               const TensorOptions& options = {}, const Generator& generator = default_generator());
Tensor randint_like(const Tensor& model, std::int64_t low, std::int64_t high,
                    const TensorOptions& options = {},
                    const Generator& generator = default_generator());

// 0 to n - 1 in random order.
Tensor randperm(std::int64_t n, const TensorOptions& options = {},
                const Generator& generator = default_generator());

// In place. An element's value does not depend on the target's strides.
Tensor uniform_(const Tensor& target, double from = 0, double to = 1,
                const Generator& generator = default_generator());
Tensor normal_(const Tensor& target, double mean = 0, double std = 1,
               const Generator& generator = default_generator());
// Whole numbers in [from, to). Without `to`, as far as the dtype holds every whole number.
Tensor random_(const Tensor& target, std::int64_t from = 0, std::optional<std::int64_t> to = {},
               const Generator& generator = default_generator());

}  // namespace steppe
