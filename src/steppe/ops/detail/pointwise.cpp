#include "steppe/ops/detail/pointwise.h"

#include <algorithm>
#include <optional>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/math/density_list.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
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

DType working_dtype(const Pointwise& op, TensorRefs arguments) {
  const bool skips_first = op.promotion == Promotion::Selected;
  const DType dtype =
      common_dtype({arguments.data() + skips_first, arguments.size() - skips_first});
  if (op.promotion == Promotion::ToFloat && !is_floating(dtype)) return default_dtype();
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
  return dtype;
}

Tensor Pointwise::operator()(TensorRefs arguments) const {
  if (has_op_mode()) return call_in_mode(*this, *this, arguments);
  const DType dtype = working_dtype(*this, arguments);
  Tensor result =
      allocate_result(name, arguments, promotion == Promotion::ToBool ? DType::Bool : dtype);
  launch<kernel::Elementwise>({formula, dtype}, {result}, {arguments});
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
  launch<kernel::Elementwise>({formula, dtype}, {target}, {sources});
  if (reads) {
    record_call(*this, target, sources, *reads);
    rewrite_grad_fn(target);
  }
  return target;
}

}  // namespace steppe::detail
