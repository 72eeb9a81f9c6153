#include "steppe/ops/nn/recurrent/recurrent.h"

#include <algorithm>

#include "steppe/dispatch/op.h"
#include "steppe/ops/autocast.h"
#include "steppe/ops/detail/in_mode.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/nn/dropout.h"
#include "steppe/ops/nn/recurrent/recurrence.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

struct RecurrentOp {
  Op op;
  Cell cell;
};

constexpr RecurrentOp kLstm{{"lstm", "LstmBackward0"}, Cell::Lstm};
constexpr RecurrentOp kGru{{"gru", "GruBackward0"}, Cell::Gru};
constexpr RecurrentOp kRnnTanh{{"rnn_tanh", "RnnTanhBackward0"}, Cell::Tanh};
constexpr RecurrentOp kRnnRelu{{"rnn_relu", "RnnReluBackward0"}, Cell::Relu};
constexpr RecurrentOp kLstmCell{{"lstm_cell", "LstmCellBackward0"}, Cell::Lstm};
constexpr RecurrentOp kGruCell{{"gru_cell", "GruCellBackward0"}, Cell::Gru};
constexpr RecurrentOp kRnnTanhCell{{"rnn_tanh_cell", "RnnTanhCellBackward0"}, Cell::Tanh};
constexpr RecurrentOp kRnnReluCell{{"rnn_relu_cell", "RnnReluCellBackward0"}, Cell::Relu};

// Checks the operands of one call, which must all have its input's dtype.
class OperandCheck {
 public:
  OperandCheck(const char* op, const Tensor& input)
      : op_(op), dtype_(check_floating(op, input).dtype()) {}

  // Gives the operand in the dtype that the steps compute in.
  Tensor operator()(const char* name, const Tensor& operand, IntList sizes) const {
    if (!operand.defined()) fail(op_, ": expected ", name, ", but got none");
    if (!std::ranges::equal(operand.sizes(), sizes)) {
      fail(op_, ": expected ", name, " of shape ", sizes, ", but got ", operand.sizes());
    }
    if (operand.dtype() != dtype_) {
      fail(op_, ": expected ", name, " of the input's dtype ", dtype_, ", but got ",
           operand.dtype());
    }
    return widened(operand);
  }
  Tensor if_given(const char* name, const Tensor& operand, IntList sizes) const {
    return operand.defined() ? (*this)(name, operand, sizes) : operand;
  }
  Tensor rounded(const Tensor& result) const {
    return result.defined() ? to(result, dtype_) : result;
  }

 private:
  const char* op_;
  DType dtype_;
};

// Completes a recurrence that has its states and its steps, and runs it over the rows.
RecurrentResult run_direction(const RecurrentOp& kind, const OperandCheck& check,
                              const Tensor& rows, const CellWeights& weights, Recurrence r) {
  const int64_t state_size = r.hidden.size(1);
  const int64_t width = gate_count(kind.cell) * (r.cell.defined() ? r.cell.size(1) : state_size);
  r.weight_hh = check("weight_hh", weights.weight_hh, {width, state_size});
  r.bias_hh = check.if_given("bias_hh", weights.bias_hh, {width});
  Tensor bias = check.if_given("bias_ih", weights.bias_ih, {width});
  // One sum over the rows then gives the gradients of both.
  if (kind.cell != Cell::Gru && r.steps > 1 && bias.defined() && r.bias_hh.defined()) {
    bias = bias + std::exchange(r.bias_hh, {});
  }
  r.gates = linear(rows, check("weight_ih", weights.weight_ih, {width, rows.size(1)}), bias);
  return recur(kind.op.node_name, r);
}

struct SequenceShape {
  int64_t steps, batch;
};

SequenceShape check_sequences(const char* op, const Tensor& input,
                              const RecurrentOptions& options) {
  const std::vector<int64_t>& sizes = options.batch_sizes;
  if (sizes.empty()) {
    if (input.dim() != 3) fail(op, ": expected a 3-d input, but got shape ", input.sizes());
    const int time = options.batch_first ? 1 : 0;
    if (input.size(time) == 0) fail(op, ": expected a sequence length above 0");
    return {input.size(time), input.size(1 - time)};
  }
  if (input.dim() != 2) fail(op, ": expected 2-d packed data, but got shape ", input.sizes());
  int64_t left = input.size(0), most = left;
  for (const int64_t size : sizes) {
    if (size < 1 || size > most) {
      fail(op, ": expected batch_sizes from 1 to ", most, " that never grow, but got ", size);
    }
    left -= most = size;
  }
  if (left != 0) {
    fail(op, ": batch_sizes add up to ", input.size(0) - left, ", but the data has ", input.size(0),
         " rows");
  }
  return {std::ssize(sizes), sizes.front()};
}

Tensor stacked_states(const std::vector<Tensor>& states) {
  if (!states.front().defined()) return {};
  return stack(states);
}

// Under autocast, a gated result has the dtype of the state that the gates carry.
Tensor like_state(const Tensor& result, const Tensor& state) {
  const bool is_lowered =
      state.defined() && state.dtype() == get_autocast_dtype(state.device().type);
  return is_lowered && result.defined() ? to(result, state.dtype()) : result;
}

RecurrentResult run_layers(const RecurrentOp* kind, const Tensor& input, const Tensor& hidden,
                           const Tensor& cell, const std::vector<Tensor>& weights,
                           const RecurrentOptions& options) {
  if (has_op_mode()) {
    const bool projects =
        cell.defined() && cell.dim() == 3 && hidden.dim() == 3 && cell.size(2) != hidden.size(2);
    // PyTorch casts a packed or projected LSTM as it does a loop over the cell.
    const bool as_cells = cell.defined() && (projects || !options.batch_sizes.empty());
    const auto [output, h, c] = call_in_mode(as_cells ? kLstmCell.op : kind->op, run_layers, kind,
                                             input, hidden, cell, weights, options);
    const Tensor& state = cell.defined() ? cell : hidden;
    const auto shown = [&](const Tensor& x) {
      return projects ? operand_in_mode({"linear"}, x) : like_state(x, state);
    };
    return {shown(output), shown(h), like_state(c, state)};
  }
  const char* op = kind->op.name;
  const OperandCheck check(op, input);
  const auto [steps, batch] = check_sequences(op, input, options);
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    fail(op, ": expected dropout from 0 to 1, but got ", options.dropout);
  }
  const bool is_lstm = kind->cell == Cell::Lstm, is_packed = !options.batch_sizes.empty();
  if (hidden.dim() != 3 || (is_lstm && (!cell.defined() || cell.dim() != 3))) {
    fail(op, ": expected states of shape (layers * directions, batch, size)");
  }
  const int64_t state_size = hidden.size(2), size = is_lstm ? cell.size(2) : state_size;
  const int64_t directions = options.bidirectional ? 2 : 1;
  const int64_t each = (options.has_biases ? 4 : 2) + (state_size != size ? 1 : 0);
  const int64_t count = std::ssize(weights) / each;
  if (count == 0 || std::ssize(weights) % (each * directions) != 0 ||
      count / directions != options.num_layers) {
    fail(op, ": expected ", each * directions, " weights for each of ", options.num_layers,
         " layers, but got ", weights.size());
  }
  const Tensor first_hidden = check("a hidden state", hidden, {count, batch, state_size});
  const Tensor first_cell = check.if_given("a cell state", cell, {count, batch, size});

  const bool swaps = options.batch_first && !is_packed;
  Tensor rows = widened(swaps ? transpose(input, 0, 1) : input);
  if (!is_packed) rows = flatten(rows, 0, 1);
  std::vector<Tensor> hiddens, cells, outputs;
  for (int64_t i = 0; i < count; ++i) {
    const Tensor* own = &weights[i * each];
    Recurrence r{};
    r.params = {kind->cell, i % directions == 1};
    r.hidden = select(first_hidden, 0, i);
    if (is_lstm) r.cell = select(first_cell, 0, i);
    if (state_size != size) r.weight_hr = check("weight_hr", own[each - 1], {state_size, size});
    r.steps = steps;
    r.batch_sizes = options.batch_sizes;
    const CellWeights named = options.has_biases ? CellWeights{own[0], own[1], own[2], own[3]}
                                                 : CellWeights{own[0], own[1]};
    const RecurrentResult result = run_direction(*kind, check, rows, named, std::move(r));
    outputs.push_back(result.output);
    hiddens.push_back(result.hidden);
    cells.push_back(result.cell);
    if (std::ssize(outputs) < directions) continue;
    rows = directions == 1 ? outputs[0] : cat(outputs, 1);
    outputs.clear();
    if (i + 1 < count) rows = dropout(rows, options.dropout, {.train = options.train});
  }
  Tensor output = check.rounded(rows);
  if (!is_packed) output = unflatten(output, 0, {steps, batch});
  return {swaps ? transpose(output, 0, 1) : output, check.rounded(stacked_states(hiddens)),
          check.rounded(stacked_states(cells))};
}

// The weights are those of CellWeights.
std::pair<Tensor, Tensor> run_cell(const RecurrentOp* kind, const Tensor& input,
                                   const Tensor& hidden, const Tensor& cell,
                                   const std::vector<Tensor>& weights) {
  if (has_op_mode()) {
    const auto [h, c] = call_in_mode(kind->op, run_cell, kind, input, hidden, cell, weights);
    const Tensor& state = cell.defined() ? cell : hidden;
    return {like_state(h, state), like_state(c, state)};
  }
  const OperandCheck check(kind->op.name, input);
  if (input.dim() != 2 || weights[1].dim() != 2) {
    fail(kind->op.name, ": expected a 2-d input and weight_hh, but got shapes ", input.sizes(),
         " and ", weights[1].sizes());
  }
  const Dims state{input.size(0), weights[1].size(1)};
  Recurrence r{};
  r.params = {kind->cell, false};
  r.hidden = check("a hidden state", hidden, state);
  if (kind->cell == Cell::Lstm) r.cell = check("a cell state", cell, state);
  r.steps = 1;
  const RecurrentResult result = run_direction(
      *kind, check, widened(input), {weights[0], weights[1], weights[2], weights[3]}, std::move(r));
  return {check.rounded(result.hidden), check.rounded(result.cell)};
}

std::vector<Tensor> listed(const CellWeights& weights) {
  return {weights.weight_ih, weights.weight_hh, weights.bias_ih, weights.bias_hh};
}

}  // namespace

RecurrentResult lstm(const Tensor& input, const Tensor& hidden, const Tensor& cell,
                     const std::vector<Tensor>& weights, const RecurrentOptions& options) {
  return run_layers(&kLstm, input, hidden, cell, weights, options);
}

RecurrentResult gru(const Tensor& input, const Tensor& hidden, const std::vector<Tensor>& weights,
                    const RecurrentOptions& options) {
  return run_layers(&kGru, input, hidden, {}, weights, options);
}

RecurrentResult rnn_tanh(const Tensor& input, const Tensor& hidden,
                         const std::vector<Tensor>& weights, const RecurrentOptions& options) {
  return run_layers(&kRnnTanh, input, hidden, {}, weights, options);
}

RecurrentResult rnn_relu(const Tensor& input, const Tensor& hidden,
                         const std::vector<Tensor>& weights, const RecurrentOptions& options) {
  return run_layers(&kRnnRelu, input, hidden, {}, weights, options);
}

std::pair<Tensor, Tensor> lstm_cell(const Tensor& input, const Tensor& hidden, const Tensor& cell,
                                    const CellWeights& weights) {
  return run_cell(&kLstmCell, input, hidden, cell, listed(weights));
}

Tensor gru_cell(const Tensor& input, const Tensor& hidden, const CellWeights& weights) {
  return run_cell(&kGruCell, input, hidden, {}, listed(weights)).first;
}

Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hidden, const CellWeights& weights) {
  return run_cell(&kRnnTanhCell, input, hidden, {}, listed(weights)).first;
}

Tensor rnn_relu_cell(const Tensor& input, const Tensor& hidden, const CellWeights& weights) {
  return run_cell(&kRnnReluCell, input, hidden, {}, listed(weights)).first;
}

}  // namespace steppe
