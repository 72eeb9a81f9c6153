#pragma once

#include <cstdint>

#include "steppe/backend/math/value.h"

// The scalar families of distributions, and the values that they allow. A family's operands are the
// value and then its parameters.
namespace steppe::detail {

// densities.h and the headers that it includes have the formulas.
#define STEPPE_DENSITIES(X)        \
  X(Normal)                        \
  X(LogNormal)                     \
  X(HalfNormal)                    \
  X(Cauchy)                        \
  X(HalfCauchy)                    \
  X(StudentT)                      \
  X(Laplace)                       \
  X(Uniform)                       \
  X(Exponential)                   \
  X(Gamma)                         \
  X(Beta)                          \
  X(Bernoulli)                     \
  X(BernoulliOfLogits)             \
  X(Binomial)                      \
  X(BinomialOfLogits)              \
  X(Poisson)                       \
  X(Gumbel)                        \
  X(Weibull)                       \
  X(Pareto)                        \
  X(GeneralizedPareto)             \
  X(InverseGamma)                  \
  X(FisherSnedecor)                \
  X(Kumaraswamy)                   \
  X(VonMises)                      \
  X(ContinuousBernoulliOfLogits)   \
  X(LogitRelaxedBernoulliOfLogits) \
  X(Geometric)                     \
  X(GeometricOfLogits)             \
  X(NegativeBinomial)              \
  X(NegativeBinomialOfLogits)

enum class Density : std::uint8_t {
#define STEPPE_ENUMERATOR(name) name,
  STEPPE_DENSITIES(STEPPE_ENUMERATOR)
#undef STEPPE_ENUMERATOR
};

inline constexpr int kMaxDensityOperands = 4;

// X(name, description). Those from Trials on also read the first and second parameters.
#define STEPPE_RANGES(X)                            \
  X(Real, "a real number")                          \
  X(Positive, "greater than 0")                     \
  X(NotNegative, "at least 0")                      \
  X(Unit, "from 0 to 1")                            \
  X(AboveZeroToOne, "greater than 0 and at most 1") \
  X(ZeroToBelowOne, "at least 0 and less than 1")   \
  X(Boolean, "0 or 1")                              \
  X(Count, "a whole number of at least 0")          \
  X(Trials, "a whole number from 0 to total_count") \
  X(FromScale, "at least scale")                    \
  X(FromLoc, "at least loc")                        \
  X(AboveLow, "greater than low")                   \
  X(Between, "from low to high")

enum class Range : std::uint8_t {
#define STEPPE_ENUMERATOR(name, description) name,
  STEPPE_RANGES(STEPPE_ENUMERATOR)
#undef STEPPE_ENUMERATOR
};

constexpr bool reads_parameters(Range range) { return range >= Range::Trials; }

template <class V>
STEPPE_FORMULA_INLINE auto is_in(Range range, V x, V first, V second) -> decltype(x < x) {
  using std::floor;
  switch (range) {
    case Range::Real: return x <= V(INFINITY);
    case Range::Positive: return x > V(0);
    case Range::NotNegative: return x >= V(0);
    case Range::Unit: return (x >= V(0)) & (x <= V(1));
    case Range::AboveZeroToOne: return (x > V(0)) & (x <= V(1));
    case Range::ZeroToBelowOne: return (x >= V(0)) & (x < V(1));
    case Range::Boolean: return (x == V(0)) | (x == V(1));
    case Range::Count: return (x >= V(0)) & (x < V(INFINITY)) & (x == floor(x));
    case Range::Trials: return (x >= V(0)) & (x <= first) & (x == floor(x));
    case Range::FromScale:
    case Range::FromLoc: return x >= first;
    case Range::AboveLow: return x > first;
    default: return (x >= first) & (x <= second);
  }
}

struct DensityInfo {
  struct Operand {
    const char* name;
    Range range;
  };

  const char* name;
  int operand_count;
  Operand operands[kMaxDensityOperands];
};

const DensityInfo& info_of(Density density);

// Throws ErrorKind::Value for the first operand that is outside its range, parameters first.
// `values` holds one element of each operand, and the value is ignored unless `has_value`.
void check_density_operands(Density density, const double (&values)[kMaxDensityOperands],
                            bool has_value);

}  // namespace steppe::detail
