#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "steppe/core/tensor.h"

namespace steppe {

struct RecurrentOptions {
  bool has_biases = true;
  std::int64_t num_layers = 1;
  double dropout = 0;  // between layers, if `train`
  bool train = false;
  bool bidirectional = false;
  bool batch_first = false;
  // For a packed input of shape (rows, features): how many sequences each step has.
  std::vector<std::int64_t> batch_sizes = {};
};

struct RecurrentResult {
  Tensor output;  // the last layer's hidden states, with the directions side by side
  Tensor hidden;
  Tensor cell;  // only from an LSTM
};

// The input is (steps, batch, features), and a state is (layers * directions, batch, size).
// `weights` has these for each direction of each layer: weight_ih, weight_hh, then bias_ih and
// bias_hh if there are biases, then weight_hr if an LSTM's hidden state is projected.
RecurrentResult lstm(const Tensor& input, const Tensor& hidden, const Tensor& cell,
                     const std::vector<Tensor>& weights, const RecurrentOptions& options = {});
RecurrentResult gru(const Tensor& input, const Tensor& hidden, const std::vector<Tensor>& weights,
                    const RecurrentOptions& options = {});
RecurrentResult rnn_tanh(const Tensor& input, const Tensor& hidden,
                         const std::vector<Tensor>& weights, const RecurrentOptions& options = {});
RecurrentResult rnn_relu(const Tensor& input, const Tensor& hidden,
                         const std::vector<Tensor>& weights, const RecurrentOptions& options = {});

struct CellWeights {
  Tensor weight_ih, weight_hh;
  Tensor bias_ih = {}, bias_hh = {};
};

// One step, for an input of shape (batch, features). An LSTM gives its hidden state and its cell.
std::pair<Tensor, Tensor> lstm_cell(const Tensor& input, const Tensor& hidden, const Tensor& cell,
                                    const CellWeights& weights);
Tensor gru_cell(const Tensor& input, const Tensor& hidden, const CellWeights& weights);
Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hidden, const CellWeights& weights);
Tensor rnn_relu_cell(const Tensor& input, const Tensor& hidden, const CellWeights& weights);

}  // namespace steppe
