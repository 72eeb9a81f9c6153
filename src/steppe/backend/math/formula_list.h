#pragma once

#include <cstdint>

namespace steppe::detail {

// The compute types that a formula is written for. The values of Any and Bits formulas are exact in
// any integer type that holds the operands, so a back end may run them on bytes.
enum class Domain : std::uint8_t { Floats, Integers, Numbers, Any, Bits };

// Whether subnormal operands or results reach a formula's own arithmetic, which makes some CPUs
// slow. The vector maths and the special functions keep them out of their series.
enum class Underflow : std::uint8_t { Avoided, Possible };

enum class Formula : std::uint8_t {
#define STEPPE_FORMULA(name, ...) name,
#include "steppe/backend/math/formulas.def"
};

inline constexpr int kMaxArity = 3;

struct FormulaTraits {
  int arity;
  Underflow underflow;
  int cost;
};

inline constexpr FormulaTraits kFormulaTraits[] = {
#define STEPPE_FORMULA(name, arity, domain, underflow, cost, ...) \
  {arity, Underflow::underflow, cost},
#include "steppe/backend/math/formulas.def"
};

constexpr bool has_floats(Domain domain) {
  return domain != Domain::Integers && domain != Domain::Bits;
}

constexpr int arity_of(Formula formula) { return kFormulaTraits[static_cast<int>(formula)].arity; }
constexpr int cost_of(Formula formula) { return kFormulaTraits[static_cast<int>(formula)].cost; }
constexpr bool may_underflow(Formula formula) {
  return kFormulaTraits[static_cast<int>(formula)].underflow == Underflow::Possible;
}

}  // namespace steppe::detail
