#include "steppe/ops/shape/factory.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "steppe/backend/calls/elementwise.h"
#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/fill_value.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

class BorrowedStorage final : public Storage {
 public:
  BorrowedStorage(void* data, std::size_t bytes, Device device, std::function<void()> release)
      : Storage(data, bytes, device), release_(std::move(release)) {
    mark_borrowed();
  }

 private:
  // Memory passed to another library and back is borrowed from a chain of lenders. Those further
  // along wait in a list, so that a long chain cannot overflow the stack.
  ~BorrowedStorage() override {
    using Releases = std::vector<std::function<void()>>;
    static thread_local Releases* waiting = nullptr;
    if (waiting) {
      waiting->push_back(std::exchange(release_, nullptr));
      return;
    }
    Releases releases;
    waiting = &releases;
    for (auto release = std::exchange(release_, nullptr);; releases.pop_back()) {
      if (release) release();
      release = nullptr;
      if (releases.empty()) break;
      release = std::move(releases.back());
    }
    waiting = nullptr;
  }

  std::function<void()> release_;
};

Tensor make(const char* op, IntList sizes, const TensorOptions& options, DType fallback) {
  checked_numel(op, sizes);
  const DType dtype = options.dtype.value_or(fallback);
  const Device device = options.device.value_or(Device{});
  if (options.format == MemoryFormat::Preserve) return allocate(sizes, dtype, device);
  return allocate(sizes, format_strides(op, sizes, options.format), dtype, device);
}

Tensor make_like(const char* op, const Tensor& model, TensorOptions options) {
  options.dtype = options.dtype.value_or(model.dtype());
  options.device = options.device.value_or(model.device());
  if (options.format != MemoryFormat::Preserve)
    return make(op, model.sizes(), options, model.dtype());
  return allocate_like(model, *options.dtype, *options.device);
}

Tensor filled(const char* op, Tensor result, Scalar value, const TensorOptions& options) {
  launch<kernel::Copy>({result}, {fill_value_for(op, value, result)});
  return finish_factory(std::move(result), options);
}

void fill_range(const Tensor& result, double start, double step) {
  launch<kernel::Arange>({false, 0, 0, start, step}, {result}, {});
}

}  // namespace

Tensor detail::finish_factory(Tensor result, const TensorOptions& options) {
  if (options.requires_grad) {
    if (!is_differentiable(result.dtype())) {
      fail("requires_grad: only floating and complex tensors can require gradients, but got ",
           result.dtype());
    }
    result.impl().requires_grad = true;
    ensure_leaf(result);
  }
  return result;
}

Tensor empty(IntList sizes, const TensorOptions& options) {
  return finish_factory(make("empty", sizes, options, default_dtype()), options);
}

Tensor empty_strided(IntList sizes, IntList strides, const TensorOptions& options) {
  const bool is_empty = checked_numel("empty_strided", sizes) == 0;
  bool valid = strides.size() == sizes.size();
  std::int64_t span = 1;
  for (std::size_t d = 0; valid && d < sizes.size(); ++d) {
    std::int64_t reach = 0;
    valid = strides[d] >= 0 && !__builtin_mul_overflow(sizes[d] - 1, strides[d], &reach) &&
            !__builtin_add_overflow(span, reach, &span);
  }
  if (!valid) {
    fail("empty_strided: expected a stride for each size in ", sizes,
         ", none negative or too large, but got ", strides);
  }
  const Tensor memory = empty({is_empty ? 0 : span}, {options.dtype, options.device});
  return finish_factory(alias(memory, sizes, strides, 0), options);
}

Tensor empty_permuted(IntList sizes, IntList order, const TensorOptions& options) {
  checked_numel("empty_permuted", sizes);
  Dims strides(sizes.size(), 0);
  bool valid = order.size() == sizes.size();
  std::int64_t step = 1;
  for (std::size_t i = order.size(); valid && i-- > 0;) {
    const std::int64_t d = order[i];
    valid = d >= 0 && d < std::ssize(sizes) && strides[d] == 0;
    if (valid) strides[d] = std::exchange(step, step * std::max<std::int64_t>(sizes[d], 1));
  }
  if (!valid) {
    fail("empty_permuted: expected physical_layout to name each of ", sizes.size(),
         " dimensions once, but got ", order);
  }
  return empty_strided(sizes, strides, options);
}

Tensor zeros(IntList sizes, const TensorOptions& options) {
  return filled("zeros", make("zeros", sizes, options, default_dtype()), 0, options);
}

Tensor ones(IntList sizes, const TensorOptions& options) {
  return filled("ones", make("ones", sizes, options, default_dtype()), 1, options);
}

Tensor full(IntList sizes, Scalar value, const TensorOptions& options) {
  const DType natural = value.is_floating()  ? default_dtype()
                        : value.is_complex() ? to_complex(default_dtype())
                                             : value.dtype();
  return filled("full", make("full", sizes, options, natural), value, options);
}

Tensor empty_like(const Tensor& model, const TensorOptions& options) {
  return finish_factory(make_like("empty_like", model, options), options);
}

Tensor zeros_like(const Tensor& model, const TensorOptions& options) {
  return filled("zeros_like", make_like("zeros_like", model, options), 0, options);
}

Tensor ones_like(const Tensor& model, const TensorOptions& options) {
  return filled("ones_like", make_like("ones_like", model, options), 1, options);
}

Tensor full_like(const Tensor& model, Scalar value, const TensorOptions& options) {
  return filled("full_like", make_like("full_like", model, options), value, options);
}

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const bool integral = !start.is_floating() && !end.is_floating() && !step.is_floating();
  const double first = start.to_double();
  const double stride = step.to_double();
  // Integers subtract exactly, also where a double could not tell them apart.
  const long double span =
      integral ? static_cast<long double>(end.to_int()) - start.to_int() : end.to_double() - first;
  const long double steps = integral ? span / step.to_int() : static_cast<double>(span) / stride;
  if (stride == 0 || !(steps >= 0 && steps < 0x1p63L)) {
    fail("arange: cannot go from ", start, " to ", end, " in steps of ", step);
  }
  if (options.dtype == DType::Bool) fail<ErrorKind::NotImplemented>("arange: cannot count in bool");
  Tensor result = make("arange", {static_cast<std::int64_t>(std::ceil(steps))}, options,
                       integral ? DType::Int64 : default_dtype());
  // As in PyTorch and NumPy, an integer result has a whole start and a whole step.
  const bool whole = integral || is_integer(result.dtype());
  if (whole) {
    for (const Scalar value : {start, step}) check_range("arange", value, DType::Int64);
  }
  const ArangeParams params{whole, whole ? start.to_int() : 0, whole ? step.to_int() : 0, first,
                            stride};
  launch<kernel::Arange>(params, {result}, {});
  return finish_factory(std::move(result), options);
}

Tensor linspace(Scalar first, Scalar last, std::int64_t steps, const TensorOptions& options) {
  if (first.is_complex() || last.is_complex()) {
    const DType dtype = options.dtype.value_or(to_complex(default_dtype()));
    if (!is_complex(dtype))
      fail("linspace: expected a complex dtype for complex ends, but got ", dtype);
    const TensorOptions of_part{.dtype = to_real(dtype), .device = options.device};
    return finish_factory(complex(linspace(first.real(), last.real(), steps, of_part),
                                  linspace(first.imag(), last.imag(), steps, of_part)),
                          options);
  }
  double start = first.to_double(), end = last.to_double();
  Tensor result = make("linspace", {steps}, options, default_dtype());
  check_range("linspace", start, result.dtype());
  if (steps > 1) check_range("linspace", end, result.dtype());
  if (steps < 2) return filled("linspace", std::move(result), start, options);
  if (is_integer(result.dtype())) {
    start = std::trunc(start);
    end = std::trunc(end);
  }
  fill_range(result, start, (end - start) / static_cast<double>(steps - 1));
  fill_(select(result, 0, -1), end);  // exactly, whatever the step's rounding
  return finish_factory(std::move(result), options);
}

Tensor logspace(double start, double end, std::int64_t steps, double base,
                const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(default_dtype());
  if (dtype == DType::Bool) fail<ErrorKind::NotImplemented>("logspace: not defined for bool");
  if (steps < 0) fail("logspace: expected steps from 0, but got ", steps);
  if (is_integer(dtype)) {
    start = std::trunc(start);
    end = std::trunc(end);
  }
  const Tensor powers =
      linspace(start, end, steps, {.dtype = DType::Float64, .device = options.device});
  return finish_factory(to(pow(base, powers), dtype), options);
}

Tensor eye(std::int64_t rows, std::int64_t columns, const TensorOptions& options) {
  Tensor result = zero_(make("eye", {rows, columns}, options, default_dtype()));
  fill_(alias(result, {std::min(rows, columns)}, {result.stride(0) + result.stride(1)}, 0), 1);
  return finish_factory(std::move(result), options);
}

Tensor from_values(const void* values, std::int64_t count, DType dtype, IntList sizes) {
  if (checked_numel("tensor", sizes) != count) {
    fail("tensor: shape ", sizes, " does not hold the ", count, " values given");
  }
  if (!values && count > 0) fail<ErrorKind::Value>("tensor: the values are null");
  Tensor result = allocate(sizes, dtype, Device{});
  if (count > 0) std::memcpy(result.impl().data(), values, count * element_size(dtype));
  if (Observer* seen_by = observer()) seen_by->filled_by_host(result);
  return result;
}

Tensor from_memory(void* data, IntList sizes, IntList strides, DType dtype, Device device,
                   std::function<void()> release) {
  const std::int64_t numel = checked_numel("from_memory", sizes);
  if (strides.size() != sizes.size() ||
      std::ranges::any_of(strides, [](auto s) { return s < 0; })) {
    fail<ErrorKind::Value>("from_memory: expected a stride for each size in ", sizes,
                           ", none negative, but got ", strides);
  }
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (numel > 0 && (address == 0 || address % element_size(to_real(dtype)) != 0)) {
    fail<ErrorKind::Value>("from_memory: the data is null or not aligned for ", dtype);
  }
  if (!device.is_cuda() || device.index < 0) {
    device.index = static_cast<std::int8_t>(backend_for(device.type).current_device());
  }
  const std::int64_t bytes = extent(sizes, strides) * element_size(dtype);
  auto impl = make_ref<TensorImpl>(
      make_ref<BorrowedStorage>(data, bytes, device, std::move(release)), dtype);
  impl->sizes.append(sizes);
  impl->strides.append(strides);
  impl->refresh_layout();
  return Tensor(std::move(impl));
}

}  // namespace steppe
