// kChainKernel: writes a kernel for the chain, with its sizes and strides as constants.
#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "steppe/backend/calls/replay.h"
#include "steppe/backend/cuda/libraries/libraries.h"
#include "steppe/backend/loop_plan.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {
namespace {

constexpr const char* kFormulaNames[] = {
#define STEPPE_FORMULA(name, ...) #name,
#include "steppe/backend/math/formulas.def"
};

const char* type_name(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "bool";
    case DType::UInt8: return "std::uint8_t";
    case DType::Int8: return "std::int8_t";
    case DType::Int16: return "std::int16_t";
    case DType::Int32: return "std::int32_t";
    case DType::Int64: return "std::int64_t";
    case DType::Float32: return "float";
    case DType::Float64: return "double";
    default: fail("compile: a fused CUDA kernel cannot take ", dtype);
  }
}

int arity_of(const ChainStep& step) { return step.is_copy ? 1 : arity_of(step.formula); }

// A chain's operands: its outputs, and then its inputs. Each has the slot of its place.
class Chain {
 public:
  explicit Chain(const CallOf<kernel::Chain>& call)
      : params_(call.params),
        output_count_(static_cast<int>(call.out.results.size())),
        plan_(static_cast<int>(call.out.results.size() + call.in.operands.size())) {
    const View first = call.out.results[0];
    for (const Operand& output : call.out.results) operands_.emplace_back(output);
    for (const Operand& input : call.in.operands) {
      operands_.push_back(readable_beside(first, View(input).broadcast_to(first.sizes)));
    }
    for (int d = first.ndim() - 1; d >= 0; --d) {
      Dims strides;
      for (const View& operand : operands_) strides.push_back(operand.strides[d]);
      plan_.add_axis(first.sizes[d], strides);
    }
    plan_.simplify();
    for (int k = 0; k < plan_.operand_count(); ++k) {
      if (!takes_packs(k)) width_ = 1;
    }
  }

  int64_t thread_count() const { return plan_.numel() / width_; }

  std::string source() const {
    std::string text =
        join({"#include \"steppe/backend/cuda/kernels/chain_parts.h\"\n",
              "using steppe::detail::Formula;\n", "using namespace steppe::detail::gpu::chain;\n",
              "extern \"C\" __global__ void __launch_bounds__(", kThreads,
              ") built_kernel(const Slots<", operands_.size(), "> slots) {\n"});
    text += coordinates();
    for (int k = output_count_; k < plan_.operand_count(); ++k) {
      if (!operands_[k].on_host) text += join({"const auto in", k, " = ", lanes(k), ";\n"});
    }
    for (int k = 0; k < output_count_; ++k) {
      text += join({"Lanes<", type_name(operands_[k].dtype), ", ", width_, "> out", k, ";\n"});
    }
    text += join({"#pragma unroll\nfor (int j = 0; j < ", width_, "; ++j) {\n"});
    for (int i = 0; i < params_.step_count; ++i) text += statement(i);
    for (int k = 0; k < output_count_; ++k) {
      text += join({"out", k, ".at[j] = v", params_.results[k], ";\n"});
    }
    text += "}\n";
    for (int k = 0; k < output_count_; ++k) text += join({lanes(k), " = out", k, ";\n"});
    return text + "}\n";
  }

  // The values of Slots.
  std::vector<std::uint64_t> arguments() const {
    std::vector<std::uint64_t> slots;
    for (const View& operand : operands_) {
      slots.push_back(reinterpret_cast<std::uintptr_t>(operand.data));
    }
    for (const ChainStep& step : std::span(params_.steps, params_.step_count)) {
      for (const int value : std::span(step.in, arity_of(step))) {
        if (value >= kMaxFusedOperands || !operands_[output_count_ + value].on_host) continue;
        const View& number = operands_[output_count_ + value];
        slots[output_count_ + value] =
            bits_of(load_scalar(number.data, number.dtype), step.compute_type);
      }
    }
    return slots;
  }

 private:
  static std::uint64_t bits_of(Scalar number, DType type) {
    std::uint64_t bits = 0;
    const auto store = [&]<class T>(T) {
      const T value = std::is_floating_point_v<T> && number.is_floating()
                          ? static_cast<T>(number.to_double())
                          : static_cast<T>(number.to_int());
      std::memcpy(&bits, &value, sizeof(value));
    };
    type == DType::Float32 ? store(0.0F) : type == DType::Float64 ? store(0.0) : store(int64_t{});
    return bits;
  }

  bool takes_packs(int k) const {
    if (plan_.stride(0, k) == 0) return k >= output_count_;
    int64_t steps = plan_.size(0);
    for (int axis = 1; axis < plan_.rank(); ++axis) steps |= plan_.stride(axis, k);
    return plan_.stride(0, k) == 1 && steps % kPackWidth == 0 &&
           operands_[k].is_aligned(
               std::min<int64_t>(16, kPackWidth * operands_[k].element_bytes()));
  }

  std::string coordinates() const {
    // Dividing 32 bits by a constant is one multiplication.
    const char* index = thread_count() < INT32_MAX ? "unsigned" : "std::uint64_t";
    std::string text =
        join({"using Index = ", index, ";\n", "Index item = Index(blockIdx.x) * ", kThreads,
              " + threadIdx.x;\n", "if (item >= Index(", thread_count(), ")) return;\n"});
    for (int axis = 0; axis < plan_.rank(); ++axis) {
      const int64_t step = axis == 0 ? width_ : 1, size = plan_.size(axis) / step;
      text += join({"const std::int64_t i", axis, " = std::int64_t(item % Index(", size, ")) * ",
                    step, "; item /= Index(", size, ");\n"});
    }
    return text;
  }

  std::string lanes(int k) const {
    std::string text = join({"lanes<", type_name(operands_[k].dtype), ", ",
                             plan_.stride(0, k) == 0 ? 1 : width_, ">(slots.at[", k, "], 0"});
    for (int axis = 0; axis < plan_.rank(); ++axis) {
      text += join({" + i", axis, " * ", plan_.stride(axis, k)});
    }
    return text + ")";
  }

  std::string argument(int value, DType type) const {
    if (value >= kMaxFusedOperands) return join({"v", value});
    const int k = output_count_ + value;
    if (!operands_[k].on_host) return join({"in", k, ".at[", plan_.stride(0, k) ? "j]" : "0]"});
    return join({"slots.at[", k, "].as_", is_floating(type) ? type_name(type) : "integer"});
  }

  std::string statement(int i) const {
    const ChainStep& step = params_.steps[i];
    std::string text = join({"const auto v", kMaxFusedOperands + i, " = converted<",
                             type_name(step.result_type), ">("});
    if (!step.is_copy) {
      text += join({"apply<Formula::", kFormulaNames[static_cast<int>(step.formula)], ", ",
                    type_name(step.compute_type), ">"});
    }
    for (int k = 0; k < arity_of(step); ++k) {
      text += (k == 0 ? "(" : ", ") + argument(step.in[k], step.compute_type);
    }
    return text + "));\n";
  }

  const ChainParams& params_;
  int output_count_;
  std::vector<Staged> operands_;
  LoopPlan plan_;
  int width_ = kPackWidth;
};

// Code is never unloaded, because graphs and queued work may use it.
const void* kernel_for(const std::string& source) {
  static auto* const built = new std::map<std::string, const void*>[kMaxDevices];
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const void*& kernel = built[current_device()][source];
  if (!kernel) kernel = build_kernel(source);
  return kernel;
}

}  // namespace

void entry::chain(const CallOf<kernel::Chain>& call) {
  const Chain chain(call);
  const int64_t blocks = ceil_div(chain.thread_count(), kThreads);
  if (blocks > INT32_MAX) fail("a CUDA kernel would need ", blocks, " blocks");
  launch_built(kernel_for(chain.source()), static_cast<unsigned>(blocks), chain.arguments());
}

}  // namespace steppe::detail::gpu
