#include "steppe/backend/cpu/kernels/elementwise/activator.h"

#include <algorithm>
#include <utility>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

Activator::Activator(const Activation& activation, DType dtype, bool watched)
    : run_(block_kernel(activation.formula, dtype)),
      watched_(watched),
      element_bytes_(element_size(dtype)) {
  for (int k = 0; k + 1 < arity_of(activation.formula); ++k) {
    most_at_once_ = kSpreadBytes / element_bytes_;
    convert(constants_[k], dtype, 1, &activation.constants[k], DType::Float64, 0, most_at_once_);
  }
}

void Activator::apply_to_rows(std::byte* values, int64_t rows, int64_t columns,
                              int64_t stride) const {
  if (stride == columns) columns *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t done = 0; done < columns;) {
      const int64_t now = std::min(columns - done, most_at_once_);
      std::byte* const next = values + (row * stride + done) * element_bytes_;
      const void* const in[kMaxArity] = {next, constants_[0], constants_[1]};
      run_(next, in, now);
      done += now;
    }
  }
}

void Activator::apply(void* values, int64_t rows, int64_t columns, int64_t stride) const {
  auto* const bytes = static_cast<std::byte*>(values);
  if (!watched_) return apply_to_rows(bytes, rows, columns, stride);
  const std::uint64_t status = read_float_status();
  {
    const FlushScope mode(Flush::None);
    apply_to_rows(bytes, rows, columns, stride);
  }
  if (read_float_status() != status) write_float_status(status);
}

void Activator::apply_on_threads(void* values, int64_t count) const {
  parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
    apply_to_rows(static_cast<std::byte*>(values) + begin * element_bytes_, 1, end - begin, 0);
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
