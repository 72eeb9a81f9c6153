#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "steppe/backend/calls/fused.h"
#include "steppe/backend/math/density_list.h"
#include "steppe/core/small_vector.h"

// A threaded interpreter for arithmetic on a few floats. Its registers are one block of memory,
// in which each holds a whole vector or one number. The lanes that a value leaves over hold
// anything.
namespace steppe::detail::cpu {

enum class Operation : std::uint8_t {
  // The first source is a register that holds an address, and `position` is in bytes from there.
  Load,   // `count` elements of dtype `other`
  Store,  // `count` lanes of the second source, as `other`
  // These keep every bit.
  Move,
  Gather,   // a lane from each source
  Permute,  // the second source has the number of a lane of the first in each lane
  Mask,     // the bits that both sources have
  Convert,  // from the other float type: as many lanes as a vector of float64 has
  Formula,
  // A sum starts from +0, so these add that too.
  LastSum,  // of two sources
  Total,    // of all lanes
  // The parts of a density. The last two take kMaxDensityOperands sources first.
  Term,     // number `part`, of its two operands
  Density,  // output `part`; the gradient and the terms follow the operands
  Check,    // raises the density's error if operand `part` is invalid in `count` lanes
  Pause,    // unwinds the stack, in case the compiler made no tail calls
  Stop,
};

struct Instruction {
  bool operator==(const Instruction&) const = default;

  Operation operation;
  DType type = DType::Float32, other = DType::Float32;
  Formula formula = {};
  Density density = {};
  std::uint8_t part = 0, count = 0;
  bool is_backward = false, lacks_value = false;  // of a density
  std::uint32_t position = 0;
};

struct RegisterOperand {
  std::uint32_t offset = 0;  // in bytes
  bool is_scalar = true;     // a source is then repeated in all lanes
  bool is_latest = false;    // whether it is the last result, which a machine register still has
};

// Loads, stores and checks leave the last result where it is.
constexpr bool becomes_latest(Operation operation) {
  return operation >= Operation::Move && operation <= Operation::Density;
}

struct DensityTerm {
  int a, b;         // its operands
  unsigned slopes;  // a bit for each output that reads it
};

using RegisterCode = std::vector<std::uint32_t>;

struct RegisterMachine {
  int vector_bytes;  // the first vector of the registers is the machine's own
  // Whether the result and the sources cannot be scalars.
  bool (*needs_vectors)(const Instruction& instruction);
  SmallVector<DensityTerm, 8> (*terms_of)(Density density, bool is_backward);
  // Appends to the code. The result shares no register with a source.
  void (*encode)(const Instruction& instruction, RegisterOperand result,
                 std::span<const RegisterOperand> sources, RegisterCode& code);
  // Runs the code at in[0] up to a Stop, on the registers at `out`.
  BlockFunction run;
};

}  // namespace steppe::detail::cpu
