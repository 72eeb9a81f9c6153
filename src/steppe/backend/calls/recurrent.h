#pragma once

#include "steppe/backend/kernel.h"

// One direction of one recurrent layer, over a whole sequence. A row is one step of one sequence,
// and rows are in the order of time. Step t has the first batch_sizes[t] sequences, which never
// grow in number, or all B of them if that operand is absent. The floating operands are not empty,
// and are all float32 or all float64.
//
// H is the size of the cell, P that of the hidden state, and G the number of gates.
namespace steppe::detail {

enum class Cell : std::uint8_t { Tanh, Relu, Gru, Lstm };

constexpr int gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

// How many vectors of H elements a row keeps for its gradient.
constexpr int kept_count(Cell cell) { return cell == Cell::Lstm ? 5 : cell == Cell::Gru ? 4 : 1; }

struct RecurrentParams {
  Cell cell;
  bool reverse;  // each sequence runs from its last step to its first
};

namespace kernel {

struct RecurrentForward {
  using Params = RecurrentParams;
  template <class T>
  struct Outputs {
    T output;       // (rows, P)
    T last_hidden;  // (B, P)
    T last_cell;    // (B, H), for an LSTM
    // The rest are for the gradient, and are given together or not at all.
    T kept;           // (rows, kept_count * H)
    T hidden_before;  // (rows, P): the state that each row started from
    T unprojected;    // (rows, H), with weight_hr: what that multiplied
  };
  template <class T>
  struct Inputs {
    T gates;               // (rows, G * H): the input's part of each gate
    T hidden, cell;        // the first states
    T weight_hh, bias_hh;  // (G * H, P), and optionally (G * H)
    T weight_hr;           // (P, H), optional: projects an LSTM's hidden state
    T batch_sizes;         // int64, optional
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// The weights' gradients are products of these with what the forward kernel gave.
struct RecurrentBackward {
  using Params = RecurrentParams;
  template <class T>
  struct Outputs {
    T gates_grad;         // (rows, G * H)
    T hidden_gates_grad;  // the same for the hidden state's part, for a GRU: it differs only there
    T projected_grad;     // (rows, P), with weight_hr
    T hidden_grad;        // (B, P)
    T cell_grad;          // (B, H), for an LSTM
  };
  template <class T>
  struct Inputs {
    T output_grad, last_hidden_grad, last_cell_grad;  // each optional
    T kept, hidden_before, weight_hh, weight_hr, batch_sizes;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail
