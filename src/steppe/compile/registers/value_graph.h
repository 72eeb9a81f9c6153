#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "steppe/backend/cpu/register_machine.h"

namespace steppe::detail {

// The most elements that an operand may have in registers, and the most vectors.
inline constexpr int kMostElements = 64, kMostVectors = 8;

// One lane of a value, or its lanes from there on.
struct Lanes {
  bool operator==(const Lanes&) const = default;

  int value = -1;
  std::uint8_t first = 0;
  bool is_scalar = true;
};

// Where each element of a tensor is: all are scalars. A single one may stand for any number.
using Elements = SmallVector<Lanes, kMostElements>;
using ElementList = std::span<const Lanes>;

// The instructions of a register program in their order, before they have registers. Each makes one
// value, which never changes, so a repeated computation is made only once.
class ValueGraph {
 public:
  enum class Kind : std::uint8_t { Literal, Address, Computed, Loaded, Effect };

  struct Value {
    cpu::Instruction instruction;
    std::uint64_t bits = 0;  // of a literal
    std::uint32_t first_source = 0;
    std::uint8_t source_count = 0;
    Kind kind = Kind::Computed;
    bool is_constant = false;  // whether it is the same in each replay
    bool is_uniform = false;   // whether all its lanes are equal
    bool is_wide = false;      // whether its register holds a whole vector
  };

  explicit ValueGraph(const cpu::RegisterMachine& machine) : machine_(machine) {}

  const cpu::RegisterMachine& machine() const { return machine_; }
  const std::vector<Value>& values() const { return values_; }
  std::span<const Lanes> sources_of(const Value& value) const {
    return std::span(sources_).subspan(value.first_source, value.source_count);
  }
  std::size_t lanes_of(DType type) const { return machine_.vector_bytes / element_size(type); }
  DType type_of(Lanes lanes) const { return values_[lanes.value].instruction.type; }
  bool is_constant(Lanes lanes) const { return values_[lanes.value].is_constant; }
  Lanes element_of(int value, std::size_t lane) const {
    return {value, static_cast<std::uint8_t>(values_[value].is_uniform ? 0 : lane)};
  }

  Lanes literal(DType type, std::uint64_t bits);
  Lanes number(DType type, double number);
  // A register that the frame fills.
  Lanes address();
  int load(const cpu::Instruction& instruction, Lanes address);
  void add_effect(const cpu::Instruction& instruction, std::span<const Lanes> sources);
  // False if it was asked the same before.
  bool is_new(const cpu::Instruction& instruction, std::span<const Lanes> sources);

  Lanes converted(Lanes element, DType type);
  // Up to a vector of the elements from `first`, as a source.
  Lanes pack(ElementList elements, std::size_t first = 0);
  // The instruction's result for each element of the operands.
  Elements map(const cpu::Instruction& instruction, std::span<const ElementList> operands);
  Elements apply(Formula formula, std::initializer_list<ElementList> operands);
  // Joins the rows of `width` terms with add, maximum or minimum.
  Elements fold(Formula formula, Elements terms, std::size_t width);

 private:
  int append(Value value, std::span<const Lanes> sources);
  int find_or_append(const Value& value, std::span<const Lanes> sources);
  int& slot_for(const Value& value, std::span<const Lanes> sources);
  // All lanes of the result.
  Lanes compute(const cpu::Instruction& instruction, std::span<const Lanes> sources);
  Lanes widened(Lanes source);
  Lanes total(ElementList terms);

  const cpu::RegisterMachine& machine_;
  std::vector<Value> values_;
  std::vector<Lanes> sources_;
  std::vector<int> table_;  // an open hash table of the literals and the computed values
};

}  // namespace steppe::detail
