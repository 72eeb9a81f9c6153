#pragma once

#include "steppe/backend/kernel.h"
#include "steppe/backend/math/density_list.h"

namespace steppe::detail {

struct FusedDensityParams {
  // The results are the log density, and then the gradient of each operand.
  static constexpr int kResults = 1 + kMaxDensityOperands;
  // The inputs are the operands, the incoming gradient, and then a table for each term of the log
  // density and for each term of its slopes.
  static constexpr int kTermsEach = 5;
  static constexpr int kGrad = kMaxDensityOperands, kFirstTerm = kGrad + 1;
  static constexpr int kFirstSlopeTerm = kFirstTerm + kTermsEach;
  static constexpr int kInputs = kFirstSlopeTerm + kTermsEach;

  Density density;
  DType dtype;       // of the outputs and the tables: float32 or float64
  unsigned checked;  // a bit for each operand to validate
  // If not 0, the place of a term among the inputs. The call then only writes its table, as the
  // first result.
  int tabulated;
  std::int64_t rows, length;
  double divisors[kResults];  // of the sums
};

namespace kernel {

// A density, its gradients and their sums in one pass. Only a plan makes these calls. Every operand
// is optional, and is a matrix of `rows` by `length`, or has size 1 and stride 0 along one of those
// or both. Results have adjacent elements in each row. A term without a table is worked out.
struct FusedDensity {
  using Params = FusedDensityParams;
  template <class T>
  struct Outputs {
    List<T> results;  // the results, and then a sum of each over the dimensions that it lacks
  };
  template <class T>
  struct Inputs {
    List<T> operands;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::IfChecked,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
  static bool is_checked(const Params& params) { return params.checked != 0; }
};

}  // namespace kernel
}  // namespace steppe::detail
