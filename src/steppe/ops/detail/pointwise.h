#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "steppe/backend/math/formula_list.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/node.h"

// The machinery behind every elementwise op: promotion, broadcasting, layout and recording.
namespace steppe::detail {

enum class Promotion : std::uint8_t {
  Common,    // the arguments' common dtype
  NoBool,    // the same, but not bool
  Bits,      // the same, but not floating
  ToFloat,   // integers give the default dtype
  ToBool,    // computed in the common dtype, with a bool result
  Selected,  // the common dtype of all but the first argument, which is a condition
};

// What a gradient reads. Backward::saved(i) is argument i, or for kResult, saved(0) is the result.
enum Reads : std::uint8_t {
  kNothing = 0,
  kFirst = 1,
  kSecond = 2,
  kBoth = kFirst | kSecond,
  kThird = 4,
  kResult = 8,
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The record of an op that is one formula.
struct Pointwise : Op {
  using ReadsOfEach = std::array<std::uint8_t, kMaxArity>;

  constexpr Pointwise(const char* op_name, Formula values, Promotion rule,
                      const char* node = nullptr, ReadsOfEach gradient_reads = {},
                      void (*give_gradients)(Backward&) = nullptr)
      : Op{op_name, node},
        formula(values),
        promotion(rule),
        reads(gradient_reads),
        gradient(give_gradients) {}

  Tensor operator()(TensorRefs arguments) const;
  // `target` is usually one of the arguments.
  Tensor into(const Tensor& target, TensorRefs arguments) const;
  Tensor into_or_new(const Tensor* target, TensorRefs arguments) const {
    return target ? into(*target, arguments) : (*this)(arguments);
  }

  Formula formula;
  Promotion promotion;
  ReadsOfEach reads;  // for each argument's gradient
  void (*gradient)(Backward&);
};

// The strides of a result that keeps the operands' order of dimensions in memory.
Dims strides_following_operands(IntList sizes, TensorRefs operands);

// PyTorch's rule: tensors with dimensions outrank 0-d ones, which outrank numbers, unless the lower
// rank is of a higher category.
DType common_dtype(TensorRefs arguments);

}  // namespace steppe::detail
