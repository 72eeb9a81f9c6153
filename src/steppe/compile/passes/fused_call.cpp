// Turns a chain of calls into instructions on values, and then gives each value a slot.
#include "steppe/compile/passes/fused_call.h"

#include <algorithm>
#include <map>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/cpu/block_library.h"

namespace steppe::detail {
namespace {

constexpr int kNone = -1;

class Assembler {
 public:
  explicit Assembler(const Dims& sizes) : sizes_(sizes) {}

  void add(const Call& call) {
    const Access& output = call.outputs[0];
    if (call.kernel == Kernel::copy) {
      // Even with nothing to convert the values are moved, since their source may be overwritten.
      const Access& source = call.inputs[0];
      const int value = read(source, is_scalar(source) ? output.dtype : source.dtype);
      return write(output, emit_conversion(value, output.dtype));
    }
    const Formula formula = params_of<kernel::Elementwise>(call).formula;
    const DType type = block_type_of(call).value_or(DType::Int64);
    Operation operation{library_.formula(formula, type), {}, true};
    for (const Access& input : call.inputs) operation.in.push_back(read(input, type));
    cost_ += library_.formula_cost(formula);
    write(output, converted(emit(operation, type), output.dtype));
  }

  Call finish(const Call* sum, FunctionRef<bool(const Access&)> is_needed) {
    Call call{Kernel::fused, {}, {}, {}};
    FusedParams params{};
    const int summed = sum ? read(sum->inputs[0], sum->inputs[0].dtype) : kNone;
    if (sum) values_[summed].last_use = static_cast<int>(operations_.size());
    // Without results, the first input sets the order of the loops.
    std::stable_partition(inputs_.begin(), inputs_.end(),
                          [](const Held& input) { return is_whole(input.access); });

    for (const Held& output : outputs_) {
      if (is_needed(output.access)) place(output, call.outputs);
    }
    for (const Held& input : inputs_) place(input, call.inputs);
    params.is_flat = is_flat(call);
    call.outputs.push_back(sum ? sum->outputs[0] : Access{});
    params.widest_element = sum ? static_cast<int>(element_size(values_[summed].dtype)) : 1;
    for (const Held& scalar : scalars_) {
      place(scalar, call.inputs);
      params.scalar_types[params.scalars++] = values_[scalar.value].dtype;
      widen(params, scalar.value);
    }
    const std::vector<FusedInstruction> instructions = assign_registers(params);
    params.numel = checked_numel("compile", sizes_);
    params.instructions = static_cast<int>(instructions.size());
    // Arithmetic on blocks in L1 takes about half as long as a pass over memory.
    params.cost = std::max(1, cost_ / 2);
    if (sum) {
      params.summed_slot = static_cast<std::uint8_t>(values_[summed].slot);
      params.divisor = params_of<kernel::Reduce>(*sum).divisor;
    }

    set_params<kernel::Fused>(call, params);
    const auto bytes = std::as_bytes(std::span(instructions));
    call.params.insert(call.params.end(), bytes.begin(), bytes.end());
    return call;
  }

 private:
  struct Value {
    DType dtype;
    int last_use = kNone;
    int slot = kNone;
  };
  struct Operation {
    BlockFunction run;
    SmallVector<int, kMaxArity> in;
    bool works_in_place;
    int out = kNone;
  };
  // The value that some memory holds.
  struct Held {
    Access access;
    int value;
  };

  static bool is_whole(const Access& access) { return is_dense(access.sizes, access.strides); }

  static bool is_flat(const Call& call) {
    const Access* first = nullptr;
    bool flat = true;
    for_each_access(call, [&](const Access& access) {
      if (!first) first = &access;
      for (std::size_t dim = 0; dim < access.sizes.size(); ++dim) {
        flat &= access.sizes[dim] == 1 || access.strides[dim] == first->strides[dim];
      }
    });
    return flat && (!first || is_whole(*first));
  }

  int new_value(DType dtype) {
    values_.push_back({dtype});
    return static_cast<int>(values_.size()) - 1;
  }

  int emit(Operation operation, DType dtype) {
    for (const int value : operation.in) {
      values_[value].last_use = static_cast<int>(operations_.size());
    }
    operation.out = new_value(dtype);
    return operations_.emplace_back(std::move(operation)).out;
  }

  int emit_conversion(int value, DType dtype) {
    ++cost_;
    const DType from = values_[value].dtype;
    return emit({library_.conversion(dtype, from), {value}, dtype == from}, dtype);
  }

  int converted(int value, DType dtype) {
    if (values_[value].dtype == dtype) return value;
    const auto [known, is_new] = conversions_.try_emplace({value, static_cast<int>(dtype)});
    if (is_new) known->second = emit_conversion(value, dtype);
    return known->second;
  }

  int read(const Access& input, DType type) {
    if (is_scalar(input)) return read_scalar(input, type);
    Access whole = broadcast_to(input, sizes_);
    for (const auto* known : {&outputs_, &inputs_}) {
      for (const Held& held : *known) {
        if (names_same_elements(held.access, whole)) return converted(held.value, type);
      }
    }
    inputs_.push_back({std::move(whole), new_value(input.dtype)});
    return converted(inputs_.back().value, type);
  }

  int read_scalar(const Access& input, DType type) {
    Access element{input.buffer, input.offset, input.dtype, {}, {}};
    for (const Held& held : scalars_) {
      if (held.access == element && values_[held.value].dtype == type) return held.value;
    }
    scalars_.push_back({std::move(element), new_value(type)});
    return scalars_.back().value;
  }

  void write(const Access& output, int value) {
    std::erase_if(outputs_,
                  [&](const Held& old) { return names_same_elements(old.access, output); });
    outputs_.push_back({output, value});
  }

  void place(const Held& held, std::vector<Access>& operands) {
    values_[held.value].slot = slot_count_++;
    operands.push_back(held.access);
  }

  void widen(FusedParams& params, int value) const {
    const auto bytes = static_cast<int>(element_size(values_[value].dtype));
    params.widest_element = std::max(params.widest_element, bytes);
  }

  std::vector<FusedInstruction> assign_registers(FusedParams& params) {
    std::vector<FusedInstruction> instructions;
    std::vector<int> spare;
    const auto release = [&](int value) {
      const int slot = values_[value].slot;
      if (slot >= slot_count_ && std::ranges::count(spare, slot) == 0) spare.push_back(slot);
    };
    for (int i = 0; i < std::ssize(operations_); ++i) {
      const Operation& operation = operations_[i];
      const auto release_inputs = [&] {
        for (const int value : operation.in) {
          if (values_[value].last_use == i) release(value);
        }
      };
      if (operation.works_in_place) release_inputs();
      Value& result = values_[operation.out];
      if (result.slot == kNone) {
        if (spare.empty()) spare.push_back(slot_count_ + params.registers++);
        result.slot = spare.back();
        spare.pop_back();
        widen(params, operation.out);
      }
      if (!operation.works_in_place) release_inputs();
      if (result.last_use == kNone) release(operation.out);

      FusedInstruction instruction{operation.run, static_cast<std::uint8_t>(result.slot), {}};
      for (std::size_t k = 0; k < operation.in.size(); ++k) {
        instruction.in[k] = static_cast<std::uint8_t>(values_[operation.in[k]].slot);
      }
      instructions.push_back(instruction);
    }
    return instructions;
  }

  const cpu::BlockLibrary& library_ = cpu::block_library();
  const Dims& sizes_;
  std::vector<Value> values_;
  std::vector<Operation> operations_;
  std::vector<Held> outputs_, inputs_, scalars_;
  std::map<std::pair<int, int>, int> conversions_;  // by value and dtype
  int slot_count_ = 0;                              // without the registers
  int cost_ = 0;
};

}  // namespace

Call make_fused_call(std::span<const Call> calls, const Call* sum,
                     FunctionRef<bool(const Access&)> is_needed) {
  Assembler assembler(calls[0].outputs[0].sizes);
  for (const Call& call : calls) assembler.add(call);
  return assembler.finish(sum, is_needed);
}

}  // namespace steppe::detail
