#include "steppe/infer/trajectory.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace steppe::detail::hmc {
namespace {

constexpr double kDivergentError = 1000;
// Keeps sums of weights finite. A chain in equilibrium gains this much with a chance of e^-600.
constexpr double kLargestLogWeight = 600;

}  // namespace

Trajectory::Trajectory(Target& target, const Metric& metric, RandomStream& random)
    : target_(target),
      metric_(metric),
      random_(random),
      ends_{End{Point(metric.dimension()), {}, {}}, End{Point(metric.dimension()), {}, {}}},
      candidate_(metric.dimension()) {}

void Trajectory::begin(const Point& point, std::int64_t max_depth) {
  End& end = ends_[0];
  const std::size_t width = metric_.width();
  if (end.momentum.size() != width || std::ssize(subtrees_) < max_depth) {
    end.momentum.resize(width);
    end.force.resize(width);
    scratch_.resize(width);
    tree_ = {end.momentum, end.momentum, end.momentum};
    subtrees_.assign(max_depth, tree_);
  }
  end.point = point;
  metric_.draw_momentum(random_, end.momentum.data());
  metric_.force_of(point.gradient.data(), end.force.data());
  initial_energy_ = metric_.inner(end.momentum.data(), end.momentum.data()) / 2 - point.log_density;
}

// Returns the energy, which is not finite unless the density and its whole gradient are.
double Trajectory::leapfrog(End& end) {
  double* const momentum = end.momentum.data();
  const std::size_t width = end.momentum.size();
  add_scaled(momentum, momentum, step_ / 2, end.force.data(), width);
  metric_.drift(end.point.position.data(), momentum, step_, scratch_.data());
  end.point.evaluate(target_);
  metric_.force_of(end.point.gradient.data(), end.force.data());
  add_scaled(momentum, momentum, step_ / 2, end.force.data(), width);
  return metric_.inner(momentum, momentum) / 2 - end.point.log_density;
}

bool Trajectory::add_leaf(End& end, Vector& momentum) {
  const double energy = leapfrog(end);
  ++transition_.steps;
  transition_.worst_error = std::max(transition_.worst_error, energy - initial_energy_);
  if (!std::isfinite(energy) || energy - initial_energy_ > kDivergentError) {
    transition_.diverged = true;
    return false;
  }
  const double weight = std::exp(std::min(initial_energy_ - energy, kLargestLogWeight));
  transition_.acceptance += std::min(weight, 1.0);
  // Each leaf ends as the candidate in proportion to its weight, and few are ever copied.
  const bool is_first = subtree_weight_ == 0;
  subtree_weight_ += weight;
  if (is_first || random_.uniform() * subtree_weight_ < weight) {
    candidate_ = end.point;
    candidate_energy_ = energy;
  }
  momentum = end.momentum;
  return true;
}

// Makes `older` the whole. A U-turn can hide at the seam, so each part is also checked with the
// nearest step of the other.
bool Trajectory::join(Span& older, Span& newer) {
  const std::size_t width = older.sum.size();
  const auto goes_on = [&](const Vector& part, const Vector& rest, const Vector& first,
                           const Vector& last, Vector& sum) {
    add_scaled(sum.data(), part.data(), 1, rest.data(), width);
    return metric_.inner(sum.data(), first.data()) > 0 &&
           metric_.inner(sum.data(), last.data()) > 0;
  };
  if (!goes_on(older.sum, newer.first, older.first, newer.first, scratch_) ||
      !goes_on(newer.sum, older.last, older.last, newer.last, scratch_) ||
      !goes_on(older.sum, newer.sum, older.first, newer.last, older.sum)) {
    return false;
  }
  std::swap(older.last, newer.last);
  return true;
}

bool Trajectory::build(End& end, std::int64_t depth, Span& span) {
  if (depth > 1) {
    Span& newer = subtrees_[depth - 1];
    return build(end, depth - 1, span) && build(end, depth - 1, newer) && join(span, newer);
  }
  if (!add_leaf(end, span.first)) return false;
  if (depth == 0) {
    span.sum = span.last = span.first;
    return true;
  }
  // For a pair, the three checks of `join` are the same.
  if (!add_leaf(end, span.last)) return false;
  add_scaled(span.sum.data(), span.first.data(), 1, span.last.data(), span.sum.size());
  return metric_.inner(span.sum.data(), span.first.data()) > 0 &&
         metric_.inner(span.sum.data(), span.last.data()) > 0;
}

Transition Trajectory::advance(Point& point, double step_size, std::int64_t max_depth) {
  begin(point, max_depth);
  ends_[1] = ends_[0];
  tree_.sum = tree_.first = tree_.last = ends_[0].momentum;
  transition_ = {.energy = initial_energy_};
  double tree_weight = 1;
  bool went_forward = true;
  while (transition_.depth < max_depth) {
    const bool forward = random_.uniform() < 0.5;
    if (forward != std::exchange(went_forward, forward)) std::swap(tree_.first, tree_.last);
    step_ = forward ? step_size : -step_size;
    subtree_weight_ = 0;
    Span& subtree = subtrees_[0];
    if (!build(ends_[forward ? 1 : 0], transition_.depth, subtree)) break;
    ++transition_.depth;
    // Favouring the new half over the old takes the draw further from the start.
    if (random_.uniform() * tree_weight < subtree_weight_) {
      std::swap(point, candidate_);
      transition_.energy = candidate_energy_;
      transition_.moved = true;
    }
    tree_weight += subtree_weight_;
    if (!join(tree_, subtree)) break;
  }
  transition_.acceptance /= static_cast<double>(transition_.steps);
  return transition_;
}

double Trajectory::try_step(const Point& point, double step_size) {
  begin(point, 0);
  step_ = step_size;
  const double energy = leapfrog(ends_[0]);
  // Far from equilibrium an unstable step can as well lose energy, so both signs count.
  return std::isfinite(energy) ? std::exp(-std::abs(initial_energy_ - energy)) : 0;
}

}  // namespace steppe::detail::hmc
