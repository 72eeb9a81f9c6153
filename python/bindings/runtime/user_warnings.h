#pragma once

#include <string>

#include "steppe/core/tensor.h"

namespace steppe::python {

// A UserWarning at the caller's line. Throws if warnings are errors.
void warn(const std::string& message);

// For a copy that has no grad_fn. `remedy` is a sentence.
void warn_if_detached(const char* op, const Tensor& source, const char* remedy);

// For a variance or its root, `result`, which it passes on.
Tensor warn_of_few_terms(const char* op, const Tensor& input, double correction, Tensor result);

}  // namespace steppe::python
