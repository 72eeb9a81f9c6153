#include "steppe/ops/nn/recurrent/recurrent.h"

#include "bindings/runtime/binder.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

using TensorList = std::vector<Tensor>;

std::vector<std::int64_t> read_batch_sizes(const char* op, const Tensor& batch_sizes) {
  if (batch_sizes.dim() != 1 || batch_sizes.dtype() != DType::Int64 || batch_sizes.numel() == 0) {
    detail::fail(op, ": expected one or more int64 batch_sizes in a row, but got ",
                 batch_sizes.dtype(), " of shape ", batch_sizes.sizes());
  }
  std::vector<std::int64_t> sizes;
  for (const Tensor& size : unbind(batch_sizes)) sizes.push_back(item(size).to_int());
  return sizes;
}

void check_lstm_state(const char* op, const TensorList& hx) {
  if (hx.size() != 2) {
    detail::fail(op, ": expected a hidden state and a cell state, but got ", hx.size(), " tensors");
  }
}

// The forms for padded and for packed sequences. `run(input, hx, weights, options)` gives a tuple.
template <class State, class Run>
void bind_recurrent_layers(Binder& bind, const char* name, Run run, const char* doc) {
  bind.function(
      name,
      [run](const Tensor& input, const State& hx, const TensorList& params, bool has_biases,
            std::int64_t layers, double dropout, bool train, bool bidirectional, bool batch_first) {
        return run(input, hx, params,
                   {has_biases, layers, dropout, train, bidirectional, batch_first});
      },
      "input"_a, "hx"_a, "params"_a, "has_biases"_a, "num_layers"_a, "dropout"_a, "train"_a,
      "bidirectional"_a, "batch_first"_a, doc);
  bind.function(
      name,
      [run, name](const Tensor& data, const Tensor& batch_sizes, const State& hx,
                  const TensorList& params, bool has_biases, std::int64_t layers, double dropout,
                  bool train, bool bidirectional) {
        return run(data, hx, params,
                   {has_biases, layers, dropout, train, bidirectional, false,
                    read_batch_sizes(name, batch_sizes)});
      },
      "data"_a, "batch_sizes"_a, "hx"_a, "params"_a, "has_biases"_a, "num_layers"_a, "dropout"_a,
      "train"_a, "bidirectional"_a, "The same for packed sequences.");
}

template <class State, class Run>
void bind_recurrent_cell(Binder& bind, const char* name, Run run, const char* doc) {
  bind.function(
      name,
      [run](const Tensor& input, const State& hx, const Tensor& w_ih, const Tensor& w_hh,
            const Tensor& b_ih, const Tensor& b_hh) {
        return run(input, hx, {w_ih, w_hh, b_ih, b_hh});
      },
      "input"_a, "hx"_a, "w_ih"_a, "w_hh"_a, "b_ih"_a = nb::none(), "b_hh"_a = nb::none(), doc);
}

auto without_cell_state(decltype(&gru) layers) {
  return [layers](const Tensor& input, const Tensor& hx, const TensorList& weights,
                  const RecurrentOptions& options) {
    const RecurrentResult result = layers(input, hx, weights, options);
    return std::pair(result.output, result.hidden);
  };
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_recurrent_layers<TensorList>(
      bind, "lstm",
      [](const Tensor& input, const TensorList& hx, const TensorList& weights,
         const RecurrentOptions& options) {
        check_lstm_state("lstm", hx);
        const auto [output, hidden, cell] = lstm(input, hx[0], hx[1], weights, options);
        return std::tuple(output, hidden, cell);
      },
      "What nn.LSTM computes: the output, the last hidden states and the last cell states.");
  bind_recurrent_layers<Tensor>(bind, "gru", without_cell_state(gru),
                                "What nn.GRU computes: the output and the last hidden states.");
  bind_recurrent_layers<Tensor>(bind, "rnn_tanh", without_cell_state(rnn_tanh),
                                "What nn.RNN computes with tanh.");
  bind_recurrent_layers<Tensor>(bind, "rnn_relu", without_cell_state(rnn_relu),
                                "What nn.RNN computes with ReLU.");
  bind_recurrent_cell<TensorList>(
      bind, "lstm_cell",
      [](const Tensor& input, const TensorList& hx, const CellWeights& weights) {
        check_lstm_state("lstm_cell", hx);
        return lstm_cell(input, hx[0], hx[1], weights);
      },
      "One step of an LSTM: the new hidden state and cell state.");
  bind_recurrent_cell<Tensor>(bind, "gru_cell", gru_cell, "One step of a GRU.");
  bind_recurrent_cell<Tensor>(bind, "rnn_tanh_cell", rnn_tanh_cell, "One step of a tanh RNN.");
  bind_recurrent_cell<Tensor>(bind, "rnn_relu_cell", rnn_relu_cell, "One step of a ReLU RNN.");
}

}  // namespace steppe::python
