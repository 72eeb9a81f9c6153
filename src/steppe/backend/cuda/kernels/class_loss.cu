// Both kernels visit each label once. Slot 0 is the label, slot 1 its scores or their gradient, and
// slot 2 its loss or that one's gradient.
#include <algorithm>

#include "steppe/backend/calls/softmax.h"
#include "steppe/backend/cuda/kernels/access.h"
#include "steppe/backend/cuda/kernels/cooperate.h"

namespace steppe::detail::gpu {
namespace {

struct Labels {
  // The label's class, or -1 if it does not count.
  STEPPE_DEVICE int64_t class_at(int64_t offset) const {
    const int64_t label = data[offset];
    return label != params.ignore_index && check_index(label, label, classes, sink) ? label : -1;
  }

  ClassLossParams params;
  const int64_t* data;
  int64_t count, classes, class_stride;
  PerChannel class_weights;
  FaultSink sink;
  Elements scores, loss;
  void* total_weight;
  Indexer<3> indexer;
};

struct Totals {
  double loss, weight;
};

struct ForwardArguments {
  Labels labels;
  Totals* partial_totals;
  unsigned* arrivals;
};

STEPPE_DEVICE Totals merge_block(Totals totals) {
  return merge_threads(totals, 0, kBlockBits, [](Totals a, Totals b) {
    return Totals{a.loss + b.loss, a.weight + b.weight};
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    forward_kernel(const __grid_constant__ ForwardArguments arguments) {
  const Labels& labels = arguments.labels;
  const LossReduction reduction = labels.params.reduction;
  Totals totals{};
  for (int64_t i = first_item(); i < labels.count; i += int64_t{gridDim.x} * kThreads) {
    const auto at = labels.indexer.offsets(i);
    T weight = 0, loss = 0;
    if (const int64_t c = labels.class_at(at.of[0]); c >= 0) {
      weight = labels.class_weights.get<T>(c, 1);
      const T score = labels.scores.get<T, Stored::Own>(at.of[1] + c * labels.class_stride);
      loss = weight == 0 && std::isinf(score) ? 0 : -weight * score;
    }
    if (reduction == LossReduction::None) labels.loss.set<Stored::Own>(at.of[2], loss);
    totals = {totals.loss + loss, totals.weight + weight};
  }
  totals = merge_block(totals);
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) arguments.partial_totals[blockIdx.x] = totals;
    if (!is_last_to_arrive(arguments.arrivals, gridDim.x)) return;
    totals = {};
    for (unsigned block = threadIdx.x; block < gridDim.x; block += kThreads) {
      totals.loss += arguments.partial_totals[block].loss;
      totals.weight += arguments.partial_totals[block].weight;
    }
    totals = merge_block(totals);
  }
  if (threadIdx.x != 0) return;
  *static_cast<T*>(labels.total_weight) = static_cast<T>(totals.weight);
  if (reduction == LossReduction::None) return;
  if (reduction == LossReduction::Mean) totals.loss /= totals.weight;
  labels.loss.set<Stored::Own>(0, static_cast<T>(totals.loss));
}

template <class T>
__global__ void __launch_bounds__(kThreads) backward_kernel(const __grid_constant__ Labels labels) {
  if (first_item() >= labels.count) return;
  const auto at = labels.indexer.offsets(first_item());
  const int64_t c = labels.class_at(at.of[0]);
  if (c < 0) return;
  T grad = labels.loss.get<T, Stored::Own>(at.of[2]);
  if (labels.params.reduction == LossReduction::Mean) grad /= *static_cast<T*>(labels.total_weight);
  labels.scores.set<Stored::Own>(at.of[1] + c * labels.class_stride,
                                 -labels.class_weights.get<T>(c, 1) * grad);
}

template <class K>
Labels describe(const CallOf<K>& call, const View& scores, const View& loss, void* total_weight) {
  const View target = call.in.target;
  Labels labels{call.params,
                static_cast<const int64_t*>(target.data),
                target.numel(),
                scores.sizes[1],
                scores.strides[1],
                View(call.in.class_weight),
                fault_sink(call.kernel),
                scores,
                loss,
                total_weight};
  Dims score_strides = scores.strides;
  score_strides.erase(1);
  labels.indexer.append(plan_axes(
      target.sizes, {target.strides, score_strides, loss.broadcast_to(target.sizes).strides}));
  return labels;
}

}  // namespace

void entry::class_loss_forward(const CallOf<kernel::ClassLossForward>& call) {
  const Labels labels = describe(call, call.in.scores, call.out.loss, call.out.total_weight.data);
  const DeviceState& device = device_state();
  const int64_t blocks =
      std::clamp<int64_t>(ceil_div(labels.count, kThreads), 1, 8 * int64_t{device.multiprocessors});
  const Buffer partial_totals(blocks > 1 ? blocks * sizeof(Totals) : 0);
  with_real_compute_type(labels.scores.dtype, [&]<class T>(T) {
    launch(forward_kernel<T>, blocks, {labels, partial_totals.data<Totals>(), device.arrivals});
  });
}

void entry::class_loss_backward(const CallOf<kernel::ClassLossBackward>& call) {
  fill_with_zeros(call.out.scores_grad);
  const Labels labels =
      describe(call, call.out.scores_grad, call.in.grad, call.in.total_weight.data);
  with_real_compute_type(labels.scores.dtype, [&]<class T>(T) {
    launch(backward_kernel<T>, ceil_div(labels.count, kThreads), labels);
  });
}

}  // namespace steppe::detail::gpu
