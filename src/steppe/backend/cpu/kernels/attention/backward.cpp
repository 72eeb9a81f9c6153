#include <atomic>
#include <functional>

#include "steppe/backend/cpu/kernels/attention/scores.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// The weights are computed again, a block at a time. With dW = grad @ value^T, the scores' gradient
// is W * (dW - mean), where `mean` is the sum of W * dW over a query's keys. If those take several
// blocks, it is found beforehand, as the dot product of the query's grad with its output.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace attention {
namespace {

using BackwardCall = CallOf<kernel::AttentionBackward>;

// Some panels of one group against some of its keys. A task completes the gradients of its queries
// if it has all the keys, and those of its keys if it has all the panels.
struct Task {
  int64_t group, first_panel, end_panel, first_key, end_key;
  bool for_queries, for_keys;
};

template <class T>
class BackwardWorker {
 public:
  BackwardWorker(const Problem& problem, const BackwardCall& call, T boost, int64_t most_keys)
      : p_(problem),
        call_(call),
        boost_(boost),
        room_(problem),
        summed_keys_(round_up(most_keys, kLanes<T>)),
        parts_(Scorer<T>::room_for(problem) + 2 * room_.scores +
               (2 * room_.line + room_.keys + summed_keys_) * (p_.depth + p_.value_depth) +
               room_.line * p_.value_depth),
        scorer_(problem, parts_) {}

  // Tells whether all the results are finite.
  bool run(const Task& task) {
    const auto& out = call_.out;
    const bool wants_query = task.for_queries && out.query_grad.present();
    const bool wants_key = task.for_keys && out.key_grad.present();
    const bool wants_value = task.for_keys && out.value_grad.present();
    const bool wants_mask = task.for_keys && out.mask_grad.present();
    const bool wants_scores = wants_query || wants_key || wants_mask;
    if (!wants_scores && !wants_value) return true;

    are_finite_ = true;
    const int64_t depth = p_.depth, value_depth = p_.value_depth;
    const int64_t count = task.end_key - task.first_key;
    if (wants_key) std::fill_n(key_sums_, round_up(count * depth, kLanes<T>), T(0));
    if (wants_value) std::fill_n(value_sums_, round_up(count * value_depth, kLanes<T>), T(0));
    const Matrix all_keys = p_.keys_of(p_.key, task.group);
    const Matrix all_values = p_.keys_of(p_.value, task.group);
    for (int64_t number = task.first_panel; number < task.end_panel; ++number) {
      const Panel panel = p_.panel(task.group, number);
      if (p_.params.is_causal && panel.query + panel.queries <= task.first_key) continue;
      start(panel, wants_key, wants_value);
      const bool may_skip = !wants_mask && !p_.has_one_block(panel) &&
                            are_finite<T>(Matrix(means_, 0), 1, panel.rows);
      p_.for_each_block(panel, task.first_key, task.end_key, [&](const Block& block) {
        const Matrix keys = stage_block(staged_keys_, all_keys, panel, block, depth);
        const Matrix values = stage_block(staged_values_, all_values, panel, block, value_depth);
        if (scorer_.load_mask(block) && may_skip && are_finite<T>(keys, block.keys, depth) &&
            are_finite<T>(values, block.keys, value_depth)) {
          if (block.key == 0) std::fill_n(query_sums_, sheet_size<T>(panel, depth), T(0));
          return;
        }
        scorer_.score(weights_, keys, block);
        multiply_keys(slopes_, values, grads_, panel, block, value_depth);
        differentiate(panel, block);
        const int64_t at = block.key - task.first_key;
        if (wants_value) {
          add_to_keys(value_sums_ + at * value_depth, weights_, grad_rows_, panel, block,
                      value_depth);
        }
        if (wants_key)
          add_to_keys(key_sums_ + at * depth, slopes_, query_rows_, panel, block, depth);
        if (wants_query) sum_keys(query_sums_, block.key > 0, keys, slopes_, panel, block, depth);
        if (wants_mask) write_mask_grad(panel, block);
      });
      if (wants_query) {
        unboost(query_sums_, sheet_size<T>(panel, depth), p_.params.scale);
        write_rows(p_.rows_of(out.query_grad, panel), as_matrix(query_sums_, panel, depth), panel,
                   depth);
      }
    }
    if (wants_key) write_keys(out.key_grad, task, key_sums_, depth, p_.params.scale);
    if (wants_value) write_keys(out.value_grad, task, value_sums_, value_depth, 1);
    return are_finite_;
  }

 private:
  void start(const Panel& panel, bool wants_key, bool wants_value) {
    const int64_t columns = p_.value_depth;
    const Heads grad = p_.rows_of(call_.in.grad, panel);
    scorer_.start(panel);
    read_sheet(grads_, grad, panel, columns);
    if (wants_value) read_rows(Matrix(grad_rows_, columns), grad, panel, columns);
    if (wants_key) {
      read_rows(Matrix(query_rows_, p_.depth), p_.rows_of(p_.query, panel), panel, p_.depth);
    }
    if (!p_.has_one_block(panel)) find_means(panel);
    const T* statistics = call_.in.statistics.template as<T>() + 2 * panel.first_row;
    const int64_t period = panel.is_thin() ? panel.width - 1 : -1;
    for (int64_t lane = 0; lane < panel.line; ++lane) {
      const int64_t row = lane & period;
      maxima_[lane] = row < panel.rows ? statistics[2 * row] : kInfinity<T>;
      inverses_[lane] = row < panel.rows ? statistics[2 * row + 1] : 0;
    }
  }

  // They are summed as dW is, so the two cancel exactly where one key has all the weight.
  void find_means(const Panel& panel) {
    const int64_t columns = p_.value_depth;
    read_sheet(outputs_, p_.rows_of(p_.output, panel), panel, columns);
    if (panel.is_thin()) {
      multiply_keys(slopes_, Matrix(outputs_, columns), grads_, panel, {0, panel.width, 0},
                    columns);
      for (int64_t lane = 0; lane < panel.line; ++lane) {
        means_[lane] = slopes_[lane % panel.width * (panel.width + 1)];
      }
      return;
    }
    for (int64_t lane = 0; lane < panel.line; lane += kLanes<T>) {
      Vec<T> sum = T(0);
      for (int64_t i = lane; i < columns * panel.line; i += panel.line) {
        sum = fma(Vec<T>::load(outputs_ + i), Vec<T>::load(grads_ + i), sum);
      }
      sum.store(means_ + lane);
    }
  }

  // Turns scores into the weights that met the values, and dW into the scores' gradient.
  void differentiate(const Panel& panel, const Block& block) {
    const int64_t line = panel.line, count = lines_of(panel, block) * line;
    T *weights = weights_, *slopes = slopes_;
    std::fill(slopes + block.keys * panel.width, slopes + count, T(0));
    const T* factors = p_.state.present() ? scorer_.dropout_factors(block) : nullptr;
    const Exponential<T> exponential(boost_);
    const bool has_all_keys = p_.has_one_block(panel);
    const auto dropped = [factors](Vec<T> x, int64_t at) {
      return factors != nullptr ? x * Vec<T>::load(factors + at) : x;
    };
    for (int64_t lane = block.first_lane; lane < line; lane += kLanes<T>) {
      const Vec<T> offset = Vec<T>::load(maxima_ + lane), inverse = Vec<T>::load(inverses_ + lane);
      Vec<T> sum = T(0);
      for (int64_t first = lane; first < count; first += kLinesInStep * line) {
        Vec<T> x[kLinesInStep], part = T(0);
#pragma GCC unroll 4
        for (int i = 0; i < kLinesInStep; ++i) {
          x[i] = Vec<T>::load(weights + first + i * line) - offset;
        }
        exponential.apply(x);
#pragma GCC unroll 4
        for (int i = 0; i < kLinesInStep; ++i) {
          const int64_t at = first + i * line;
          const Vec<T> weight = x[i] * inverse;
          weight.store(weights + at);
          if (has_all_keys) part = fma(weight, dropped(Vec<T>::load(slopes + at), at), part);
        }
        sum = sum + part;
      }
      const Vec<T> mean = has_all_keys ? across_keys(panel, sum, std::plus()) * (1 / boost_)
                                       : Vec<T>::load(means_ + lane);
#pragma GCC unroll 2
      for (int64_t at = lane; at < count; at += line) {
        const Vec<T> weight = Vec<T>::load(weights + at);
        (weight * (dropped(Vec<T>::load(slopes + at), at) - mean)).store(slopes + at);
        if (factors != nullptr) dropped(weight, at).store(weights + at);
      }
    }
  }

  void write_mask_grad(const Panel& panel, const Block& block) {
    const Operand& grad = call_.out.mask_grad;
    const Heads target = p_.rows_of(grad, panel);
    const Matrix first = target.matrix.from(0, block.key);
    unboost(slopes_, block.keys * panel.width, 1);
    if (grad.sizes[grad.ndim - 2] == p_.queries) {
      return write_rows({first, target.step}, Matrix(slopes_, panel.width).transposed(), panel,
                        block.keys);
    }
    std::fill_n(weights_, panel.queries, T(1));
    for (int64_t head = 0; head < panel.heads; ++head) {
      PanelProduct<T> sums{.rows = block.keys,
                           .columns = 1,
                           .depth = panel.queries,
                           .a = slopes_ + head * panel.queries,
                           .a_row_stride = panel.width,
                           .a_depth_stride = 1,
                           .b = weights_,
                           .c = first.as<T>() + head * target.step,
                           .c_stride = 1};
      if (panel.query > 0) sums.accumulate();
      multiply_by_dots(sums);
    }
  }

  void unboost(T* values, int64_t count, double scale) {
    are_finite_ &= scale_values<T>(values, count, scale, 1 / boost_);
  }

  void write_keys(const Operand& grad, const Task& task, T* sums, int64_t columns, double scale) {
    const int64_t count = task.end_key - task.first_key;
    unboost(sums, count * columns, scale);
    copy_matrix(p_.keys_of(grad, task.group).from(task.first_key, 0), Matrix(sums, columns), count,
                columns);
  }

  const Problem& p_;
  const BackwardCall& call_;
  T boost_;
  bool are_finite_ = true;
  Room<T> room_;
  int64_t summed_keys_;
  Parts<T> parts_;
  Scorer<T> scorer_;
  T* weights_ = parts_.take(room_.scores);
  T* slopes_ = parts_.take(room_.scores);
  T* grads_ = parts_.take(room_.line * p_.value_depth);
  T* outputs_ = parts_.take(room_.line * p_.value_depth);
  T* query_sums_ = parts_.take(room_.line * p_.depth);
  T* grad_rows_ = parts_.take(room_.line * p_.value_depth);
  T* query_rows_ = parts_.take(room_.line * p_.depth);
  T* staged_keys_ = parts_.take(room_.keys * p_.depth);
  T* staged_values_ = parts_.take(room_.keys * p_.value_depth);
  T* key_sums_ = parts_.take(summed_keys_ * p_.depth);
  T* value_sums_ = parts_.take(summed_keys_ * p_.value_depth);
  alignas(64) T maxima_[kWidest<T>], inverses_[kWidest<T>], means_[kWidest<T>];
};

// A whole group takes five products. Groups that would leave threads idle are shared out instead,
// once by panels and once by keys, which takes seven. Every sum has the same order in both ways.
template <class T>
bool backward_with(T boost, const Problem& p, const BackwardCall& call) {
  const int64_t blocks = ceil_div(p.keys, kBlockKeys);
  const int64_t threads = thread_count(), left_over = p.groups % threads;
  const auto shared_time = [&](int products, int64_t each) {
    const int64_t rounds = ceil_div(left_over * each, threads);
    return static_cast<double>(products * rounds) / static_cast<double>(each);
  };
  const int64_t shared = shared_time(3, p.panels) + shared_time(4, blocks) < 5 ? left_over : 0;
  const int64_t whole = p.groups - shared;
  std::atomic<bool> all_finite = true;
  const auto run = [&](int64_t groups, int64_t each, int products, int64_t most_keys,
                       FunctionRef<Task(int64_t, int64_t)> task_at) {
    parallel_for(groups * each, p.grain(p.groups * each, products),
                 [&](int64_t begin, int64_t end) {
                   BackwardWorker<T> worker(p, call, boost, most_keys);
                   for (int64_t i = begin; i < end; ++i) {
                     if (!worker.run(task_at(i / each, p.balanced(i % each, each))))
                       all_finite = false;
                   }
                 });
  };
  run(whole, 1, 5, p.keys, [&](int64_t group, int64_t /*part*/) {
    return Task{group, 0, p.panels, 0, p.keys, true, true};
  });
  run(shared, p.panels, 3, 0, [&](int64_t group, int64_t panel) {
    return Task{whole + group, panel, panel + 1, 0, p.keys, true, false};
  });
  run(shared, blocks, 4, kBlockKeys, [&](int64_t group, int64_t block) {
    const int64_t key = block * kBlockKeys;
    return Task{whole + group, 0, p.panels, key, std::min(key + kBlockKeys, p.keys), false, true};
  });
  return all_finite;
}

template <class T>
void backward(const Problem& problem, const BackwardCall& call) {
  if (!backward_with(kBoost<T>, problem, call)) backward_with(T(1), problem, call);
}

}  // namespace
}  // namespace attention

void attention_backward(const CallOf<kernel::AttentionBackward>& call) {
  const attention::Problem problem(call.params, call.in, call.in.output);
  if (call.in.query.dtype == DType::Float64) {
    attention::backward<double>(problem, call);
  } else {
    attention::backward<float>(problem, call);
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
