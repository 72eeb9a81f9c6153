// One launch updates many parameters: their addresses travel in the kernel's arguments.
#include <vector>

#include "steppe/backend/cuda/kernels/access.h"
#include "steppe/backend/cuda/kernels/number.h"
#include "steppe/backend/math/optimizer_steps.h"

namespace steppe::detail::gpu {
namespace {

constexpr int kMostParameters = 64;
constexpr int kMostStates = 3;
constexpr int kPerThread = 4;

// A parameter's operands are dense, and laid out alike. Its states have the compute type.
struct Member {
  void* parameter;
  void* grad;
  void* states[kMostStates];
  int64_t count;
};

template <class Step>
struct Batch {
  Step step;
  int size = 0;
  unsigned block_ends[kMostParameters];
  Member members[kMostParameters];
};

template <class T>
STEPPE_DEVICE void update(const math::SgdStep<T>& step, const Member& member, Number<T>& parameter,
                          Number<T> grad, Number<T> (&states)[kMostStates]) {
  step.apply(parameter, grad, states[0], member.states[0] != nullptr);
}

template <class T>
STEPPE_DEVICE void update(const math::AdamStep<T>& step, const Member& member, Number<T>& parameter,
                          Number<T> grad, Number<T> (&states)[kMostStates]) {
  step.apply(parameter, grad, states[0], states[1], states[2], member.states[2] != nullptr);
}

template <class T>
STEPPE_DEVICE void update(const math::AdaptiveStep<T>& step, const Member& /*member*/,
                          Number<T>& parameter, Number<T> grad, Number<T> (&states)[kMostStates]) {
  step.apply(parameter, grad, states[0], states[1], states[2]);
}

template <class S, class Step>
__global__ void __launch_bounds__(kThreads) step_kernel(const __grid_constant__ Batch<Step> batch) {
  using T = ComputeType<S>;
  const int which = owner_of_block(batch.block_ends, batch.size);
  const Member& member = batch.members[which];
  const unsigned first_block = which == 0 ? 0 : batch.block_ends[which - 1];
  const int64_t first = first_item(kPerThread) - int64_t{first_block} * (kThreads * kPerThread);

  S parameters[kPerThread], grads[kPerThread];
  T states[kPerThread][kMostStates] = {};
  STEPPE_FOR(i, kPerThread) {
    const int64_t at = lesser(first + i * kThreads, member.count - 1);
    parameters[i] = static_cast<S*>(member.parameter)[at];
    grads[i] = static_cast<S*>(member.grad)[at];
    STEPPE_FOR(s, kMostStates) {
      if (member.states[s]) states[i][s] = static_cast<T*>(member.states[s])[at];
    }
  }
  STEPPE_FOR(i, kPerThread) {
    const int64_t at = first + i * kThreads;
    if (at >= member.count) return;
    Number<T> parameter(cast<T>(parameters[i])), state[kMostStates];
    STEPPE_FOR(s, kMostStates) state[s].value = states[i][s];
    update(batch.step, member, parameter, Number<T>(cast<T>(grads[i])), state);
    static_cast<S*>(member.parameter)[at] = cast<S>(parameter.value);
    STEPPE_FOR(s, kMostStates) {
      if (member.states[s]) static_cast<T*>(member.states[s])[at] = state[s].value;
    }
  }
}

// A run of parameters that share a dtype and a step. Each has `outputs_each` outputs, of which the
// first is itself and the next `states` are its state.
struct Run {
  List<Operand> updated, grads;
  std::size_t first, end;
  int outputs_each, states;
};

template <class S, class Step>
void update_batch(const Step& step, const Run& run) {
  Batch<Step> batch;
  batch.step = step;
  std::vector<Buffer> grad_copies;
  std::vector<std::pair<View, Staged>> stand_ins;
  unsigned blocks = 0;
  for (std::size_t i = run.first; i < run.end; ++i) {
    const auto outputs = run.updated.subspan(i * run.outputs_each);
    if (outputs[0].numel == 0) continue;
    const IntList sizes = outputs[0].size_list(), own = outputs[0].stride_list();
    const Dims strides = is_dense(sizes, own) ? Dims(own) : dense_strides_like(sizes, own);
    const auto stage = [&](const Operand& operand, bool is_written) -> void* {
      if (!operand.present() || operand.stride_list() == IntList(strides)) return operand.data;
      Staged staged = with_strides(operand, strides);
      void* data = staged.data;
      if (is_written) {
        stand_ins.emplace_back(operand, std::move(staged));
      } else {
        grad_copies.push_back(std::move(staged.memory));
      }
      return data;
    };
    Member& member = batch.members[batch.size];
    member = {stage(outputs[0], true), stage(run.grads[i], false), {}, outputs[0].numel};
    for (int s = 0; s < run.states; ++s) member.states[s] = stage(outputs[1 + s], true);
    blocks += static_cast<unsigned>(ceil_div(member.count, kThreads * kPerThread));
    batch.block_ends[batch.size++] = blocks;
  }
  launch(step_kernel<S, Step>, blocks, batch);
  for (const auto& [target, staged] : stand_ins) write_back(target, staged);
}

// `step_number(i)` is what two parameters must also have in common to share a launch.
template <class K, class StepNumber, class MakeStep>
void update_all(const CallOf<K>& call, int states, const StepNumber& step_number,
                const MakeStep& make_step) {
  const std::size_t count = call.in.grads.size();
  for (Run run{call.out.updated, call.in.grads, 0, 0, K::kOutputsEach, states}; run.end < count;
       run.first = run.end) {
    const DType dtype = call.in.grads[run.first].dtype;
    const auto number = step_number(run.first);
    do {
      ++run.end;
    } while (run.end < count && run.end - run.first < kMostParameters &&
             call.in.grads[run.end].dtype == dtype && step_number(run.end) == number);
    with_floating_type(
        dtype, [&]<class S>(S) { update_batch<S>(make_step(ComputeType<S>{}, number), run); });
  }
}

}  // namespace

void entry::sgd_step(const CallOf<kernel::SgdStep>& call) {
  const auto& settings = settings_of(call);
  update_all(
      call, 1, [](std::size_t) { return 0.0; },
      [&]<class T>(T, double) { return math::SgdStep<T>(call.params, settings); });
}

void entry::adam_step(const CallOf<kernel::AdamStep>& call) {
  math::advance(call);
  const auto progress_of = [&](std::size_t i) { return math::progress_of(call, i); };
  update_all(call, kMostStates, progress_of, [&]<class T>(T, math::AdamProgress progress) {
    return math::AdamStep<T>(call.params, settings_of(call), progress);
  });
}

void entry::adaptive_step(const CallOf<kernel::AdaptiveStep>& call) {
  count_step(call);
  const auto step_number = [&](std::size_t i) { return step_count(call, i); };
  update_all(call, kMostStates, step_number, [&]<class T>(T, double number) {
    return math::AdaptiveStep<T>(call.params, settings_of(call), number);
  });
}

}  // namespace steppe::detail::gpu
