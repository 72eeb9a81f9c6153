// A label touches one score, so the work is a gather or a scatter of blocks of offsets, and the
// arithmetic between them runs in double for every dtype.

#include <algorithm>
#include <cmath>

#include "steppe/backend/calls/softmax.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int64_t kBlock = 256;
// In elements of a memory-bound pass.
constexpr int64_t kBlockCost = 8 * kBlock;

template <class To, class From>
void collect(To* values, const From* memory, const int64_t* offsets, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] = memory[offsets[i]];
}

template <class To, class From>
void spread(To* memory, const int64_t* offsets, const From* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) memory[offsets[i]] = static_cast<To>(values[i]);
}

void read_at(const Operand& from, const int64_t* offsets, int64_t count, double* values) {
  if (from.dtype == DType::Float32) return collect(values, from.as<float>(), offsets, count);
  if (from.dtype == DType::Float64) return collect(values, from.as<double>(), offsets, count);
  std::uint16_t bits[kBlock];
  collect(bits, from.as<std::uint16_t>(), offsets, count);
  convert(values, DType::Float64, 1, bits, from.dtype, 1, count);
}

void write_at(const Operand& to, const int64_t* offsets, int64_t count, const double* values) {
  if (to.dtype == DType::Float32) return spread(to.as<float>(), offsets, values, count);
  if (to.dtype == DType::Float64) return spread(to.as<double>(), offsets, values, count);
  std::uint16_t bits[kBlock];
  convert(bits, to.dtype, 1, values, DType::Float64, 1, count);
  spread(to.as<std::uint16_t>(), offsets, bits, count);
}

constexpr int64_t kFirstElement[] = {0};

double read_number(const Operand& from) {
  double value = 0;
  read_at(from, kFirstElement, 1, &value);
  return value;
}

void write_number(const Operand& to, double value) { write_at(to, kFirstElement, 1, &value); }

void fill_with_zeros(const Operand& target) {
  if (target.numel == 0) return;
  if (target.numel < 2 * kElementsPerThread && is_row_major(target)) {
    std::memset(target.data, 0, target.numel * element_size(target.dtype));
    return;
  }
  double zero = 0;
  copy_operand(target, {.data = &zero, .numel = 1, .ndim = 0, .dtype = target.dtype});
}

// `scores` and `losses` stand for their gradients too. `losses` is 0-d if they are reduced.
struct Problem {
  const Operand &scores, &target, &class_weight, &losses;
  int64_t ignore_index;

  int64_t blocks() const { return ceil_div(target.numel, kBlock); }
};

// The labels of one block that count, and where their scores and their losses are.
struct Labels {
  Labels(const Problem& problem, int64_t block);

  int64_t count = 0;
  int64_t score_offsets[kBlock], loss_offsets[kBlock];
  double weights[kBlock];
};

Labels::Labels(const Problem& problem, int64_t block) {
  const Operand &scores = problem.scores, &target = problem.target, &losses = problem.losses;
  const auto score_stride = [&](int d) { return scores.strides[d == 0 ? 0 : d + 1]; };
  const auto loss_stride = [&](int d) { return losses.ndim > 0 ? losses.strides[d] : 0; };
  const int last = target.ndim - 1;
  const int64_t label_step = target.strides[last], score_step = score_stride(last),
                loss_step = loss_stride(last);
  const int64_t classes = scores.sizes[1], class_stride = scores.strides[1];
  const int64_t weight_stride =
      problem.class_weight.present() ? problem.class_weight.strides[0] : 0;
  const int64_t ignored = problem.ignore_index;

  const int64_t* label = target.as<int64_t>();
  int64_t position[kMaxDims], score = 0, loss = 0, rest = block * kBlock;
  for (int d = last; d >= 0; --d) {
    position[d] = rest % target.sizes[d];
    rest /= target.sizes[d];
    label += position[d] * target.strides[d];
    score += position[d] * score_stride(d);
    loss += position[d] * loss_stride(d);
  }
  const auto move = [&](int d, int64_t steps) {
    position[d] += steps;
    label += steps * target.strides[d];
    score += steps * score_stride(d);
    loss += steps * loss_stride(d);
  };

  int64_t weight_offsets[kBlock], kept = 0;
  for (int64_t left = std::min(kBlock, target.numel - block * kBlock); left > 0;) {
    const int64_t run = std::min(left, target.sizes[last] - position[last]);
    for (int64_t i = 0; i < run; ++i) {
      // No branch on whether a label is ignored: that pattern is often random.
      const int64_t value = label[i * label_step], counts = value != ignored, c = value & -counts;
      if ((static_cast<std::uint64_t>(c) >= static_cast<std::uint64_t>(classes)) & counts) {
        fail<ErrorKind::Index>("nll_loss: target ", value, " is out of bounds for ", classes,
                               " classes");
      }
      score_offsets[kept] = score + i * score_step + c * class_stride;
      loss_offsets[kept] = loss + i * loss_step;
      weight_offsets[kept] = c * weight_stride;
      kept += counts;
    }
    left -= run;
    move(last, run);
    for (int d = last; d > 0 && position[d] == target.sizes[d]; --d) {
      move(d, -position[d]);
      move(d - 1, 1);
    }
  }
  count = kept;
  if (problem.class_weight.present()) {
    read_at(problem.class_weight, weight_offsets, count, weights);
  } else {
    std::fill_n(weights, count, 1.0);
  }
}

struct Sums {
  double loss = 0, weight = 0;
};

Sums forward_block(const Problem& problem, int64_t block, bool reduces) {
  const Labels labels(problem, block);
  double losses[kBlock];
  read_at(problem.scores, labels.score_offsets, labels.count, losses);
  Sums sums;
  for (int64_t i = 0; i < labels.count; ++i) {
    const bool is_masked = labels.weights[i] == 0 && std::isinf(losses[i]);
    losses[i] = is_masked ? 0 : losses[i] * -labels.weights[i];
    sums.loss += losses[i];
    sums.weight += labels.weights[i];
  }
  if (!reduces) write_at(problem.losses, labels.loss_offsets, labels.count, losses);
  return sums;
}

}  // namespace

void class_loss_forward(const CallOf<kernel::ClassLossForward>& call) {
  const auto& params = call.params;
  const Problem problem{call.in.scores, call.in.target, call.in.class_weight, call.out.loss,
                        params.ignore_index};
  const bool reduces = params.reduction != LossReduction::None;
  if (!reduces) fill_with_zeros(problem.losses);

  const Scratch<Sums> parts(problem.blocks());
  parallel_for(problem.blocks(), grain_for(kBlockCost), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) parts[i] = forward_block(problem, i, reduces);
  });
  Sums total;
  for (int64_t i = 0; i < problem.blocks(); ++i) {
    total.loss += parts[i].loss;
    total.weight += parts[i].weight;
  }
  write_number(call.out.total_weight, total.weight);
  if (params.reduction == LossReduction::Mean) total.loss /= total.weight;
  if (reduces) write_number(problem.losses, total.loss);
}

void class_loss_backward(const CallOf<kernel::ClassLossBackward>& call) {
  const auto& params = call.params;
  const Problem problem{call.out.scores_grad, call.in.target, call.in.class_weight, call.in.grad,
                        params.ignore_index};
  const double scale =
      params.reduction == LossReduction::Mean ? -1 / read_number(call.in.total_weight) : -1;
  fill_with_zeros(problem.scores);
  parallel_for(problem.blocks(), grain_for(kBlockCost), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const Labels labels(problem, block);
      double grads[kBlock];
      read_at(problem.losses, labels.loss_offsets, labels.count, grads);
      for (int64_t i = 0; i < labels.count; ++i) grads[i] *= scale * labels.weights[i];
      write_at(problem.scores, labels.score_offsets, labels.count, grads);
    }
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
