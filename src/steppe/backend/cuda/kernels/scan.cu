// Kernel::scan. Many lines get a thread each, and few go to CUB.
#include "steppe/backend/calls/scan.h"
#include "steppe/backend/cuda/kernels/scan_job.h"

namespace steppe::detail::gpu {
namespace {

__global__ void __launch_bounds__(kThreads) line_kernel(const __grid_constant__ ScanJob job) {
  const int64_t first = first_item() * job.length.size;
  if (first >= job.count) return;
  ScanItem total{};
  for (int64_t item = first; item < first + job.length.size; ++item) {
    total = job.rule(total, job.read(item));
    job.write(item, total);
  }
}

}  // namespace

void entry::scan(const CallOf<kernel::Scan>& call) {
  const auto& params = call.params;
  const View result = call.out.result;
  if (result.numel() == 0) return;
  const View given_links = call.in.links;
  const Staged source = row_major(call.in.source);
  const bool has_links = given_links.data && given_links.numel() > 0;
  const Staged links = has_links ? row_major(given_links) : Staged(View());
  const int64_t length = result.sizes[params.dim], lines = result.numel() / length;
  const int64_t inner = contiguous_strides(result.sizes)[params.dim];
  const ScanJob job{{params.scan, is_floating(result.dtype)},
                    params.reversed,
                    result.numel(),
                    Divider(length),
                    Divider(inner),
                    source,
                    links,
                    result,
                    static_cast<int64_t*>(call.out.positions.data)};
  // Threads read together only if their lines are short or lie side by side.
  constexpr int64_t kShortLine = 16, kManyLines = 2048;
  const bool suits_cub = length > kShortLine && (lines < kManyLines || inner == 1);
  // How CUB groups the elements depends on the timing of its blocks.
  const bool rounds = job.rule.is_real && params.scan != Scan::Max && params.scan != Scan::Min;
  if (suits_cub && !(rounds && is_set(CudaFlag::Deterministic))) return scan_items(job);
  launch(line_kernel, ceil_div(lines, kThreads), job);
}

}  // namespace steppe::detail::gpu
