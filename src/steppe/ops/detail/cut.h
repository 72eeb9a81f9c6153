#pragma once

#include "steppe/graph/node.h"

namespace steppe::detail {

// Builds one view, with one node of grad_fn, from any number of selections and slices.
// Dimensions are those of the view so far, and in range.
class Cut {
 public:
  explicit Cut(const Tensor& input);

  // `shown_dim` is the dimension as the caller knows it.
  void select(const char* op, int dim, std::int64_t index, int shown_dim);
  void slice(const char* op, int dim, std::int64_t start, std::int64_t stop, std::int64_t step);
  void insert_dim(const char* op, int dim);

  Tensor finish(const char* node_name);

 private:
  const Tensor& input_;
  Tensor view_;
  bool recording_;
  Window window_;  // the same cut of a contiguous gradient
};

}  // namespace steppe::detail
