#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <numbers>
#include <vector>

#include "steppe/backend/cpu/kernels/simd/simd.h"

// Roots of unity, and the cache of the tables that are made from them.
namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

// exp(-2 pi i k / n) for k from 0 to n - 1. For a large n it is a product from two short tables, so
// that the first transform of a length costs little more than the next.
class Roots {
 public:
  explicit Roots(int64_t n)
      : shift_(n <= 256 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(n))) / 2) {
    for (int64_t k = 0; k < int64_t{1} << shift_; ++k) fine_.push_back(exact(k, n));
    for (int64_t k = 0; k < n; k += int64_t{1} << shift_) coarse_.push_back(exact(k, n));
  }

  template <class T>
  void append(std::vector<T>& pairs, int64_t k) const {
    const Root a = coarse_[k >> shift_], b = fine_[k & ((int64_t{1} << shift_) - 1)];
    pairs.push_back(static_cast<T>(std::fma(a.re, b.re, -a.im * b.im)));
    pairs.push_back(static_cast<T>(std::fma(a.re, b.im, a.im * b.re)));
  }

 private:
  struct Root {
    double re, im;
  };

  // Whole quarter turns are taken off in integers.
  static Root exact(int64_t k, int64_t n) {
    const int64_t quarters = (8 * k + n) / (2 * n);
    const double angle =
        static_cast<double>(4 * k - quarters * n) / static_cast<double>(n) * (std::numbers::pi / 2);
    Root root{std::cos(angle), -std::sin(angle)};
    for (int64_t turn = 0; turn < quarters; ++turn) root = {root.im, -root.re};
    return root;
  }

  int shift_;
  std::vector<Root> coarse_, fine_;
};

// The roots that `untangle` takes, for an even number of reals.
template <class T>
struct RealRoots {
  explicit RealRoots(int64_t n) {
    const Roots roots(n);
    for (int64_t k = 0; k <= n / 4; ++k) roots.append(pairs, k);
  }

  std::vector<T> pairs;
};

// The Plan for a length. Each thread keeps those that it used last, so there is no lock to wait for
// or to carry through a fork.
template <class Plan>
std::shared_ptr<const Plan> plan_for(int64_t length) {
  constexpr std::size_t kMostPlans = 32;
  constexpr int64_t kMostPoints = int64_t{1} << 22;  // in all, unless one plan has more
  struct Entry {
    int64_t length;
    std::shared_ptr<const Plan> plan;
  };
  thread_local std::vector<Entry> recent;
  if (const auto found = std::ranges::find(recent, length, &Entry::length); found != recent.end()) {
    std::rotate(recent.begin(), found, found + 1);
    return recent.front().plan;
  }
  auto plan = std::make_shared<const Plan>(length);
  recent.insert(recent.begin(), {length, plan});
  std::size_t kept = 1;
  for (int64_t points = length; kept < std::min(recent.size(), kMostPlans); ++kept) {
    points += recent[kept].length;
    if (points > kMostPoints) break;
  }
  recent.resize(kept);
  return plan;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier
