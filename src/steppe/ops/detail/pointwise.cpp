#include "steppe/ops/detail/pointwise.h"

#include <algorithm>
#include <optional>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/math/density_list.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/complex_support.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::detail {
namespace {

using Arguments = SmallVector<TensorRef, kMaxArity>;

class PointwiseNode final : public Node {
 public:
  explicit PointwiseNode(const Pointwise& op) : Node(op.node_name), gradient_(op.gradient) {}
  void apply(Backward& backward) override { gradient_(backward); }

 private:
  void (*gradient_)(Backward&);
};

class HolomorphicNode final : public Node {
 public:
  explicit HolomorphicNode(const Pointwise& op) : Node(op.node_name), gradient_(op.gradient) {}
  void apply(Backward& backward) override {
    give_holomorphic(backward, [this](Backward& b) { gradient_(b); });
  }

 private:
  void (*gradient_)(Backward&);
};

// A formula that is listed here must be holomorphic, or have no gradient.
ComplexFormula complex_formula(const Pointwise& op, DType dtype) {
  switch (op.formula) {
#define STEPPE_CASE(name, arity) \
  case Formula::name: return ComplexFormula::name;
    STEPPE_EXTENDED_FORMULAS(STEPPE_CASE)
#undef STEPPE_CASE
    case Formula::weighted_mul: return ComplexFormula::mul;
    case Formula::weighted_div: return ComplexFormula::div;
    default: refuse_dtype(op.name, dtype);
  }
}

// Whether it gives the same bits for uint64 as for int64.
bool ignores_sign(Formula formula) {
  using enum Formula;
  constexpr Formula kFormulas[] = {add,        sub,         mul,       add_scaled,  square,
                                   eq,         ne,          where,     bitwise_not, bitwise_and,
                                   bitwise_or, bitwise_xor, left_shift};
  return std::ranges::count(kFormulas, formula) > 0;
}

[[gnu::noinline]] void run_lowered(const Pointwise& op, DType dtype, const Tensor& result,
                                   TensorRefs arguments) {
  if (is_complex(dtype)) {
    return launch_complex(op.name, {complex_formula(op, dtype), dtype}, result, arguments);
  }
  if (dtype == DType::UInt64 && !ignores_sign(op.formula)) refuse_dtype(op.name, dtype);
  launch<kernel::Elementwise>({op.formula, DType::Int64}, {result}, {arguments});
}

void run_formula(const Pointwise& op, DType dtype, const Tensor& result, TensorRefs arguments) {
  if (needs_lowering(dtype)) [[unlikely]]
    return run_lowered(op, dtype, result, arguments);
  launch<kernel::Elementwise>({op.formula, dtype}, {result}, {arguments});
}

// The precision is that of the highest rank among the floating and complex arguments.
[[gnu::noinline]] DType common_complex_dtype(TensorRefs arguments) {
  DType dtype = DType::Complex64;
  int best = -1;
  for (const Tensor& argument : arguments) {
    const int rank = argument.dim() > 0 ? 2 : argument.impl().is_number ? 0 : 1;
    if (!is_differentiable(argument.dtype()) || rank < best) continue;
    const DType own = to_complex(rank == 0 ? default_dtype() : argument.dtype());
    dtype = rank > best ? own : promote_types(dtype, own);
    best = rank;
  }
  return dtype;
}

DType working_dtype(const Pointwise& op, TensorRefs arguments) {
  const bool skips_first = op.promotion == Promotion::Selected;
  const DType dtype =
      common_dtype({arguments.data() + skips_first, arguments.size() - skips_first});
  if (op.promotion == Promotion::ToFloat && !is_differentiable(dtype)) return default_dtype();
  if (op.promotion == Promotion::NoBool && dtype == DType::Bool) {
    fail<ErrorKind::NotImplemented>(op.name, ": not defined for bool tensors");
  }
  if (op.promotion == Promotion::Bits && is_floating(dtype)) {
    fail<ErrorKind::NotImplemented>(op.name, ": expected integer or bool tensors, but got ", dtype);
  }
  return dtype;
}

// The operand's strides in a result of these sizes: zero where it is broadcast.
Dims broadcast_strides(const TensorImpl& operand, IntList sizes) {
  Dims strides(sizes.size(), 0);
  const std::size_t added = sizes.size() - operand.sizes.size();
  for (std::size_t d = 0; d < operand.sizes.size(); ++d) {
    if (operand.sizes[d] == sizes[added + d]) strides[added + d] = operand.strides[d];
  }
  return strides;
}

bool share_dense_layout(IntList sizes, TensorRefs arguments) {
  const IntList strides = arguments[0]->strides();
  for (const Tensor& argument : arguments) {
    if (argument.sizes() != sizes || argument.strides() != strides) return false;
  }
  return is_dense(sizes, strides);
}

Tensor allocate_result(const char* op, TensorRefs arguments, DType dtype) {
  IntList sizes;
  Dims widened;
  Device device;
  bool contiguous = true;
  for (const Tensor& argument : arguments) {
    const TensorImpl& impl = argument.impl();
    contiguous &= impl.contiguous;
    if (device.is_cpu()) device = impl.device;
    if (sizes.empty()) {
      sizes = impl.sizes;
    } else if (!broadcasts_to(impl.sizes, sizes)) {
      widened = Dims(sizes);
      broadcast_into(op, widened, impl.sizes);
      sizes = widened;
    }
  }
  if (contiguous) return allocate(sizes, dtype, device);
  if (share_dense_layout(sizes, arguments)) {
    return allocate(sizes, arguments[0]->strides(), dtype, device);
  }
  return allocate(sizes, strides_following_operands(sizes, arguments), dtype, device);
}

// Nothing if no gradient is wanted; else the union of what the wanted gradients read.
std::optional<unsigned> needed_reads(const Pointwise& op, TensorRefs arguments) {
  std::optional<unsigned> reads;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i]->requires_grad()) reads = reads.value_or(0) | op.reads[i];
  }
  return reads && op.gradient && is_grad_enabled() ? reads : std::nullopt;
}

bool reads_argument(unsigned reads, std::size_t index) { return (reads & (kFirst << index)) != 0; }

// A gradient finds an argument by its place, so one that it does not read is saved as undefined.
void record_call(const Pointwise& op, const Tensor& result, TensorRefs arguments, unsigned reads) {
  std::size_t count = arguments.size();
  while (count > 0 && !reads_argument(reads, count - 1)) --count;
  Arguments saved;
  if (reads & kResult) saved.emplace_back(result);
  for (std::size_t i = 0; i < count; ++i) {
    saved.emplace_back(saved_if(reads_argument(reads, i), arguments[i]));
  }
  // A gradient that reads no values has real slopes, and needs no conjugate.
  if (is_complex(result.dtype()) && reads != kNothing && op.formula != Formula::where)
      [[unlikely]] {
    return connect(make_ref<HolomorphicNode>(op), {result}, arguments, saved);
  }
  connect(make_ref<PointwiseNode>(op), {result}, arguments, saved);
}

}  // namespace

Dims strides_following_operands(IntList sizes, TensorRefs operands) {
  constexpr std::size_t kMostOperands = std::max<int>(kMaxArity, kMaxDensityOperands);
  Dims strides[kMostOperands];
  for (std::size_t i = 0; i < operands.size(); ++i) {
    strides[i] = broadcast_strides(operands[i]->impl(), sizes);
  }
  return strides_following(sizes, {strides, operands.size()});
}

DType common_dtype(TensorRefs arguments) {
  DType dtype = DType::Bool;
  int best = -1;
  for (const Tensor& argument : arguments) {
    const TensorImpl& impl = argument.impl();
    const int rank = !impl.sizes.empty() ? 2 : impl.is_number ? 0 : 1;
    const DType own = rank == 0 && is_floating(impl.dtype) ? default_dtype() : impl.dtype;
    const int score = 3 * static_cast<int>(category(own)) + rank;
    if (score > best) {
      best = score;
      dtype = own;
    } else if (score == best && own != dtype) {
      dtype = promote_types(dtype, own);
    }
  }
  return is_complex(dtype) ? common_complex_dtype(arguments) : dtype;
}

Tensor compute_complex(const char* op, ComplexParams params, DType dtype, TensorRefs arguments) {
  Tensor result = allocate_result(op, arguments, dtype);
  launch_complex(op, params, result, arguments);
  return result;
}

Tensor Pointwise::operator()(TensorRefs arguments) const {
  if (has_op_mode()) return call_in_mode(*this, *this, arguments);
  const DType dtype = working_dtype(*this, arguments);
  Tensor result =
      allocate_result(name, arguments, promotion == Promotion::ToBool ? DType::Bool : dtype);
  run_formula(*this, dtype, result, arguments);
  if (const auto reads = needed_reads(*this, arguments))
    record_call(*this, result, arguments, *reads);
  return result;
}

Tensor Pointwise::into(const Tensor& target, TensorRefs arguments) const {
  const DType dtype = working_dtype(*this, arguments);
  if (category(dtype) > category(target.dtype())) {
    fail(name, "_: result type ", dtype, " can't be cast to the target's type ", target.dtype());
  }
  const std::optional<unsigned> reads = needed_reads(*this, arguments);
  check_writable(name, target, reads.has_value());

  Tensor copies[kMaxArity];
  Arguments sources;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Tensor& argument = arguments[i];
    if (!broadcasts_to(argument.sizes(), target.sizes())) {
      fail(name, "_: shape ", argument.sizes(), " does not broadcast to the target's shape ",
           target.sizes());
    }
    // An element may be read and then written in its own place, unless a gradient needs it later.
    const bool kept = reads_argument(reads.value_or(0), i);
    const bool in_danger =
        argument.is_same(target)
            ? kept
            : may_overlap(target, argument) && (kept || !same_elements(target, argument));
    if (in_danger) copies[i] = clone(argument);
    sources.emplace_back(in_danger ? copies[i] : argument);
  }
  run_formula(*this, dtype, target, sources);
  if (reads) {
    record_call(*this, target, sources, *reads);
    rewrite_grad_fn(target);
  }
  return target;
}

}  // namespace steppe::detail
