#include "steppe/compile/registers/value_graph.h"

#include <algorithm>
#include <bit>

namespace steppe::detail {

using cpu::Instruction, cpu::Operation;

int ValueGraph::append(Value value, std::span<const Lanes> sources) {
  value.first_source = static_cast<std::uint32_t>(sources_.size());
  value.source_count = static_cast<std::uint8_t>(sources.size());
  sources_.insert(sources_.end(), sources.begin(), sources.end());
  values_.push_back(value);
  return static_cast<int>(values_.size()) - 1;
}

int& ValueGraph::slot_for(const Value& value, std::span<const Lanes> sources) {
  const Instruction& instruction = value.instruction;
  std::uint64_t hash = 0;
  const auto mix = [&](std::uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  };
  mix(value.bits);
  mix(static_cast<int>(instruction.operation) << 16 | static_cast<int>(instruction.formula) << 8 |
      instruction.part);
  for (const Lanes source : sources) mix(std::int64_t{source.value} << 8 | source.first);
  for (;; ++hash) {
    int& slot = table_[hash & (table_.size() - 1)];
    if (slot < 0) return slot;
    const Value& old = values_[slot];
    if (old.bits == value.bits && old.instruction == instruction &&
        std::ranges::equal(sources_of(old), sources)) {
      return slot;
    }
  }
}

int ValueGraph::find_or_append(const Value& value, std::span<const Lanes> sources) {
  if (2 * values_.size() >= table_.size()) {
    std::vector<int> old(std::bit_ceil(4 * values_.size() + 256), -1);
    old.swap(table_);
    for (const int i : old) {
      if (i >= 0) slot_for(values_[i], sources_of(values_[i])) = i;
    }
  }
  int& slot = slot_for(value, sources);
  if (slot < 0) slot = append(value, sources);
  return slot;
}

Lanes ValueGraph::literal(DType type, std::uint64_t bits) {
  return {find_or_append({.instruction = {Operation::Move, type},
                          .bits = bits,
                          .kind = Kind::Literal,
                          .is_constant = true,
                          .is_uniform = true},
                         {})};
}

Lanes ValueGraph::number(DType type, double number) {
  if (type == DType::Float64) return literal(type, std::bit_cast<std::uint64_t>(number));
  return literal(type, std::bit_cast<std::uint32_t>(static_cast<float>(number)));
}

Lanes ValueGraph::address() {
  return {append({.instruction = {Operation::Move}, .kind = Kind::Address}, {})};
}

int ValueGraph::load(const Instruction& instruction, Lanes address) {
  const bool is_one = instruction.count == 1 && instruction.other == instruction.type;
  return append(
      {.instruction = instruction, .kind = Kind::Loaded, .is_uniform = is_one, .is_wide = !is_one},
      {&address, 1});
}

void ValueGraph::add_effect(const Instruction& instruction, std::span<const Lanes> sources) {
  append({.instruction = instruction, .kind = Kind::Effect}, sources);
}

// It leaves a value that nothing reads.
bool ValueGraph::is_new(const Instruction& instruction, std::span<const Lanes> sources) {
  const auto count = std::ssize(values_);
  return find_or_append({.instruction = instruction}, sources) == count;
}

Lanes ValueGraph::compute(const Instruction& instruction, std::span<const Lanes> sources) {
  Value value{.instruction = instruction, .is_constant = true, .is_uniform = true};
  for (const Lanes source : sources) {
    value.is_constant &= is_constant(source);
    value.is_uniform &= source.is_scalar || values_[source.value].is_uniform;
  }
  if (instruction.operation == Operation::Gather) value.is_uniform = false;
  if (instruction.operation == Operation::Total) value.is_uniform = true;
  value.is_wide = !value.is_uniform || machine_.needs_vectors(instruction);
  return {find_or_append(value, sources), 0, value.is_uniform};
}

Lanes ValueGraph::widened(Lanes source) {
  if (!source.is_scalar) return source;
  if (!values_[source.value].is_uniform) {
    source = compute({Operation::Move, type_of(source)}, {&source, 1});
  }
  values_[source.value].is_wide = true;
  return {source.value, 0, false};
}

Lanes ValueGraph::converted(Lanes element, DType type) {
  if (type_of(element) == type) return element;
  const auto lane = static_cast<std::uint8_t>(element.first % lanes_of(DType::Float64));
  const Lanes source{element.value, static_cast<std::uint8_t>(element.first - lane),
                     values_[element.value].is_uniform};
  return element_of(compute({Operation::Convert, type}, {&source, 1}).value, lane);
}

Lanes ValueGraph::pack(ElementList elements, std::size_t first) {
  if (elements.size() == 1) return elements[0];
  const Lanes head = elements[first];
  const DType type = type_of(head);
  elements = elements.subspan(first, std::min(lanes_of(type), elements.size() - first));
  bool is_one_value = true, is_one_lane = true, is_in_order = true;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    is_one_value &= elements[i].value == head.value;
    is_one_lane &= elements[i].first == head.first;
    is_in_order &= elements[i].first == i;
  }
  if (!is_one_value) return compute({Operation::Gather, type}, elements);
  if (is_one_lane) return head;
  const Lanes whole{head.value, 0, false};
  if (is_in_order) return whole;
  Elements lanes;
  for (const Lanes element : elements) lanes.push_back(literal(type, element.first));
  const Lanes sources[] = {whole, pack(lanes)};
  return compute({Operation::Permute, type}, sources);
}

Elements ValueGraph::map(const Instruction& instruction, std::span<const ElementList> operands) {
  std::size_t count = 1;
  for (const ElementList operand : operands) count = std::max(count, operand.size());
  const std::size_t lanes = lanes_of(instruction.type);
  const bool needs_vectors = machine_.needs_vectors(instruction);
  Elements results;
  for (std::size_t first = 0; first < count; first += lanes) {
    SmallVector<Lanes, 16> sources;
    for (const ElementList operand : operands) {
      const Lanes source = pack(operand, first);
      sources.push_back(needs_vectors ? widened(source) : source);
    }
    const int value = compute(instruction, sources).value;
    for (std::size_t lane = 0; lane < std::min(lanes, count - first); ++lane) {
      results.push_back(element_of(value, lane));
    }
  }
  return results;
}

Elements ValueGraph::apply(Formula formula, std::initializer_list<ElementList> operands) {
  const DType type = type_of(operands.begin()->front());
  return map({.operation = Operation::Formula, .type = type, .formula = formula}, operands);
}

Lanes ValueGraph::total(ElementList terms) {
  const DType type = type_of(terms[0]);
  const std::size_t lanes = lanes_of(type);
  Lanes sum;
  for (std::size_t first = 0; first < terms.size(); first += lanes) {
    Lanes part = pack(terms, first);
    if (const std::size_t left = terms.size() - first; left < lanes) {
      Elements mask(left, literal(type, ~std::uint64_t{0}));
      mask.push_back(literal(type, 0));
      mask.append(Elements(lanes - left - 1, mask.back()));
      const Lanes sources[] = {part, pack(mask)};
      part = compute({Operation::Mask, type}, sources);
    }
    const Lanes sources[] = {sum, part};
    const Instruction add{.operation = Operation::Formula, .type = type, .formula = Formula::add};
    sum = first == 0 ? part : compute(add, sources);
  }
  return compute({Operation::Total, type}, {&sum, 1});
}

Elements ValueGraph::fold(Formula formula, Elements terms, std::size_t width) {
  const DType type = type_of(terms[0]);
  const bool is_sum = formula == Formula::add;
  if (is_sum && width == 1 && terms.size() > 2) return {total(terms)};
  if (is_sum && terms.size() == width) return apply(formula, {terms, Elements{number(type, 0)}});
  while (terms.size() > width) {
    const std::size_t half = terms.size() / width / 2 * width;
    const ElementList all = terms, halves[] = {all.first(half), all.subspan(half, half)};
    if (is_sum && terms.size() == 2 * width) return map({Operation::LastSum, type}, halves);
    Elements joined = apply(formula, {halves[0], halves[1]});
    joined.append(all.subspan(2 * half));
    terms = std::move(joined);
  }
  return terms;
}

}  // namespace steppe::detail
