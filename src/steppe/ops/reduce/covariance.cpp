#include "steppe/ops/reduce/covariance.h"

#include <algorithm>

#include "steppe/ops/detail/in_mode.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/random/sample.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/diagonal.h"
#include "steppe/ops/shape/rearrange.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

void check_observation_weights(const char* name, const Tensor& weights, bool floating,
                               std::int64_t count) {
  if (weights.dim() > 1 || weights.numel() != count ||
      !(floating ? is_floating(weights.dtype()) : is_integer(weights.dtype()))) {
    fail("cov: expected ", name, " to be a vector of ", count, floating ? " floats" : " integers",
         ", but got a ", weights.dtype(), " tensor of shape ", weights.sizes());
  }
  require(weights >= 0, ErrorKind::Runtime, join({"cov: ", name, " cannot be negative"}));
}

DType covariance_dtype(const Tensor& input, const Tensor& aweights) {
  return aweights.defined() ? result_type(input, aweights) : result_type(input, 1.0);
}

// In a wide dtype, and always a matrix.
Tensor covariances(const char* op, const Tensor& input, std::int64_t correction,
                   const Tensor& fweights, const Tensor& aweights) {
  if (input.dim() > 2 || input.dtype() == DType::Bool) {
    fail(op, ": expected numbers in at most 2 dimensions, but got a ", input.dtype(),
         " tensor of shape ", input.sizes());
  }
  const Tensor x = atleast_2d(to(input, compute_type(covariance_dtype(input, aweights))));
  const std::int64_t count = x.size(1);
  const DType weight_dtype = to_real(x.dtype());
  Tensor weights;
  if (fweights.defined()) {
    check_observation_weights("fweights", fweights, false, count);
    weights = to(fweights, weight_dtype);
  }
  if (aweights.defined()) {
    check_observation_weights("aweights", aweights, true, count);
    weights = weights.defined() ? weights * to(aweights, weight_dtype) : to(aweights, weight_dtype);
  }
  if (!weights.defined()) {
    const Tensor centred = x - mean(x, {1}, true);
    const double freedom = static_cast<double>(count) - static_cast<double>(correction);
    return mm(centred, adjoint(centred)) / std::max(freedom, 0.0);
  }
  const Tensor total = sum(weights);
  if (count > 0) require(total != 0, ErrorKind::Runtime, "cov: the weights sum to zero");
  const Tensor centred = x - sum(x * weights, {1}, true) / total;
  const Tensor freedom =
      aweights.defined() ? total - sum(weights * to(aweights, weight_dtype)) * correction / total
                         : total - correction;
  return mm(centred, adjoint(centred * weights)) / relu(freedom);
}

}  // namespace

Tensor cov(const Tensor& input, std::int64_t correction, const Tensor& fweights,
           const Tensor& aweights) {
  return result_in_mode({"cov"}, [&] {
    return to(squeeze(covariances("cov", input, correction, fweights, aweights)),
              covariance_dtype(input, aweights));
  });
}

Tensor corrcoef(const Tensor& input) {
  return result_in_mode({"corrcoef"}, [&] {
    const Tensor c = covariances("corrcoef", input, 1, {}, {}), spread = sqrt(real(diagonal(c)));
    const auto bounded = [](const Tensor& x) {
      return is_complex(x.dtype()) ? view_as_complex(clamp(view_as_real(x), -1, 1))
                                   : clamp(x, -1, 1);
    };
    const Tensor r = c.size(0) == 1 ? div(c, c) : bounded(c / unsqueeze(spread, 1) / spread);
    return to(squeeze(r), result_type(input, 1.0));
  });
}

}  // namespace steppe
