#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "steppe/backend/kernel.h"
#include "steppe/core/device.h"

// A program as the recorder sees it: kernel calls on parts of buffers, on the CPU and at most
// one GPU.
namespace steppe::detail {

struct Buffer {
  enum class Role : std::uint8_t {
    Temporary,  // the plan provides it, and nothing reads it afterwards
    Result,     // the caller provides new memory, and reads it afterwards
    Bound,      // the caller provides it with its contents, and sees every write
  };

  bool operator==(const Buffer&) const = default;

  Role role = Role::Temporary;
  std::size_t bytes = 0;  // not known for Bound
  // What the host put in a Temporary or a Result before any kernel ran: all its bytes, or none.
  std::vector<std::byte> initial;
  Device device = {};
};

struct Access {
  static constexpr int kAbsent = -1;

  bool operator==(const Access& other) const {
    return buffer == other.buffer && offset == other.offset && dtype == other.dtype &&
           IntList(sizes) == IntList(other.sizes) && IntList(strides) == IntList(other.strides);
  }

  int buffer = kAbsent;
  std::int64_t offset = 0;  // in bytes from the buffer's address; may be negative for Bound
  DType dtype = DType::Float32;
  Dims sizes, strides;
};

struct Call {
  Kernel kernel;
  std::vector<std::byte> params;
  std::vector<Access> outputs, inputs;
};

// Two buffers overlap only if neither is written.
struct Trace {
  std::vector<Buffer> buffers;
  std::vector<Call> calls;
};

}  // namespace steppe::detail
