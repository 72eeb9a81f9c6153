#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "steppe/backend/cpu/register_machine.h"
#include "steppe/compile/passes/effects.h"
#include "steppe/core/function_ref.h"

namespace steppe::detail {

// The contents of a buffer that is a constant. Otherwise null.
using ConstantOf = FunctionRef<const std::byte*(int buffer)>;

// The calls of a trace on a few floats, as code for the register machine. Frames share it, and each
// has its own registers.
struct RegisterProgram {
  // The code for a call ends where that of the next begins.
  struct Part {
    std::size_t end;
    // If not, the code stores what the call needs, and stops. Or there is none since the last stop.
    bool replaces_call;
  };
  // A register in which the frame puts an access's address.
  struct Address {
    std::uint32_t offset;
    Access start;
  };

  RegisterProgram() = default;
  RegisterProgram(const Trace& trace, const std::vector<Usage>& usage, ConstantOf constant_of);

  // The code for one call and then a stop, for a profile.
  cpu::RegisterCode code_of(std::size_t call) const;

  const cpu::RegisterMachine* machine = nullptr;
  cpu::RegisterCode code;
  std::vector<Part> parts;           // for each call
  std::vector<std::byte> registers;  // at the start
  std::vector<Address> addresses;
  int calls = 0, instructions = 0;
};

}  // namespace steppe::detail
