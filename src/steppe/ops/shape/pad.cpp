// Padding and flipping. The CPU does each in one pass, and other devices by copies between parts.
#include "steppe/ops/shape/pad.h"

#include <algorithm>
#include <utility>

#include "steppe/backend/calls/index.h"
#include "steppe/backend/calls/remap.h"
#include "steppe/core/function_ref.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

constexpr Op kFlip{"flip", "FlipBackward0"};
constexpr Op kPad{"pad", "PadBackward0"};

struct Margin {
  int dim;
  int64_t before, after;
};
using Margins = SmallVector<Margin, 3>;

// A pass on the CPU reverses several dimensions. Elsewhere each goes through a falling index.
Tensor reversed(const Tensor& input, std::uint64_t dims) {
  Tensor result = input;
  RemapParams pass{Rule::Reverse};
  const auto finish_pass = [&] {
    const Tensor source = std::exchange(result, allocate_like(input));
    launch<kernel::Remap>(std::exchange(pass, RemapParams{Rule::Reverse}), {result}, {source});
  };
  for (int dim = 0; dim < input.dim(); ++dim) {
    if ((dims >> dim & 1) == 0 || input.size(dim) < 2) continue;
    if (has_kernel<kernel::Remap>(input)) {
      pass.add({dim});
      if (pass.count == RemapParams::kMaxAxes) finish_pass();
      continue;
    }
    const Tensor index =
        arange(input.size(dim) - 1, -1, -1, {.dtype = DType::Int64, .device = input.device()});
    const Tensor source = std::exchange(result, allocate_like(input));
    launch<kernel::IndexSelect>({dim, false, false}, {result}, {source, index});
  }
  if (pass.count > 0) finish_pass();
  return result;
}

Tensor flip_dims(const Tensor& input, std::uint64_t dims) {
  Tensor result;
  {
    const NoGrad no_grad;
    result = reversed(input, dims);
    if (result.is_same(input)) result = clone(input);
  }
  if (wants_grad(input)) {
    record(kFlip.node_name, {result}, {input}, {},
           [dims](Backward& b) { b.give(0, flip_dims(b.grad(), dims)); });
  }
  return result;
}

Tensor trimmed(Tensor tensor, const Margins& margins) {
  for (const auto& [dim, before, after] : margins) {
    tensor = narrow(tensor, dim, before, tensor.size(dim) - before - after);
  }
  return tensor;
}

Tensor allocate_resized(const Tensor& model, const Margins& margins, int64_t sign,
                        bool channels_last) {
  Dims sizes(model.sizes());
  for (const auto& [dim, before, after] : margins) sizes[dim] += sign * (before + after);
  return allocate(sizes, channels_last, model.dtype(), model.device());
}

Tensor pad_with_value(const Tensor& input, const Margins& margins, const Tensor& value,
                      bool channels_last) {
  Tensor result = allocate_resized(input, margins, 1, channels_last);
  {
    const NoGrad no_grad;
    copy_(trimmed(result, margins), input);
    for (const auto& [dim, before, after] : margins) {
      if (before > 0) copy_(narrow(result, dim, 0, before), value);
      if (after > 0) copy_(narrow(result, dim, result.size(dim) - after, after), value);
    }
  }
  if (wants_grad(input)) {
    record("ConstantPadNdBackward0", {result}, {input}, {},
           [margins](Backward& b) { b.give(0, trimmed(b.grad(), margins)); });
  }
  return result;
}

// Gets a part of the padded tensor, the part of the plain one that it repeats, and the dimensions
// along which the two run in opposite directions.
using RegionVisitor = FunctionRef<void(const Tensor&, const Tensor&, std::uint64_t)>;

// Visits the middle first, then each side, edge and corner.
void for_each_region(const Tensor& padded, const Tensor& plain, std::span<const Margin> margins,
                     PadMode mode, std::uint64_t mirrored, RegionVisitor visit) {
  if (margins.empty()) return visit(padded, plain, mirrored);
  const auto [dim, before, after] = margins.front();
  const auto rest = margins.subspan(1);
  const int64_t size = plain.size(dim);
  for_each_region(narrow(padded, dim, before, size), plain, rest, mode, mirrored, visit);
  if (mode == PadMode::Reflect) mirrored |= std::uint64_t{1} << dim;
  for (const bool leading : {true, false}) {
    const int64_t width = leading ? before : after;
    if (width == 0) continue;
    const int64_t length = mode == PadMode::Replicate ? 1 : width;
    const int64_t inset = mode == PadMode::Reflect ? 1 : 0;
    const bool from_start = leading != (mode == PadMode::Circular);
    for_each_region(narrow(padded, dim, leading ? 0 : before + size, width),
                    narrow(plain, dim, from_start ? inset : size - inset - length, length), rest,
                    mode, mirrored, visit);
  }
}

bool pads_in_one_pass(const Tensor& input, const Margins& margins) {
  return has_kernel<kernel::Remap>(input) && margins.size() <= RemapParams::kMaxAxes;
}

RemapParams padding_pass(const Margins& margins, PadMode mode, bool transposed) {
  const Rule rule = mode == PadMode::Reflect     ? Rule::Reflect
                    : mode == PadMode::Replicate ? Rule::Replicate
                                                 : Rule::Circular;
  RemapParams pass{rule, transposed};
  for (const Margin& margin : margins) pass.add({margin.dim, margin.before});
  return pass;
}

Tensor pad_from_itself(const Tensor& input, const Margins& margins, PadMode mode,
                       bool channels_last);

// The gradient of pad_from_itself, whose gradient that is in turn.
Tensor fold_margins(const Tensor& padded, const Margins& margins, PadMode mode) {
  if (is_half(padded.dtype())) {
    return to(fold_margins(to(padded, DType::Float32), margins, mode), padded.dtype());
  }
  const bool channels_last = suggests_channels_last(padded.sizes(), padded.strides());
  Tensor result = allocate_resized(padded, margins, -1, channels_last);
  if (pads_in_one_pass(padded, margins)) {
    launch<kernel::Remap>(padding_pass(margins, mode, true), {result}, {padded});
  } else {
    const NoGrad no_grad;
    bool is_middle = true;
    for_each_region(padded, result, margins, mode, 0,
                    [&](const Tensor& part, const Tensor& target, std::uint64_t mirrored) {
                      if (std::exchange(is_middle, false)) {
                        copy_(target, part);
                      } else if (part.sizes() == target.sizes()) {
                        add_(target, reversed(part, mirrored));
                      } else {
                        add_(target, sum_to_size(part, target.sizes()));
                      }
                    });
  }
  if (wants_grad(padded)) {
    record("PadBackwardBackward0", {result}, {padded}, {},
           [margins, mode, channels_last](Backward& b) {
             b.give(0, pad_from_itself(b.grad(), margins, mode, channels_last));
           });
  }
  return result;
}

Tensor pad_from_itself(const Tensor& input, const Margins& margins, PadMode mode,
                       bool channels_last) {
  Tensor result = allocate_resized(input, margins, 1, channels_last);
  if (pads_in_one_pass(input, margins)) {
    launch<kernel::Remap>(padding_pass(margins, mode, false), {result}, {input});
  } else {
    const NoGrad no_grad;
    for_each_region(result, input, margins, mode, 0,
                    [](const Tensor& target, const Tensor& part, std::uint64_t mirrored) {
                      copy_(target, reversed(part, mirrored));
                    });
  }
  if (wants_grad(input)) {
    record(kPad.node_name, {result}, {input}, {},
           [margins, mode](Backward& b) { b.give(0, fold_margins(b.grad(), margins, mode)); });
  }
  return result;
}

// Reflection and replication see the whole input. The other modes see what cropping leaves.
bool crops_first(PadMode mode) { return mode == PadMode::Constant || mode == PadMode::Circular; }

void check_margin(const Tensor& input, IntList amounts, PadMode mode, const Margin& margin) {
  const auto refuse = [&](const char* reason) {
    fail("pad: cannot pad dimension ", margin.dim, " of shape ", input.sizes(), " by (",
         margin.before, ", ", margin.after, "), from ", amounts, ": ", reason);
  };
  constexpr int64_t kLargest = int64_t{1} << 60;
  const auto [least, most] = std::minmax(margin.before, margin.after);
  const int64_t size = input.size(margin.dim);
  if (least < -kLargest || most > kLargest || size > kLargest) refuse("that is too large");
  const int64_t kept = size + std::min<int64_t>(least, 0) + std::min<int64_t>(most, 0);
  if (crops_first(mode) ? kept < 0 : size + least + most < 1) refuse("too little would be left");
  if (most <= 0) return;
  if (mode == PadMode::Reflect && most >= size) refuse("a reflection must be shorter than it");
  if (mode == PadMode::Replicate && size == 0) refuse("it has no element to replicate");
  if (mode == PadMode::Circular && most > kept) refuse("it would wrap around more than once");
}

}  // namespace

Tensor pad(const Tensor& input, IntList amounts, PadMode mode, Scalar value) {
  if (has_op_mode()) {
    // Autocast has rules for these.
    const char* name = mode == PadMode::Replicate                       ? "replication_pad"
                       : mode == PadMode::Reflect && amounts.size() < 6 ? "reflection_pad"
                                                                        : kPad.name;
    return call_in_mode({name, kPad.node_name}, pad, input, amounts, mode, value);
  }
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > input.dim()) {
    fail("pad: expected two amounts each for at most the ", input.dim(), " dimensions of shape ",
         input.sizes(), ", but got ", amounts);
  }
  if (mode != PadMode::Constant && value.to_double() != 0) {
    fail("pad: only the constant mode takes a value, but got ", value);
  }
  Margins added, removed;
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const int dim = input.dim() - 1 - static_cast<int>(i / 2);
    check_margin(input, amounts, mode, {dim, amounts[i], amounts[i + 1]});
    for (const int64_t sign : {1, -1}) {
      const Margin margin{dim, std::max<int64_t>(sign * amounts[i], 0),
                          std::max<int64_t>(sign * amounts[i + 1], 0)};
      if (margin.before + margin.after > 0) (sign > 0 ? added : removed).push_back(margin);
    }
  }
  const bool channels_last =
      mode != PadMode::Circular && suggests_channels_last(input.sizes(), input.strides());
  if (mode == PadMode::Constant) {
    if (added.empty()) return clone(trimmed(input, removed));
    return pad_with_value(trimmed(input, removed), added, number_as("pad", value, input.dtype()),
                          channels_last);
  }
  if (crops_first(mode)) return pad_from_itself(trimmed(input, removed), added, mode, false);
  if (removed.empty()) return pad_from_itself(input, added, mode, channels_last);
  const Tensor whole = added.empty() ? input : pad_from_itself(input, added, mode, channels_last);
  return pad_from_itself(trimmed(whole, removed), {}, mode, channels_last);
}

Tensor flip(const Tensor& input, IntList dims) {
  if (has_op_mode()) return call_in_mode(kFlip, flip, input, dims);
  return flip_dims(input, dim_mask("flip", dims, input.dim()));
}

}  // namespace steppe
