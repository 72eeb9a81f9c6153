#include "steppe/ops/index/mask.h"

#include "steppe/backend/calls/nonzero.h"
#include "steppe/core/use_watcher.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/advanced.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/random/sample.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/reduce/scan.h"
#include "steppe/ops/reduce/sort.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/rearrange.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

// On a GPU, the i-th true element is where the running count first exceeds i.
Tensor coordinates_by_search(const Tensor& mask, IntList sizes) {
  const Tensor counts = cumsum(flatten(mask), 0);
  const std::int64_t count = mask.numel() > 0 ? item(select(counts, 0, -1)).to_int() : 0;
  Tensor result = allocate({std::ssize(sizes), count}, DType::Int64, mask.device());
  if (result.numel() == 0) return result;
  Tensor rest = searchsorted(counts, arange(0, count, 1, {.device = mask.device()}), true);
  for (std::int64_t d = std::ssize(sizes) - 1; d > 0; --d) {
    copy_(select(result, 0, d), remainder(rest, sizes[d]));
    rest = floor_divide(rest, sizes[d]);
  }
  copy_(select(result, 0, 0), rest);
  return result;
}

std::int64_t count_on_host(const Tensor& mask) {
  const Tensor total = sum(mask);
  UseWatcher* watcher = use_watcher();
  if (!watcher || !watcher->assume_shape()) return item(total).to_int();
  const std::int64_t count = *reinterpret_cast<const std::int64_t*>(total.impl().data());
  require(total == count, ErrorKind::Runtime, "nonzero: the count is not the recorded one");
  return count;
}

// Of shape (rank, count), for the input taken as having `sizes`.
Tensor coordinates(const Tensor& input, IntList sizes) {
  if (input.device().is_meta()) {
    fail<ErrorKind::NotImplemented>(
        "nonzero: the result's shape depends on values, which a meta tensor does not have");
  }
  const Tensor mask = contiguous(to(input, DType::Bool));
  if (!has_kernel<kernel::Nonzero>(mask)) return coordinates_by_search(mask, sizes);
  Tensor result = allocate({std::ssize(sizes), count_on_host(mask)}, DType::Int64, Device{});
  if (result.numel() > 0) {
    launch<kernel::Nonzero>({result},
                            {alias(mask, sizes, contiguous_strides(sizes), mask.storage_offset())});
  }
  return result;
}

void check_mask(const char* op, const Tensor& mask) {
  if (mask.dtype() != DType::Bool) fail(op, ": expected a bool mask, but got ", mask.dtype());
}

}  // namespace

Tensor detail::true_positions(const Tensor& input) {
  const Tensor row = coordinates(input, {input.numel()});
  return alias(row, {row.numel()}, {1}, 0);
}

Tensor nonzero(const Tensor& input) { return detach(t(coordinates(input, input.sizes()))); }

std::vector<Tensor> nonzero_per_dim(const Tensor& input) {
  if (input.dim() <= 1) return {true_positions(input)};
  return unbind(coordinates(input, input.sizes()));
}

Tensor masked_select(const Tensor& input, const Tensor& mask) {
  check_mask("masked_select", mask);
  Dims sizes(input.sizes());
  broadcast_into("masked_select", sizes, mask.sizes());
  return take(expand(input, sizes), true_positions(expand(mask, sizes)));
}

Tensor masked_scatter_(const Tensor& input, const Tensor& mask, const Tensor& source) {
  const char* op = "masked_scatter";
  check_mask(op, mask);
  check_writable(op, input, false);
  if (source.dtype() != input.dtype()) {
    fail(op, ": expected a source of the input's dtype ", input.dtype(), ", but got ",
         source.dtype());
  }
  const Tensor chosen = expand(mask, input.sizes());
  // On the meta device any count gives the same shapes and the same graph.
  const Tensor positions =
      mask.device().is_meta() ? allocate({0}, DType::Int64, mask.device()) : true_positions(chosen);
  if (source.numel() < positions.numel()) {
    fail(op, ": the mask has ", positions.numel(), " true elements, but the source only ",
         source.numel());
  }
  const Tensor flat = flatten(input);
  put_along_(flat, 0, positions, narrow(flatten(source), 0, 0, positions.numel()));
  // An input that could not be flattened in place was written in a copy.
  if (flat.impl().data() != input.impl().data()) copy_(input, view(flat, input.sizes()));
  return input;
}

Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source) {
  return masked_scatter_(clone(broadcast_tensors({input, mask})[0], MemoryFormat::Contiguous), mask,
                         source);
}

Tensor nonzero_static(const Tensor& input, std::int64_t size, std::int64_t fill_value) {
  if (size < 0) fail("nonzero_static: expected a size of 0 or more, but got ", size);
  Tensor rows = full({size, input.dim()}, fill_value, {.device = input.device()});
  if (input.device().is_meta()) return rows;
  const Tensor found = nonzero(input);
  const std::int64_t kept = std::min(size, found.size(0));
  copy_(narrow(rows, 0, 0, kept), narrow(found, 0, 0, kept));
  return rows;
}

}  // namespace steppe
