#include "steppe/ops/linalg/products.h"

#include <algorithm>

#include "steppe/dispatch/observer.h"
#include "steppe/dispatch/op.h"
#include "steppe/ops/autocast.h"
#include "steppe/ops/detail/overwrite.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/contraction.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

// The length of each group, and then of what is left of `total`.
Dims group_lengths(const Tensor& offs, int64_t total) {
  if (offs.dtype() != DType::Int32 || offs.dim() != 1 || offs.numel() == 0) {
    fail("grouped_mm: expected offs to be an int32 vector that is not empty, but got ",
         offs.dtype(), " of shape ", offs.sizes());
  }
  const Tensor ends = contiguous(to(offs, Device{}, DType::Int64));
  note_read(ends);
  Dims lengths;
  int64_t start = 0;
  for (const int64_t end : IntList(ends.data<int64_t>(), ends.numel())) {
    if (end < start || end > total) {
      fail("grouped_mm: expected offs to rise from 0 to at most ", total, ", but got ", end,
           " after ", start);
    }
    lengths.push_back(end - start);
    start = end;
  }
  lengths.push_back(total - start);
  return lengths;
}

}  // namespace

Tensor grouped_mm(const Tensor& mat_a, const Tensor& mat_b, const Tensor& offs) {
  const bool cuts_a = mat_a.dim() == 2, cuts_b = mat_b.dim() == 2;
  if ((!cuts_a && mat_a.dim() != 3) || (!cuts_b && mat_b.dim() != 3) ||
      mat_a.size(-1) != mat_b.size(-2)) {
    fail("grouped_mm: expected 2-d or 3-d operands with equal inner sizes, but got shapes ",
         mat_a.sizes(), " and ", mat_b.sizes());
  }
  if (offs.defined() != (cuts_a || cuts_b)) {
    fail("grouped_mm: expected offs if, and only if, an operand is 2-d");
  }
  const NoAutocast off;
  if (!offs.defined()) return bmm(mat_a, mat_b);
  const Dims lengths = group_lengths(offs, cuts_a && !cuts_b ? mat_a.size(0) : mat_b.size(!cuts_a));
  if (const Tensor& whole = cuts_a ? mat_b : mat_a;
      whole.dim() == 3 && whole.size(0) != offs.numel()) {
    fail("grouped_mm: expected an offset for each of ", whole.size(0), " matrices, but got ",
         offs.numel());
  }
  const auto left = cuts_a ? split_with_sizes(mat_a, lengths, cuts_b ? 1 : 0) : unbind(mat_a);
  const auto right = cuts_b ? split_with_sizes(mat_b, lengths, cuts_a ? 0 : 1) : unbind(mat_b);
  std::vector<Tensor> parts;
  for (int64_t i = 0; i < offs.numel(); ++i) parts.push_back(mm(left[i], right[i]));
  if (cuts_a && cuts_b) return stack(parts);
  const int joined = cuts_a ? 0 : 1;
  Dims rest(parts.back().sizes());
  rest[joined] = lengths.back();
  parts.push_back(zeros(rest, {.dtype = mat_a.dtype(), .device = mat_a.device()}));
  return cat(parts, joined);
}

Tensor kron(const Tensor& input, const Tensor& other) {
  const int rank = std::max(input.dim(), other.dim());
  Dims coarse, fine, sizes;
  for (int d = -rank; d < 0; ++d) {
    const std::int64_t blocks = -d <= input.dim() ? input.size(d) : 1;
    const std::int64_t block = -d <= other.dim() ? other.size(d) : 1;
    coarse.append(IntList{blocks, 1});
    fine.append(IntList{1, block});
    sizes.push_back(checked_numel("kron", {blocks, block}));
  }
  return view(view(contiguous(input), coarse) * view(contiguous(other), fine), sizes);
}

Tensor inner(const Tensor& input, const Tensor& other) {
  if (input.dim() == 0 || other.dim() == 0) return input * other;
  if (input.size(-1) != other.size(-1)) {
    fail("inner: expected equal last dimensions, but got shapes ", input.sizes(), " and ",
         other.sizes());
  }
  if (other.dim() <= 2) return matmul(input, t(other));
  return tensordot(input, other, {-1}, {-1});
}

Tensor addr(const Tensor& input, const Tensor& vec1, const Tensor& vec2, Scalar beta,
            Scalar alpha) {
  if (has_op_mode()) return call_in_mode({"addr"}, addr, input, vec1, vec2, beta, alpha);
  if (vec1.dim() != 1 || vec2.dim() != 1 ||
      !broadcasts_to(input.sizes(), {vec1.numel(), vec2.numel()})) {
    fail("addr: expected two vectors, and an input that broadcasts to their outer product, but ",
         "got shapes ", vec1.sizes(), ", ", vec2.sizes(), " and ", input.sizes());
  }
  const DType dtype = promote_types(result_type(input, vec1), vec2.dtype());
  for (const Scalar factor : {beta, alpha}) {
    if (category(factor.dtype()) > std::max(category(dtype), DTypeCategory::Integer) ||
        (factor.dtype() == DType::Bool && dtype != DType::Bool)) {
      fail("addr: beta and alpha must suit the result's dtype ", dtype, ", but got ", factor);
    }
  }
  if (dtype == DType::Bool) return (input & beta.to_bool()) | outer(vec1 & alpha.to_bool(), vec2);
  return addmm(to(input, dtype), unsqueeze(to(vec1, dtype), 1), unsqueeze(to(vec2, dtype), 0), beta,
               alpha);
}

Tensor addbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta,
              Scalar alpha) {
  if (batch1.dim() != 3 || batch2.dim() != 3 || batch1.size(0) != batch2.size(0) ||
      batch1.size(2) != batch2.size(1)) {
    fail("addbmm: expected shapes (b, n, m) and (b, m, p), but got ", batch1.sizes(), " and ",
         batch2.sizes());
  }
  return addmm(input, flatten(transpose(batch1, 0, 1), 1), flatten(batch2, 0, 1), beta, alpha);
}

Tensor addmm_(const Tensor& input, const Tensor& mat1, const Tensor& mat2, Scalar beta,
              Scalar alpha) {
  return overwrite("addmm_", input, {mat1, mat2},
                   [&](const Tensor& x) { return addmm(x, mat1, mat2, beta, alpha); });
}

Tensor addmv_(const Tensor& input, const Tensor& mat, const Tensor& vec, Scalar beta,
              Scalar alpha) {
  return overwrite("addmv_", input, {mat, vec},
                   [&](const Tensor& x) { return addmv(x, mat, vec, beta, alpha); });
}

Tensor addr_(const Tensor& input, const Tensor& vec1, const Tensor& vec2, Scalar beta,
             Scalar alpha) {
  return overwrite("addr_", input, {vec1, vec2},
                   [&](const Tensor& x) { return addr(x, vec1, vec2, beta, alpha); });
}

Tensor addbmm_(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta,
               Scalar alpha) {
  return overwrite("addbmm_", input, {batch1, batch2},
                   [&](const Tensor& x) { return addbmm(x, batch1, batch2, beta, alpha); });
}

Tensor baddbmm_(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta,
                Scalar alpha) {
  return overwrite("baddbmm_", input, {batch1, batch2},
                   [&](const Tensor& x) { return baddbmm(x, batch1, batch2, beta, alpha); });
}

}  // namespace steppe
