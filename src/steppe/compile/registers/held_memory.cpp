#include "steppe/compile/registers/held_memory.h"

#include <algorithm>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/compile/passes/effects.h"

namespace steppe::detail {

HeldMemory::HeldMemory(const Trace& trace, ConstantOf constant_of, ValueGraph& graph)
    : trace_(trace), constant_of_(constant_of), graph_(graph), windows_(trace.buffers.size()) {
  for (const Call& call : trace.calls) {
    if (is_refill(call)) {
      include(call.outputs[0], false);
    } else if (is_small(call)) {
      for_each_access(call, [&](const Access& access) { include(access, true); });
    }
  }
  std::size_t cell_count = 0;
  for (Window& window : windows_) {
    if (!window.dtype) continue;
    const std::int64_t size = element_size(*window.dtype), bytes = window.end - window.begin;
    // A few elements that lie far apart would cost more cells than the trace has calls.
    const bool is_sparse = bytes / size > 32 * window.named + 256 || bytes > INT32_MAX;
    if (window.is_mixed || is_sparse || needs_lowering(*window.dtype) || bytes % size != 0) {
      window.dtype.reset();
      continue;
    }
    window.first_cell = cell_count;
    cell_count += bytes / size;
  }
  cells_.resize(cell_count);
}

bool HeldMemory::is_refill(const Call& call) const {
  if (call.kernel != Kernel::copy) return false;
  const Access &target = call.outputs[0], &source = call.inputs[0];
  return target.dtype == DType::UInt8 && target.sizes.size() == 1 && target.sizes[0] > 0 &&
         target.sizes[0] <= kMostElements * element_size(DType::Float64) &&
         constant_of_(source.buffer) && covers_buffer(trace_, target) &&
         has_layout_of(target, source);
}

bool HeldMemory::is_small(const Call& call) const {
  bool fits = true;
  for_each_access(call, [&](const Access& access) {
    const std::int64_t count = numel_of(access);
    fits &= count > 0 && count <= kMostElements &&
            count * element_size(access.dtype) <=
                std::int64_t{kMostVectors} * graph_.machine().vector_bytes;
  });
  return fits;
}

void HeldMemory::include(const Access& access, bool decides_dtype) {
  if (constant_of_(access.buffer)) return;
  Window& window = windows_[access.buffer];
  const std::int64_t size = element_size(access.dtype);
  window.begin = std::min(window.begin, access.offset);
  window.end = std::max(window.end, access.offset + extent(access.sizes, access.strides) * size);
  window.named += numel_of(access);
  if (!decides_dtype) return;
  window.is_mixed |= window.dtype.value_or(access.dtype) != access.dtype || access.offset % size;
  window.dtype = access.dtype;
}

std::optional<DType> HeldMemory::dtype_of(int buffer) const { return windows_[buffer].dtype; }

bool HeldMemory::can_hold(const Call& call) const {
  bool can = is_small(call);
  for_each_access(call, [&](const Access& access) {
    can &= constant_of_(access.buffer) ? !needs_lowering(access.dtype)
                                       : dtype_of(access.buffer) == access.dtype;
  });
  return can;
}

SmallVector<std::int64_t, kMostElements> HeldMemory::indices_of(const Access& access,
                                                                std::int64_t begin) const {
  SmallVector<std::int64_t, kMostElements> indices{(access.offset - begin) /
                                                   element_size(access.dtype)};
  for (std::size_t dim = access.sizes.size(); dim-- > 0;) {
    const std::size_t inner = indices.size();
    for (std::int64_t i = 1; i < access.sizes[dim]; ++i) {
      for (std::size_t j = 0; j < inner; ++j) {
        indices.push_back(indices[j] + i * access.strides[dim]);
      }
    }
  }
  return indices;
}

Elements HeldMemory::read_constant(const Access& access, DType type) {
  const BlockFunction convert = cpu::block_library().conversion(type, access.dtype);
  const std::byte* data = constant_of_(access.buffer) + access.offset;
  Elements elements;
  for (const std::int64_t index : indices_of(access, access.offset)) {
    const void* element = data + index * element_size(access.dtype);
    std::uint64_t bits = 0;
    convert(&bits, &element, 1);
    elements.push_back(graph_.literal(type, bits));
  }
  return elements;
}

cpu::Instruction HeldMemory::transfer(cpu::Operation operation, int buffer, DType type,
                                      std::int64_t first, std::int64_t count) {
  Window& window = windows_[buffer];
  if (window.address.value < 0) {
    window.address = graph_.address();
    addresses_.push_back({window.address.value, {buffer, window.begin, DType::UInt8, {}, {}}});
  }
  const DType dtype = window.dtype.value_or(type);
  return {.operation = operation,
          .type = type,
          .other = dtype,
          .count = static_cast<std::uint8_t>(count),
          .position = static_cast<std::uint32_t>(first * element_size(dtype))};
}

void HeldMemory::link(int& head, std::int64_t index) {
  links_.push_back({static_cast<int>(index), head});
  head = static_cast<int>(links_.size()) - 1;
}

void HeldMemory::fill(Window& window, std::int64_t index, Lanes element) {
  Cell& cell = cells_of(window)[index];
  if (cell.element.value < 0) link(window.last_filled, index);
  cell.element = element;
}

Elements HeldMemory::read(const Access& access, DType type) {
  if (constant_of_(access.buffer)) return read_constant(access, type);
  Window& window = windows_[access.buffer];
  const Cell* cells = cells_of(window);
  const DType held = is_float32_or_64(access.dtype) ? access.dtype : type;
  // An integer that was loaded as one float type may round differently to the other.
  const auto is_missing = [&](std::int64_t index) {
    const Lanes element = cells[index].element;
    return element.value < 0 || (access.dtype != DType::Bool && graph_.type_of(element) != held);
  };
  const auto indices = indices_of(access, window.begin);
  const auto lanes = static_cast<std::int64_t>(graph_.lanes_of(held));
  Elements elements;
  for (const std::int64_t index : indices) {
    if (is_missing(index)) {
      std::int64_t first = index, limit = std::min(index + lanes, indices.back() + 1);
      // A loop reads its scalars in either direction, so each comes with its neighbours.
      if (indices.back() == indices[0]) {
        while (first % lanes != 0 && is_missing(first - 1)) --first;
        limit = std::min((index / lanes + 1) * lanes,
                         (window.end - window.begin) / element_size(access.dtype));
      }
      std::int64_t end = index + 1;
      while (end < limit && is_missing(end)) ++end;
      const auto load = transfer(cpu::Operation::Load, access.buffer, held, first, end - first);
      const int value = graph_.load(load, window.address);
      for (std::int64_t i = first; i < end; ++i) {
        fill(window, i, graph_.element_of(value, i - first));
      }
    }
    elements.push_back(graph_.converted(cells[index].element, type));
  }
  return elements;
}

void HeldMemory::write(const Access& target, ElementList elements) {
  Window& window = windows_[target.buffer];
  const auto indices = indices_of(target, window.begin);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const Lanes element = elements[elements.size() == 1 ? 0 : i];
    fill(window, indices[i],
         target.dtype == DType::Bool ? element : graph_.converted(element, target.dtype));
    if (!std::exchange(cells_of(window)[indices[i]].is_written, true)) {
      link(window.last_written, indices[i]);
    }
  }
}

void HeldMemory::store(int buffer) {
  Window& window = windows_[buffer];
  SmallVector<int, kMostElements> written;
  for (int at = std::exchange(window.last_written, -1); at >= 0; at = links_[at].next) {
    written.push_back(links_[at].index);
  }
  std::ranges::sort(written);
  for (std::size_t i = 0; i < written.size();) {
    const int first = written[i];
    const DType type = graph_.type_of(cells_of(window)[first].element);
    Elements run;
    do {
      Cell& cell = cells_of(window)[written[i++]];
      cell.is_written = false;
      run.push_back(graph_.converted(cell.element, type));
    } while (i < written.size() && written[i] == written[i - 1] + 1 &&
             run.size() < graph_.lanes_of(type));
    const auto store = transfer(cpu::Operation::Store, buffer, type, first, std::ssize(run));
    const Lanes sources[] = {window.address, graph_.pack(run)};
    graph_.add_effect(store, sources);
  }
}

void HeldMemory::forget(int buffer) {
  Window& window = windows_[buffer];
  for (int at = std::exchange(window.last_filled, -1); at >= 0; at = links_[at].next) {
    cells_of(window)[links_[at].index] = {};
  }
}

}  // namespace steppe::detail
