#pragma once

#include <cstdint>
#include <vector>

#include "steppe/compile/registers/program.h"
#include "steppe/compile/registers/value_graph.h"

namespace steppe::detail {

// Which value has each element of a trace's buffers, at one point of the trace. Writing only names
// a value, and memory is brought up to date when something else is to read it.
class HeldMemory {
 public:
  struct Address {
    int value;
    Access start;
  };

  HeldMemory(const Trace& trace, ConstantOf constant_of, ValueGraph& graph);

  // Whether the call copies a constant's bytes over a whole buffer.
  bool is_refill(const Call& call) const;
  // The dtype of the buffer's elements, if registers can hold them.
  std::optional<DType> dtype_of(int buffer) const;
  // Whether each operand is small, and is a constant or can be held.
  bool can_hold(const Call& call) const;

  // In row-major order, converted to a float type.
  Elements read(const Access& access, DType type);
  // The target has floats, or bools that the elements give as 0 and 1.
  void write(const Access& target, ElementList elements);
  // Brings the buffer's memory up to date.
  void store(int buffer);
  // After something else has written to the buffer.
  void forget(int buffer);

  const std::vector<Address>& addresses() const { return addresses_; }

 private:
  // The part of a buffer that small calls name.
  struct Window {
    std::int64_t begin = INT64_MAX, end = INT64_MIN;  // in bytes
    std::int64_t named = 0;                           // elements, counted for each access
    std::optional<DType> dtype;
    bool is_mixed = false;
    Lanes address;
    std::size_t first_cell = 0;
    int last_filled = -1, last_written = -1;  // the heads of two lists
  };
  struct Cell {
    Lanes element;
    bool is_written = false;  // since the last store
  };
  struct Link {
    int index, next;
  };

  bool is_small(const Call& call) const;
  void include(const Access& access, bool decides_dtype);
  Cell* cells_of(const Window& window) { return cells_.data() + window.first_cell; }
  SmallVector<std::int64_t, kMostElements> indices_of(const Access& access,
                                                      std::int64_t begin) const;
  Elements read_constant(const Access& access, DType type);
  cpu::Instruction transfer(cpu::Operation operation, int buffer, DType type, std::int64_t first,
                            std::int64_t count);
  void fill(Window& window, std::int64_t index, Lanes element);
  void link(int& head, std::int64_t index);

  const Trace& trace_;
  ConstantOf constant_of_;
  ValueGraph& graph_;
  std::vector<Window> windows_;  // for each buffer
  std::vector<Cell> cells_;
  std::vector<Link> links_;
  std::vector<Address> addresses_;
};

}  // namespace steppe::detail
