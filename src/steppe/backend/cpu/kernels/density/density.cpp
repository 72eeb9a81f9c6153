// Both density kernels. A term is worked out once if its operands are constant, into a table if
// they repeat, and otherwise a chunk at a time.
#include "steppe/backend/calls/density.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/density/density_blocks.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Elements whose operands and terms fit L1 together.
constexpr int64_t kChunk = 512;
// Of a term or the rest of a density, in memory-bound passes.
constexpr int64_t kPartCost = 4;
constexpr int64_t kVaries = -1;

bool is_constant(const Operand& operand) {
  for (int dim = 0; dim < operand.ndim; ++dim) {
    if (operand.strides[dim] != 0 && operand.sizes[dim] != 1) return false;
  }
  return true;
}

// The operand over other sizes, along each of which it either lies or repeats.
Operand spread(const Operand& operand, const Dims& sizes, Dims& strides) {
  Operand result = operand;
  result.ndim = static_cast<int>(sizes.size());
  result.numel = 1;
  for (int dim = 0; dim < result.ndim; ++dim) {
    strides.push_back(broadcast_stride(operand, result.ndim - 1 - dim));
    result.numel *= sizes[dim];
  }
  result.sizes = sizes.data();
  result.strides = strides.data();
  return result;
}

// A call of either kernel.
struct DensityCall {
  const DensityParams& params;
  List<Operand> outputs, operands;
  const Operand* grad;  // null in the forward kernel
};

template <class T>
class DensityRun {
 public:
  // `shape` is an output, or if there is none, an input at the size of them all.
  DensityRun(const DensityCall& call, const Operand& shape)
      : params_(call.params),
        block_(density_block<T>(params_.density, call.grad != nullptr)),
        outputs_(call.outputs),
        shape_(shape),
        has_value_(call.operands[0].present()) {
    // Parts of a density read some streams that they then do not use.
    hn::Store(hn::Zero(Tag<T>()), Tag<T>(), constants_[kStreamCount]);
    std::fill_n(streams_, kStreamCount, Stream<T>{constants_[kStreamCount], 0});
    for (std::size_t k = 0; k < call.operands.size(); ++k) {
      add_input(static_cast<int>(k), call.operands[k]);
    }
    if (call.grad) add_input(kGradStream, *call.grad);
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      if (!outputs_[k].present()) continue;
      wanted_ |= 1U << k;
      is_direct_ &= is_block(outputs_[k]);
    }
    for (std::size_t i = 0; i < block_.terms.size(); ++i) {
      if (block_.terms[i].slopes & wanted_) add_term(static_cast<int>(i));
    }
  }

  void run() {
    if (is_direct_) return run_direct();
    if (shape_.numel > kChunk || !outputs_are_row_major()) return run_planned();
    run_staged();
  }

 private:
  static constexpr DType kType = dtype_of<T>;

  struct Varying {
    int stream;
    const Operand* operand;
  };

  bool is_block(const Operand& operand) const {
    return operand.dtype == kType && operand.numel == shape_.numel && is_row_major(operand);
  }

  bool outputs_are_row_major() const {
    return std::ranges::all_of(outputs_, [](const Operand& out) { return is_row_major(out); });
  }

  void add_input(int stream, const Operand& input) {
    if (!input.present()) return;
    if (!is_constant(input)) {
      varying_[varying_count_++] = {stream, &input};
      streams_[stream].index_mask = kVaries;
      is_direct_ &= is_block(input);
      return;
    }
    if (input.dtype == kType) {
      hn::Store(hn::Set(Tag<T>(), *input.as<T>()), Tag<T>(), constants_[stream]);
    } else {
      convert(constants_[stream], kType, 1, input.data, input.dtype, 0, kLanes<T>);
    }
    streams_[stream].data = constants_[stream];
  }

  void add_term(int i) {
    const TermBlock<T>& term = block_.terms[i];
    if (streams_[term.a].repeats() && streams_[term.b].repeats()) {
      T* constant = constants_[kFirstTermStream + i];
      term.run(constant, streams_[term.a], streams_[term.b], kLanes<T>);
      streams_[kFirstTermStream + i].data = constant;
    } else {
      chunked_terms_ |= 1U << i;
    }
  }

  int64_t cost() const { return kPartCost * (1 + __builtin_popcount(chunked_terms_)); }

  // `blocks` has the elements of each varying input, and `results` the room for each output.
  void run_block(const void* const* blocks, T* const* results, int64_t begin, int64_t end) const {
    alignas(64) T terms[math::kMaxTerms][kChunk];
    Stream<T> streams[kStreamCount];
    std::copy_n(streams_, kStreamCount, streams);
    for (int64_t first = begin; first < end; first += kChunk) {
      const int64_t count = std::min(kChunk, end - first);
      for (int v = 0; v < varying_count_; ++v) {
        streams[varying_[v].stream] = {static_cast<const T*>(blocks[v]) + first, kVaries};
      }
      if (params_.validate) validate_block(params_.density, has_value_ ? ~0U : ~1U, streams, count);
      if (wanted_ == 0) continue;
      for (unsigned left = chunked_terms_; left != 0; left &= left - 1) {
        const int i = __builtin_ctz(left);
        const TermBlock<T>& term = block_.terms[i];
        term.run(terms[i], streams[term.a], streams[term.b], count);
        streams[kFirstTermStream + i] = {terms[i], kVaries};
      }
      T* out[kMaxDensityOperands];
      for (int k = 0; k < kMaxDensityOperands; ++k) {
        out[k] = results[k] ? results[k] + first : nullptr;
      }
      block_.run(out, streams, count);
    }
  }

  void run_direct() const {
    const void* blocks[kStreamCount];
    T* results[kMaxDensityOperands] = {};
    for (int v = 0; v < varying_count_; ++v) blocks[v] = varying_[v].operand->data;
    for (std::size_t k = 0; k < outputs_.size(); ++k) results[k] = outputs_[k].template as<T>();
    if (shape_.numel <= kChunk) return run_block(blocks, results, 0, shape_.numel);
    const int64_t chunks = ceil_div(shape_.numel, kChunk);
    parallel_for(chunks, grain_for(kChunk * cost()), [&](int64_t begin, int64_t end) {
      run_block(blocks, results, begin * kChunk, std::min(end * kChunk, shape_.numel));
    });
  }

  // A single chunk needs no plan.
  [[gnu::noinline]] void run_staged() const {
    constexpr int64_t kRoom = kChunk + 64 / sizeof(T);
    alignas(64) T staged[kFirstTermStream][kRoom], unconverted[kMaxDensityOperands][kRoom];
    const void* blocks[kStreamCount];
    T* results[kMaxDensityOperands] = {};
    for (int v = 0; v < varying_count_; ++v) {
      const Operand& input = *varying_[v].operand;
      blocks[v] = is_block(input) ? input.data : staged[v];
      if (blocks[v] == staged[v]) stage_small(staged[v], kType, input, shape_);
    }
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      if (!outputs_[k].present()) continue;
      results[k] = outputs_[k].dtype == kType ? outputs_[k].template as<T>() : unconverted[k];
    }
    run_block(blocks, results, 0, shape_.numel);
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      if (results[k] != unconverted[k]) continue;
      convert(outputs_[k].data, outputs_[k].dtype, results[k], kType, shape_.numel);
    }
  }

  const Operand* varying_operand(int stream) const {
    for (int v = 0; v < varying_count_; ++v) {
      if (varying_[v].stream == stream) return varying_[v].operand;
    }
    return nullptr;
  }

  // The sizes of the shape, with 1 wherever both of the term's operands repeat.
  Dims distinct_sizes(const TermBlock<T>& term) const {
    Dims sizes(shape_.ndim, 1);
    for (const Operand* operand : {varying_operand(term.a), varying_operand(term.b)}) {
      for (int dim = 0; operand && dim < shape_.ndim; ++dim) {
        if (broadcast_stride(*operand, shape_.ndim - 1 - dim) != 0) sizes[dim] = shape_.sizes[dim];
      }
    }
    return sizes;
  }

  void fill_table(const TermBlock<T>& term, const Operand& table, const Dims& sizes) const {
    Operand operands[3] = {table};
    Dims strides[2];
    int places[2] = {};
    std::size_t count = 1;
    for (const int side : {0, 1}) {
      const Operand* operand = varying_operand(side == 0 ? term.a : term.b);
      if (!operand) continue;
      places[side] = static_cast<int>(count);
      operands[count++] = spread(*operand, sizes, strides[side]);
    }
    const DType types[] = {kType, kType, kType};
    const auto body = [&](void* const* blocks, int64_t length) {
      alignas(64) T values[kChunk];
      for (int64_t first = 0; first < length; first += kChunk) {
        const auto stream = [&](int side, int own) {
          if (places[side] == 0) return streams_[own];
          return Stream<T>{static_cast<const T*>(blocks[places[side]]) + first, kVaries};
        };
        const int64_t n = std::min(kChunk, length - first);
        term.run(values, stream(0, term.a), stream(1, term.b), n);
        std::copy_n(values, n, static_cast<T*>(blocks[0]) + first);
      }
    };
    for_each_block({operands, count}, {types, count}, 1, kPartCost, body);
  }

  [[gnu::noinline]] void run_planned() {
    Dims sizes[math::kMaxTerms], strides[math::kMaxTerms];
    Operand tables[math::kMaxTerms];
    int64_t total = 0;
    for (int i = 0; i < math::kMaxTerms; ++i) {
      if (!(chunked_terms_ >> i & 1)) continue;
      sizes[i] = distinct_sizes(block_.terms[i]);
      const int64_t count = checked_numel("log_prob", sizes[i]);
      if (count == shape_.numel) continue;
      strides[i] = contiguous_strides(sizes[i]);
      tables[i] = {nullptr, sizes[i].data(), strides[i].data(), count, shape_.ndim, kType};
      total += count;
    }
    const Scratch<T> memory(total);
    T* next = memory.data();
    for (int i = 0; i < math::kMaxTerms; ++i) {
      if (!tables[i].present()) continue;
      tables[i].data = next;
      next += tables[i].numel;
      fill_table(block_.terms[i], tables[i], sizes[i]);
      varying_[varying_count_++] = {kFirstTermStream + i, &tables[i]};
      chunked_terms_ &= ~(1U << i);
    }
    run_over_tiles();
  }

  void run_over_tiles() const {
    SmallVector<Operand, kMaxDensityOperands + kStreamCount> operands;
    for (const Operand& output : outputs_) {
      if (output.present()) operands.push_back(output);
    }
    const int output_count = static_cast<int>(operands.size());
    // The first operand gives the plan its shape.
    if (output_count == 0) operands.push_back(shape_);
    const std::size_t first_input = operands.size();
    for (int v = 0; v < varying_count_; ++v) operands.push_back(*varying_[v].operand);
    const SmallVector<DType, 16> types(operands.size(), kType);
    for_each_block(operands, types, output_count, cost(), [&](void* const* blocks, int64_t count) {
      T* results[kMaxDensityOperands] = {};
      for (int k = 0, given = 0; k < kMaxDensityOperands; ++k) {
        if (wanted_ >> k & 1) results[k] = static_cast<T*>(blocks[given++]);
      }
      run_block(blocks + first_input, results, 0, count);
    });
  }

  // For each stream that repeats, and then zeros.
  alignas(64) T constants_[kStreamCount + 1][kLanes<T>];
  const DensityParams& params_;
  const DensityBlock<T>& block_;
  std::span<const Operand> outputs_;
  const Operand& shape_;
  bool has_value_;
  Stream<T> streams_[kStreamCount];
  Varying varying_[kStreamCount];
  int varying_count_ = 0;
  unsigned wanted_ = 0;         // a bit for each output that is present
  unsigned chunked_terms_ = 0;  // a bit for each term that is worked out a chunk at a time
  bool is_direct_ = true;       // whether nothing needs staging
};

void run_density(const DensityCall& call, const Operand& shape) {
  if (shape.numel == 0) return;
  if (call.params.dtype == DType::Float64) {
    DensityRun<double>(call, shape).run();
  } else {
    DensityRun<float>(call, shape).run();
  }
}

}  // namespace

void density_forward(const CallOf<kernel::DensityForward>& call) {
  const DensityCall forward{call.params, {&call.out.log_prob, 1}, call.in.operands, nullptr};
  if (call.out.log_prob.present()) return run_density(forward, call.out.log_prob);
  Dims sizes, strides;
  for (const Operand& input : call.in.operands) {
    if (!input.present()) continue;
    if (input.numel == 0) return;
    if (!is_constant(input)) broadcast_into("log_prob", sizes, input.size_list());
  }
  run_density(forward, spread(call.in.operands[1], sizes, strides));
}

void density_backward(const CallOf<kernel::DensityBackward>& call) {
  const auto first = std::ranges::find_if(call.out.grads, &Operand::present);
  if (first == call.out.grads.end()) return;
  run_density({call.params, call.out.grads, call.in.operands, &call.in.grad}, *first);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
