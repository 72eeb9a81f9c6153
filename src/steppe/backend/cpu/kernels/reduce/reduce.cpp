#include "steppe/backend/calls/reduce.h"

#include <algorithm>
#include <cmath>

#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/reduce/reduce_pass.h"
#include "steppe/backend/cpu/kernels/simd/vec_gradual.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

struct Operands {
  const Operand &source, &centre, &values, &positions;
};

// The operands of the plan over the kept dimensions.
enum KeptOperand : std::uint8_t { kSource, kValues, kPositions, kCentre, kKeptOperands };

bool is_reduced(const ReduceParams& params, int dim) { return (params.dim_mask >> dim & 1) != 0; }
bool is_extreme(const ReduceParams& params) { return params.reduction >= Reduction::Max; }

// For an extreme, the narrowest type that holds every value and every position exactly.
DType accumulator_type(const ReduceParams& params, const Operands& operands) {
  // Every factor adds a whole rounding error, which no order of multiplying avoids.
  constexpr int64_t kMostSingleFactors = 32768;
  if (params.reduction == Reduction::Product && is_floating(operands.values.dtype) &&
      operands.source.numel > kMostSingleFactors * operands.values.numel) {
    return DType::Float64;
  }
  if (!is_extreme(params)) return compute_type(operands.values.dtype);
  const DType dtype = operands.source.dtype;
  if (element_size(dtype) == 8) return dtype;
  if (!operands.positions.present()) {
    if (is_bool_or_uint8(dtype)) return DType::UInt8;
  } else if (operands.source.numel > operands.positions.numel << 24) {
    return DType::Float64;
  }
  return dtype == DType::Int32 ? DType::Float64 : DType::Float32;
}

template <class T, class F>
HWY_INLINE void update(T* totals, int64_t count, const F& f) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) f(Vec<T>::load(totals + i)).store(totals + i);
  if (i < count) f(Vec<T>::load_first(totals + i, count - i)).store_first(totals + i, count - i);
}

template <class T>
void divide(T* totals, int64_t count, T divisor) {
  if constexpr (std::is_same_v<T, float>) {
    if (count > kLanes<T> && should_widen()) {
      return update(totals, count,
                    [divisor](Vec<T> total) { return gradual::div(total, divisor); });
    }
  }
  // Short axes have many totals, and the reciprocal of a power of two is exact.
  if (divisor == 2 || divisor == 4 || divisor == 8) {
    return update(totals, count,
                  [share = Vec<T>(1 / divisor)](Vec<T> total) { return total * share; });
  }
  update(totals, count, [divisor](Vec<T> total) { return total / divisor; });
}

// Turns sums into results.
void finish(const ReduceParams& params, void* totals, DType type, int64_t count) {
  if (params.reduction == Reduction::Norm) {
    const auto root = [](auto total) { return sqrt(total); };
    if (type == DType::Float64) return update(static_cast<double*>(totals), count, root);
    return update(static_cast<float*>(totals), count, root);
  }
  if (params.divisor == 1 || !is_floating(type) || is_extreme(params)) return;
  if (type == DType::Float64) return divide(static_cast<double*>(totals), count, params.divisor);
  divide(static_cast<float*>(totals), count, static_cast<float>(params.divisor));
}

// A small row-major source whose leading or trailing dimensions are reduced is a single block.
bool reduce_small(const ReduceParams& params, const Operands& operands, const Reducer& reducer) {
  const Operand &source = operands.source, &values = operands.values;
  if (source.numel > 8192 || operands.positions.present() || operands.centre.present() ||
      !same_bits(source.dtype, reducer.type) || values.dtype != source.dtype ||
      !is_row_major(source) || !is_row_major(values)) {
    return false;
  }
  const int64_t count = values.numel;
  int64_t terms = 1;
  bool leading = true, trailing = true, seen_kept = false;
  for (int dim = 0; dim < source.ndim; ++dim) {
    if (source.sizes[dim] == 1) continue;
    if (is_reduced(params, dim)) {
      terms *= source.sizes[dim];
      leading &= !seen_kept;
    } else {
      seen_kept = true;
      trailing &= terms == 1;
    }
  }
  if (trailing && (terms >= 8 || count <= 32 || reducer.type != DType::UInt8)) {
    reducer.along_rows(values.data, {source.data, terms, count, terms}, nullptr);
  } else if (leading) {
    reducer.down_columns(values.data, {source.data, count, terms, count}, nullptr);
  } else {
    return false;
  }
  finish(params, values.data, reducer.type, count);
  return true;
}

void fill_with_identity(const ReduceParams& params, const Operand& values) {
  double identity = params.reduction == Reduction::Product ? 1 : 0;
  if (is_floating(values.dtype)) identity /= params.divisor;
  copy_operand(values, {.data = &identity, .numel = 1, .ndim = 0, .dtype = DType::Float64});
}

LoopPlan plan_kept(const ReduceParams& params, const Operands& operands) {
  const Operand& source = operands.source;
  LoopPlan plan(kKeptOperands);
  int from_last = 0;
  for (int dim = source.ndim - 1; dim >= 0; --dim) {
    if (!is_reduced(params, dim)) {
      plan.add_axis(source.sizes[dim],
                    {source.strides[dim], broadcast_stride(operands.values, from_last),
                     broadcast_stride(operands.positions, from_last),
                     broadcast_stride(operands.centre, from_last)});
    }
    if (!is_reduced(params, dim) || params.keepdim) ++from_last;
  }
  plan.simplify();
  return plan;
}

// In row-major order, which positions count in, or else in the order of memory.
LoopPlan plan_reduced(const ReduceParams& params, const Operand& source, bool row_major) {
  LoopPlan plan(2);
  for (int dim = source.ndim - 1; dim >= 0; --dim) {
    if (!is_reduced(params, dim)) continue;
    const int64_t stride = source.strides[dim];
    plan.add_axis(source.sizes[dim], {row_major ? plan.numel() : stride, stride});
  }
  plan.simplify();
  return plan;
}

// One of the kept plan's operands, as a dense array in the plan's order. That is the operand's own
// memory where its layout and dtype allow.
class DenseArray {
 public:
  DenseArray(const Operand& operand, const LoopPlan& plan, KeptOperand which, DType type)
      : operand_(operand),
        plan_(plan),
        which_(which),
        type_(type),
        borrowed_(can_borrow()),
        buffer_(borrowed_ ? 0 : plan.numel() * element_size(type)) {}

  void* data() const { return borrowed_ ? operand_.data : buffer_.data(); }
  void read() const { transfer(false); }
  void write() const { transfer(true); }

 private:
  bool can_borrow() const {
    if (!operand_.present() || operand_.dtype != type_) return false;
    int64_t expected = 1;
    for (int axis = 0; axis < plan_.rank(); expected *= plan_.size(axis++)) {
      if (plan_.stride(axis, which_) != expected) return false;
    }
    return true;
  }

  void transfer(bool outwards) const {
    if (borrowed_ || !operand_.present()) return;
    const int rank = plan_.rank();
    int64_t sizes[kMaxDims], strides[kMaxDims], dense_strides[kMaxDims], count = 1;
    for (int axis = 0, dim = rank - 1; axis < rank; ++axis, --dim) {
      sizes[dim] = plan_.size(axis);
      strides[dim] = plan_.stride(axis, which_);
      dense_strides[dim] = count;
      count *= sizes[dim];
    }
    const Operand own = {operand_.data, sizes, strides, count, rank, operand_.dtype};
    const Operand dense = {buffer_.data(), sizes, dense_strides, count, rank, type_};
    copy_operand(outwards ? own : dense, outwards ? dense : own);
  }

  const Operand& operand_;
  const LoopPlan& plan_;
  KeptOperand which_;
  DType type_;
  bool borrowed_;
  Scratch<std::byte> buffer_;
};

// Positions take a second pass, which looks for the first match of each extreme.
void find_positions(const ReduceParams& params, const Operands& operands, const LoopPlan& kept,
                    const void* extremes, DType type) {
  const LoopPlan reduced = plan_reduced(params, operands.source, true);
  const DenseArray places(operands.positions, kept, kPositions, type);
  run_pass({first_match_reducer(type), operands.source, kept, reduced, true}, places.data(),
           extremes, [](void* /*places*/, int64_t /*count*/) {});
  places.write();
}

[[gnu::noinline]] void reduce_planned(const ReduceParams& params, const Operands& operands,
                                      const Reducer& reducer) {
  const LoopPlan kept = plan_kept(params, operands);
  const LoopPlan reduced = plan_reduced(params, operands.source, false);
  const ReducePass pass = {reducer, operands.source, kept, reduced, false};
  const DenseArray totals(operands.values, kept, kValues, reducer.type);
  const auto finish_tile = [&](void* complete, int64_t count) {
    finish(params, complete, reducer.type, count);
  };
  if (operands.centre.present()) {
    const DenseArray centres(operands.centre, kept, kCentre, reducer.type);
    centres.read();
    run_pass(pass, totals.data(), centres.data(), finish_tile);
  } else {
    run_pass(pass, totals.data(), nullptr, finish_tile);
  }
  totals.write();
  if (operands.positions.present()) {
    find_positions(params, operands, kept, totals.data(), reducer.type);
  }
}

void reduce_in(DType type, const ReduceParams& params, const Operands& operands) {
  const Reducer& reducer = reducer_for(params.reduction, type);
  if (!reduce_small(params, operands, reducer)) reduce_planned(params, operands, reducer);
}

// Tries float32 first, flushed so that tiny squares cost nothing. The flags tell if any square was
// lost, and the results whether that matters.
void norm_of_floats(const ReduceParams& params, const Operands& operands) {
  constexpr int64_t kLeastFlushed = 256;  // fewer elements do not repay the change of mode
  const Operand& values = operands.values;
  bool underflowed = false;
  {
    const Flush least = operands.source.numel >= kLeastFlushed ? Flush::Results : Flush::None;
    const FlushScope mode(std::max(least, flush_mode()));
    clear_subnormal_flags();
    reduce_in(DType::Float32, params, operands);
    underflowed = met_subnormals();
  }
  const auto terms = static_cast<float>(operands.source.numel / values.numel);
  const float least = underflowed ? 0x1p-50F * std::sqrt(terms) : 0;
  bool is_lost = false;
  update(values.as<float>(), values.numel, [&](Vec<float> norm) {
    is_lost |= any((norm < least) | isinf(norm));
    return norm;
  });
  if (is_lost) reduce_in(DType::Float64, params, operands);
}

}  // namespace

void reduce(const CallOf<kernel::Reduce>& call) {
  const auto& params = call.params;
  const Operands operands{call.in.source, call.in.centre, call.out.values, call.out.positions};
  if (operands.source.numel == 0) {
    if (!is_extreme(params)) fill_with_identity(params, operands.values);
    return;
  }
  if (params.reduction == Reduction::Norm && operands.values.dtype == DType::Float32) {
    return norm_of_floats(params, operands);
  }
  reduce_in(accumulator_type(params, operands), params, operands);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
