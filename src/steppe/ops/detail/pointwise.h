#pragma once

#include <cstdint>

#include "steppe/backend/math/formula_list.h"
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
enum Reads : std::uint8_t { kNothing = 0, kFirst = 1, kSecond = 2, kThird = 4, kResult = 8 };

struct Pointwise {
  const char* name;
  Formula formula;
  Promotion promotion;
  const char* node_name = nullptr;
  std::uint8_t reads[kMaxArity] = {};  // for each argument's gradient
  void (*gradient)(Backward&) = nullptr;

  Tensor operator()(TensorRefs arguments) const;
  // `target` is usually one of the arguments.
  Tensor into(const Tensor& target, TensorRefs arguments) const;
};

// PyTorch's rule: tensors with dimensions outrank 0-d ones, which outrank numbers, unless the lower
// rank is of a higher category.
DType common_dtype(TensorRefs arguments);

}  // namespace steppe::detail
