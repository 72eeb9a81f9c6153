#pragma once

#include <span>

#include "steppe/ops/elementwise/elementwise.h"

namespace steppe::detail {

// An op that takes nothing but its one or two operands. Each file here ends with a list of its own,
// from which the Python binding makes a function, a method and the in-place forms.
struct Export {
  using Unary = Tensor (*)(const Tensor&);
  using Binary = Tensor (*)(const TensorOrScalar&, const TensorOrScalar&);
  using BinaryInPlace = Tensor (*)(const Tensor&, const TensorOrScalar&);
  using OfTensors = Tensor (*)(const Tensor&, const Tensor&);

  // `in_place` may be null.
  constexpr Export(const char* op_name, Unary op, Unary in_place, const char* text)
      : name(op_name), doc(text), unary(op), unary_in_place(in_place) {}
  constexpr Export(const char* op_name, Binary op, BinaryInPlace in_place, const char* text,
                   const char* second = "other")
      : name(op_name), doc(text), second_name(second), binary(op), binary_in_place(in_place) {}
  constexpr Export(const char* op_name, OfTensors op, const char* text)
      : name(op_name), doc(text), of_tensors(op) {}

  const char* name;
  const char* doc;
  const char* second_name = "other";
  Unary unary = nullptr, unary_in_place = nullptr;
  Binary binary = nullptr;
  BinaryInPlace binary_in_place = nullptr;
  OfTensors of_tensors = nullptr;
};

std::span<const Export> unary_exports();
std::span<const Export> trigonometry_exports();
std::span<const Export> arithmetic_exports();
std::span<const Export> clamp_exports();
std::span<const Export> logic_exports();

}  // namespace steppe::detail
