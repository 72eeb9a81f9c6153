#include "steppe/ops/nn/recurrent/recurrence.h"

#include <array>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/nn/activation/activation.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {
namespace {

// The inputs of the node, which are also the first tensors that it saves.
enum RecurrentInput : std::uint8_t { kGates, kHidden, kCell, kWeightHh, kBiasHh, kWeightHr };

// What the steps leave for the gradients of the weights.
struct StepTerms {
  Tensor hidden_gates_grad, hidden_before, projected_grad, unprojected;

  void give_to_weights(Backward& b) const {
    if (b.wants(kWeightHh)) b.give(kWeightHh, mm(t(hidden_gates_grad), hidden_before));
    if (b.wants(kBiasHh)) b.give(kBiasHh, sum(hidden_gates_grad, {0}));
    if (b.wants(kWeightHr)) b.give(kWeightHr, mm(t(projected_grad), unprojected));
  }
};

// The kernels' arithmetic in ordinary ops: for devices that lack the kernels, for empty operands,
// and for higher derivatives.
class ComposedRecurrence {
 public:
  explicit ComposedRecurrence(const Recurrence& r)
      : r_(r), sizes_(r.batch_sizes), steps_(r.steps), hidden_(r.hidden), cell_(r.cell) {
    sizes_.resize(r.steps, r.hidden.size(0));
    const std::vector<Tensor> gates = split_with_sizes(r.gates, sizes_);
    for (int64_t i = 0; i < r.steps; ++i) {
      const int64_t time = r.params.reverse ? r.steps - 1 - i : i;
      advance(steps_[time], gates[time]);
    }
  }

  RecurrentResult result() const { return {joined(&Step::output), hidden_, cell_}; }

  void backward(Backward& b) {
    const auto or_zeros = [](const Tensor& grad, const Tensor& model) {
      return grad.defined() || !model.defined() ? grad : zeros_like(model);
    };
    Tensor hidden = or_zeros(b.grad(1), hidden_), cell = or_zeros(b.grad(2), cell_);
    std::vector<Tensor> outputs;
    if (b.grad(0).defined()) outputs = split_with_sizes(b.grad(0), sizes_);
    for (int64_t i = 0; i < r_.steps; ++i) {
      const int64_t time = r_.params.reverse ? i : r_.steps - 1 - i;
      Step& step = steps_[time];
      step.output_grad = narrow(hidden, 0, 0, sizes_[time]);
      if (!outputs.empty()) step.output_grad = step.output_grad + outputs[time];
      differentiate(step, hidden, cell);
    }
    b.give(kGates, joined(&Step::gates_grad));
    b.give(kHidden, hidden);
    b.give(kCell, cell);
    StepTerms{joined(&Step::hidden_gates_grad), joined(&Step::before), joined(&Step::output_grad),
              joined(&Step::unprojected)}
        .give_to_weights(b);
  }

 private:
  struct Step {
    std::array<Tensor, 6> kept;
    Tensor before, unprojected, output;
    Tensor output_grad, gates_grad, hidden_gates_grad;
  };

  // Sequences that lack a step keep their state.
  static void update(Tensor& state, const Tensor& first_rows) {
    const int64_t count = first_rows.size(0), rest = state.size(0) - count;
    state = rest == 0 ? first_rows : cat({first_rows, narrow(state, 0, count, rest)});
  }

  Tensor joined(Tensor Step::*member) const {
    std::vector<Tensor> parts;
    parts.reserve(steps_.size());
    for (const Step& step : steps_) parts.push_back(step.*member);
    return cat(parts);
  }

  void advance(Step& step, const Tensor& gates) {
    const Cell kind = r_.params.cell;
    const auto parts = [&](const Tensor& x) { return chunk(x, gate_count(kind), 1); };
    step.before = narrow(hidden_, 0, 0, gates.size(0));
    const Tensor from_hidden = linear(step.before, r_.weight_hh, r_.bias_hh);
    if (kind == Cell::Lstm) {
      const std::vector<Tensor> sums = parts(gates + from_hidden);
      const Tensor input = sigmoid(sums[0]), forget = sigmoid(sums[1]);
      const Tensor candidate = tanh(sums[2]), output = sigmoid(sums[3]);
      const Tensor before = narrow(cell_, 0, 0, gates.size(0));
      const Tensor cell = forget * before + input * candidate, squashed = tanh(cell);
      update(cell_, cell);
      step.unprojected = output * squashed;
      step.kept = {input, forget, candidate, output, before, squashed};
    } else if (kind == Cell::Gru) {
      const std::vector<Tensor> given = parts(gates), recalled = parts(from_hidden);
      const Tensor reset = sigmoid(given[0] + recalled[0]), keep = sigmoid(given[1] + recalled[1]);
      const Tensor candidate = tanh(given[2] + reset * recalled[2]);
      step.unprojected = candidate + keep * (step.before - candidate);
      step.kept = {reset, keep, candidate, recalled[2]};
    } else {
      step.unprojected = kind == Cell::Tanh ? tanh(gates + from_hidden) : relu(gates + from_hidden);
    }
    step.output =
        r_.weight_hr.defined() ? linear(step.unprojected, r_.weight_hr) : step.unprojected;
    update(hidden_, step.output);
  }

  // Takes the gradients of the states back through the step.
  void differentiate(Step& step, Tensor& hidden, Tensor& cell) const {
    const auto logistic_slope = [](const Tensor& y) { return y * (1 - y); };
    const auto tanh_slope = [](const Tensor& y) { return 1 - y * y; };
    const Tensor grad =
        r_.weight_hr.defined() ? mm(step.output_grad, r_.weight_hr) : step.output_grad;
    if (r_.params.cell == Cell::Gru) {
      const auto& [reset, keep, candidate, recalled, unused, also_unused] = step.kept;
      const Tensor of_candidate = grad * (1 - keep) * tanh_slope(candidate);
      const Tensor of_reset = of_candidate * recalled * logistic_slope(reset);
      const Tensor of_keep = grad * (step.before - candidate) * logistic_slope(keep);
      step.gates_grad = cat({of_reset, of_keep, of_candidate}, 1);
      step.hidden_gates_grad = cat({of_reset, of_keep, of_candidate * reset}, 1);
      return update(hidden, addmm(grad * keep, step.hidden_gates_grad, r_.weight_hh));
    }
    if (r_.params.cell == Cell::Lstm) {
      const auto& [input, forget, candidate, output, before, squashed] = step.kept;
      const Tensor of_cell =
          narrow(cell, 0, 0, grad.size(0)) + grad * output * tanh_slope(squashed);
      update(cell, of_cell * forget);
      step.gates_grad = cat(
          {of_cell * candidate * logistic_slope(input), of_cell * before * logistic_slope(forget),
           of_cell * input * tanh_slope(candidate), grad * squashed * logistic_slope(output)},
          1);
    } else {
      step.gates_grad = r_.params.cell == Cell::Tanh ? grad * tanh_slope(step.output)
                                                     : where(step.output <= 0, 0, grad);
    }
    step.hidden_gates_grad = step.gates_grad;
    update(hidden, mm(step.gates_grad, r_.weight_hh));
  }

  const Recurrence& r_;
  std::vector<int64_t> sizes_;
  std::vector<Step> steps_;
  Tensor hidden_, cell_;
};

Tensor batch_sizes_of(const Recurrence& r) {
  return r.batch_sizes.empty() ? Tensor()
                               : to(tensor(r.batch_sizes, {r.steps}), r.weight_hh.device());
}

// A contiguous matrix for each row, or an undefined tensor.
Tensor rows_if(bool is_needed, const Tensor& rows, int64_t width) {
  return is_needed ? allocate({rows.size(0), width}, rows.dtype(), rows.device()) : Tensor();
}

void fused_backward(const Recurrence& r, Backward& b) {
  const Cell kind = r.params.cell;
  const int64_t width = r.gates.size(1), state_size = r.hidden.size(1);
  const Tensor gates = rows_if(true, r.gates, width), hidden = rows_if(true, r.hidden, state_size);
  const Tensor hidden_gates = rows_if(kind == Cell::Gru, r.gates, width);
  const Tensor projected = rows_if(r.weight_hr.defined(), r.gates, state_size);
  const Tensor cell = rows_if(kind == Cell::Lstm, r.hidden, width / 4);
  const Tensor kept = b.saved(6), before = b.saved(7);
  launch<kernel::RecurrentBackward>(
      r.params, {gates, hidden_gates, projected, hidden, cell},
      {b.grad(0), b.grad(1), b.grad(2), kept, before, r.weight_hh, r.weight_hr, batch_sizes_of(r)});
  StepTerms{kind == Cell::Gru ? hidden_gates : gates, before, projected, b.saved(8)}
      .give_to_weights(b);
  b.give(kGates, gates);
  b.give(kHidden, hidden);
  b.give(kCell, cell);
}

}  // namespace

RecurrentResult recur(const char* node_name, const Recurrence& r) {
  if (r.gates.numel() == 0 || r.hidden.numel() == 0 ||
      !has_kernel<kernel::RecurrentForward>(r.gates)) {
    return ComposedRecurrence(r).result();
  }
  const Cell kind = r.params.cell;
  const int64_t size = r.gates.size(1) / gate_count(kind), state_size = r.hidden.size(1);
  const bool records = wants_grad(r.gates, r.hidden, r.cell, r.weight_hh, r.bias_hh, r.weight_hr);
  RecurrentResult result{rows_if(true, r.gates, state_size), rows_if(true, r.hidden, state_size),
                         rows_if(kind == Cell::Lstm, r.hidden, size)};
  const Tensor kept = rows_if(records, r.gates, kept_count(kind) * size);
  const Tensor before = rows_if(records, r.gates, state_size);
  const Tensor unprojected = rows_if(records && r.weight_hr.defined(), r.gates, size);
  launch<kernel::RecurrentForward>(
      r.params, {result.output, result.hidden, result.cell, kept, before, unprojected},
      {r.gates, r.hidden, r.cell, r.weight_hh, r.bias_hh, r.weight_hr, batch_sizes_of(r)});
  if (!records) return result;
  record(
      node_name, {result.output, result.hidden, result.cell},
      {r.gates, r.hidden, r.cell, r.weight_hh, r.bias_hh, r.weight_hr},
      {r.gates, r.hidden, r.cell, r.weight_hh, r.bias_hh, r.weight_hr, kept, before, unprojected},
      [params = r.params, steps = r.steps, batch_sizes = r.batch_sizes](Backward& b) {
        const Recurrence again{params,
                               b.saved(kGates),
                               b.saved(kHidden),
                               b.saved(kCell),
                               b.saved(kWeightHh),
                               b.saved(kBiasHh),
                               b.saved(kWeightHr),
                               steps,
                               batch_sizes};
        if (!is_grad_enabled()) return fused_backward(again, b);
        ComposedRecurrence(again).backward(b);
      });
  return result;
}

}  // namespace steppe::detail
