// The kernels that registers can run, element by element.
#include "steppe/compile/registers/lowering.h"

#include <algorithm>
#include <cfloat>
#include <numeric>
#include <utility>

#include "steppe/backend/calls/density.h"
#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/logsumexp.h"
#include "steppe/backend/calls/matmul.h"
#include "steppe/backend/calls/reduce.h"
#include "steppe/compile/passes/effects.h"

namespace steppe::detail {
namespace {

using cpu::Instruction, cpu::Operation;

bool gives_truth(Formula formula) {
  using enum Formula;
  constexpr Formula kTests[] = {eq, ne, lt, le, gt, ge, isinf, isfinite};
  return std::ranges::find(kTests, formula) != std::end(kTests);
}

Access with_dims(const Access& access, const Dims& order) {
  Access result = access;
  for (std::size_t dim = 0; dim < order.size(); ++dim) {
    result.sizes[dim] = access.sizes[order[dim]];
    result.strides[dim] = access.strides[order[dim]];
  }
  return result;
}

// The same elements, with the dimensions of the mask outermost.
Access with_dims_first(const Access& access, std::uint64_t mask) {
  Dims order;
  for (const std::uint64_t wanted : {1, 0}) {
    for (int dim = 0; dim < std::ssize(access.sizes); ++dim) {
      if ((mask >> dim & 1) == wanted) order.push_back(dim);
    }
  }
  return with_dims(access, order);
}

std::int64_t depth_of(const Call& product) {
  const Dims& sizes = inputs_of<kernel::Matmul>(product).a.sizes;
  return sizes[sizes.size() - (params_of<kernel::Matmul>(product).transpose_a ? 2 : 1)];
}

class CallLowering {
 public:
  CallLowering(const Call& call, HeldMemory& memory, ValueGraph& graph)
      : call_(call), memory_(memory), graph_(graph) {}

  bool lower() {
    if (memory_.is_refill(call_)) return refill();
    if (!memory_.can_hold(call_)) return false;
    switch (call_.kernel) {
      case Kernel::copy:
      case Kernel::elementwise: return elementwise();
      case Kernel::reduce: return reduce();
      case Kernel::logsumexp_forward:
      case Kernel::logsumexp_backward: return logsumexp();
      case Kernel::matmul: return matmul();
      case Kernel::density_forward: return density(params_of<kernel::DensityForward>(call_), false);
      case Kernel::density_backward:
        return density(params_of<kernel::DensityBackward>(call_), true);
      default: return false;
    }
  }

 private:
  Elements read_broadcast(const Access& input, const Dims& sizes, DType type) {
    if (!is_scalar(input)) return memory_.read(broadcast_to(input, sizes), type);
    return memory_.read({input.buffer, input.offset, input.dtype, {}, {}}, type);
  }

  // Whether one block function would take the place of many instructions.
  bool suits_a_loop(DType type) const {
    const std::size_t few = std::min<std::size_t>(32, 4 * graph_.lanes_of(type));
    const Access& result = call_.outputs[0];
    return std::cmp_greater(numel_of(result), few) && is_dense(result.sizes, result.strides) &&
           std::ranges::all_of(call_.inputs, [&](const Access& input) {
             return is_scalar(input) || has_layout_of(result, input);
           });
  }

  bool refill() {
    Access target = call_.outputs[0], source = call_.inputs[0];
    const std::optional<DType> dtype = memory_.dtype_of(target.buffer);
    if (!dtype || !is_float32_or_64(*dtype)) return false;
    target.dtype = source.dtype = *dtype;
    target.sizes[0] /= element_size(*dtype);
    source.sizes = target.sizes;
    source.strides = target.strides;
    memory_.write(target, memory_.read(source, *dtype));
    return true;
  }

  bool elementwise() {
    const Access& result = call_.outputs[0];
    const bool is_copy = call_.kernel == Kernel::copy;
    const auto params =
        is_copy ? ElementwiseParams{{}, result.dtype} : params_of<kernel::Elementwise>(call_);
    const bool is_truth = !is_copy && result.dtype == DType::Bool && gives_truth(params.formula);
    if (!is_float32_or_64(params.dtype) || !(is_truth || is_float32_or_64(result.dtype)) ||
        can_throw(call_)) {
      return false;
    }
    if (!is_copy && suits_a_loop(params.dtype)) return false;
    // Lanes follow the result's memory.
    Dims order(result.sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](std::int64_t dim) { return result.strides[dim]; });
    const Access target = with_dims(result, order);
    Elements arguments[kMaxArity];
    SmallVector<ElementList, kMaxArity> operands;
    for (const Access& input : call_.inputs) {
      Elements& argument = arguments[operands.size()];
      argument = read_broadcast(with_dims(broadcast_to(input, result.sizes), order), target.sizes,
                                params.dtype);
      operands.push_back(argument);
    }
    const Instruction formula{
        .operation = Operation::Formula, .type = params.dtype, .formula = params.formula};
    memory_.write(target, is_copy ? arguments[0] : graph_.map(formula, operands));
    return true;
  }

  bool reduce() {
    const auto params = params_of<kernel::Reduce>(call_);
    const auto out = outputs_of<kernel::Reduce>(call_);
    const Access& source = inputs_of<kernel::Reduce>(call_).source;
    const DType type = source.dtype;
    if (is_present(out.positions) || !is_float32_or_64(type) || out.values.dtype != type) {
      return false;
    }
    Formula formula = Formula::add;
    switch (params.reduction) {
      case Reduction::Sum: break;
      case Reduction::Max: formula = Formula::maximum; break;
      case Reduction::Min: formula = Formula::minimum; break;
      default: return false;
    }
    Elements results =
        graph_.fold(formula, memory_.read(with_dims_first(source, params.dim_mask), type),
                    numel_of(out.values));
    if (formula == Formula::add && params.divisor != 1) {
      results =
          graph_.apply(Formula::div, {results, Elements{graph_.number(type, params.divisor)}});
    }
    memory_.write(out.values, results);
    return true;
  }

  // Both kernels make the same values up to the totals, so the gradient finds those ready.
  bool logsumexp() {
    constexpr std::uint64_t kSummedDim = 0b010;
    const bool is_forward = call_.kernel == Kernel::logsumexp_forward;
    const Access& source = is_forward ? inputs_of<kernel::LogsumexpForward>(call_).terms
                                      : inputs_of<kernel::LogsumexpBackward>(call_).terms;
    const Access& result = is_forward ? outputs_of<kernel::LogsumexpForward>(call_).result
                                      : outputs_of<kernel::LogsumexpBackward>(call_).result;
    const DType type = source.dtype;
    const std::int64_t length = source.sizes[1], width = numel_of(source) / length;
    const auto for_each_term = [&](const Elements& row) {
      Elements rows;
      for (std::int64_t i = 0; i < length; ++i) rows.append(row);
      return rows;
    };
    const auto at_least = [&](Formula formula, const Elements& values, double bound) {
      return graph_.apply(formula, {values, Elements{graph_.number(type, bound)}});
    };
    const Elements terms = memory_.read(with_dims_first(source, kSummedDim), type);
    const Elements peaks = graph_.fold(Formula::maximum, terms, width);
    const Elements shifts =
        at_least(Formula::maximum, peaks, type == DType::Float64 ? -DBL_MAX : -FLT_MAX);
    const Elements powers =
        graph_.apply(Formula::exp, {graph_.apply(Formula::sub, {terms, for_each_term(shifts)})});
    // The bound changes a total only where the peak is not finite, and is itself the result.
    const Elements totals = at_least(Formula::fmax, graph_.fold(Formula::add, powers, width), 1);
    if (is_present(result)) {
      memory_.write(result,
                    graph_.apply(Formula::add, {graph_.apply(Formula::log, {totals}), peaks}));
    }
    if (is_forward) return true;
    const Access& target = outputs_of<kernel::LogsumexpBackward>(call_).terms_grad;
    const Elements grads = memory_.read(inputs_of<kernel::LogsumexpBackward>(call_).grad, type);
    const Elements shares = graph_.apply(Formula::div, {grads, totals});
    memory_.write(with_dims_first(target, kSummedDim),
                  graph_.apply(Formula::mul, {powers, for_each_term(shares)}));
    return true;
  }

  bool matmul() {
    const auto params = params_of<kernel::Matmul>(call_);
    const auto in = inputs_of<kernel::Matmul>(call_);
    const Access& result = call_.outputs[0];
    const DType type = result.dtype;
    if (!is_product_for_registers(call_)) return false;
    const std::int64_t depth = depth_of(call_);
    // A factor as (depth, the result's sizes).
    const auto read_factor = [&](Access factor, bool is_transposed, std::size_t depth_from_end) {
      const std::size_t rank = factor.sizes.size();
      if (is_transposed) {
        std::swap(factor.sizes[rank - 1], factor.sizes[rank - 2]);
        std::swap(factor.strides[rank - 1], factor.strides[rank - 2]);
      }
      const std::int64_t stride = factor.strides[rank - depth_from_end];
      factor.sizes[rank - depth_from_end] = 1;
      factor = broadcast_to(factor, result.sizes);
      factor.sizes.insert(0, depth);
      factor.strides.insert(0, stride);
      return memory_.read(factor, type);
    };
    const Elements a = read_factor(in.a, params.transpose_a, 1);
    const Elements b = read_factor(in.b, params.transpose_b, 2);
    Elements sums = graph_.fold(Formula::add, graph_.apply(Formula::mul, {a, b}), numel_of(result));
    if (is_present(in.addend)) {
      sums = graph_.apply(Formula::add, {sums, read_broadcast(in.addend, result.sizes, type)});
    }
    memory_.write(result, sums);
    return true;
  }

  bool density(const DensityParams& params, bool is_backward) {
    const DType type = params.dtype;
    if (!is_float32_or_64(type)) return false;
    Dims sizes;
    for (const Access& output : call_.outputs) {
      if (!is_present(output)) continue;
      // The kernel would meet the invalid elements in another order.
      if (!is_contiguous(output.sizes, output.strides)) return false;
      sizes = output.sizes;
    }
    for (const Access& input : call_.inputs) {
      if (is_present(input) && !is_scalar(input)) broadcast_into("log_prob", sizes, input.sizes);
    }
    const std::int64_t count = checked_numel("log_prob", sizes);
    if (count > kMostElements) return false;

    // The operands and the gradient, and then the terms.
    const auto terms = graph_.machine().terms_of(params.density, is_backward);
    std::vector<Elements> held(kMaxDensityOperands + 1 + terms.size(), {graph_.number(type, 0)});
    for (std::size_t k = 0; k < call_.inputs.size(); ++k) {
      const bool is_grad = is_backward && k + 1 == call_.inputs.size();
      if (!is_present(call_.inputs[k])) continue;
      held[is_grad ? kMaxDensityOperands : k] = read_broadcast(call_.inputs[k], sizes, type);
    }
    Instruction instruction{.operation = Operation::Check, .type = type, .density = params.density};
    if (params.validate) validate(instruction, held, count);

    instruction.is_backward = is_backward;
    for (std::size_t k = 0; k < call_.outputs.size(); ++k) {
      if (!is_present(call_.outputs[k])) continue;
      SmallVector<ElementList, 16> operands;
      for (int j = 0; j <= kMaxDensityOperands; ++j) operands.push_back(held[j]);
      instruction.operation = Operation::Term;
      for (instruction.part = 0; instruction.part < terms.size(); ++instruction.part) {
        const cpu::DensityTerm term = terms[instruction.part];
        const ElementList pair[] = {held[term.a], held[term.b]};
        Elements& values = held[operands.size()];
        if (term.slopes >> k & 1) values = graph_.map(instruction, pair);
        operands.push_back(values);
      }
      instruction.operation = Operation::Density;
      instruction.part = static_cast<std::uint8_t>(k);
      memory_.write(call_.outputs[k], graph_.map(instruction, operands));
    }
    return true;
  }

  void validate(Instruction check, std::span<const Elements> operands, std::size_t count) {
    const DensityInfo& info = info_of(check.density);
    const std::size_t lanes = graph_.lanes_of(check.type);
    check.lacks_value = !is_present(call_.inputs[0]);
    for (check.part = check.lacks_value; check.part < info.operand_count; ++check.part) {
      const Range range = info.operands[check.part].range;
      for (std::size_t first = 0; first < count; first += lanes) {
        Lanes sources[kMaxDensityOperands];
        for (int k = 0; k < kMaxDensityOperands; ++k) sources[k] = graph_.pack(operands[k], first);
        SmallVector<Lanes, 4> read{sources[check.part]};
        if (reads_parameters(range)) read.append({sources + 1, 2});
        const bool is_one = std::ranges::all_of(read, &Lanes::is_scalar);
        check.count = static_cast<std::uint8_t>(is_one ? 1 : std::min(lanes, count - first));
        // Constants passed when the call was recorded, and so does what an earlier check has seen.
        const Instruction test{.operation = Operation::Check,
                               .part = static_cast<std::uint8_t>(range),
                               .count = check.count};
        if (!std::ranges::all_of(read, [&](Lanes x) { return graph_.is_constant(x); }) &&
            graph_.is_new(test, read)) {
          graph_.add_effect(check, sources);
        }
      }
    }
  }

  const Call& call_;
  HeldMemory& memory_;
  ValueGraph& graph_;
};

}  // namespace

bool is_product_for_registers(const Call& call) {
  if (call.kernel != Kernel::matmul) return false;
  const auto params = params_of<kernel::Matmul>(call);
  return is_float32_or_64(call.outputs[0].dtype) && params.alpha == 1 && params.beta == 1 &&
         params.precision == MatmulPrecision::Highest &&
         depth_of(call) * numel_of(call.outputs[0]) <= kMostElements;
}

bool lower_to_registers(const Call& call, HeldMemory& memory, ValueGraph& graph) {
  return CallLowering(call, memory, graph).lower();
}

}  // namespace steppe::detail
