#pragma once

#include "steppe/backend/calls/recurrent.h"
#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/math/value.h"

// What a recurrent cell does to one row between its matrix products. A row of gates, or of what is
// kept, is several parts of `size` elements.
namespace steppe::detail::cpu::STEPPE_SIMD {

// The same vector of each part of a row.
template <class T, bool kWhole>
struct CellLanes {
  HWY_INLINE Vec<T> load(const T* row, int part = 0) const {
    const T* source = row + part * size + first;
    return kWhole ? Vec<T>::load(source) : Vec<T>::load_first(source, size - first);
  }
  template <class... Parts>
  HWY_INLINE void store(T* row, Parts... parts) const {
    T* target = row + first;
    (((kWhole ? parts.store(target) : parts.store_first(target, size - first)), target += size),
     ...);
  }

  int64_t first, size;
};

template <class T, class Body>
HWY_INLINE void across_cell(int64_t size, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes<T> <= size; first += kLanes<T>) body(CellLanes<T, true>{first, size});
  if (first < size) body(CellLanes<T, false>{first, size});
}

template <class T>
struct CellRow {
  const T *from_input, *from_hidden;  // the two terms of each gate
  T* hidden;                          // a GRU reads it too
  T* cell;
  T* kept;  // may be null
};

template <class T>
HWY_NOINLINE void advance_cell(Cell kind, int64_t size, const CellRow<T> row) {
  using V = Vec<T>;
  const auto gate = [&](auto at, int part) __attribute__((always_inline)) {
    return at.load(row.from_input, part) + at.load(row.from_hidden, part);
  };
  if (kind == Cell::Lstm) {
    across_cell<T>(
        size, [&](auto at) __attribute__((always_inline)) {
          const V input = math::logistic(gate(at, 0)), forget = math::logistic(gate(at, 1));
          const V candidate = tanh(gate(at, 2)), output = math::logistic(gate(at, 3));
          const V before = at.load(row.cell);
          const V cell = fma(forget, before, input * candidate);
          at.store(row.cell, cell);
          at.store(row.hidden, output * tanh(cell));
          if (row.kept != nullptr) at.store(row.kept, input, forget, candidate, output, before);
        });
  } else if (kind == Cell::Gru) {
    across_cell<T>(
        size, [&](auto at) __attribute__((always_inline)) {
          const V reset = math::logistic(gate(at, 0)), update = math::logistic(gate(at, 1));
          const V recalled = at.load(row.from_hidden, 2);
          const V candidate = tanh(fma(reset, recalled, at.load(row.from_input, 2)));
          at.store(row.hidden, fma(at.load(row.hidden) - candidate, update, candidate));
          if (row.kept != nullptr) at.store(row.kept, reset, update, candidate, recalled);
        });
  } else {
    across_cell<T>(
        size, [&](auto at) __attribute__((always_inline)) {
          const V sum = gate(at, 0);
          const V hidden = kind == Cell::Tanh ? tanh(sum) : select(sum <= T{0}, T{0}, sum);
          at.store(row.hidden, hidden);
          if (row.kept != nullptr) at.store(row.kept, hidden);
        });
  }
}

template <class T>
struct CellGradientRow {
  const T *kept, *hidden_before;
  // These come as the gradients of the new states. The cell's becomes that of the old cell, and a
  // GRU's hidden one becomes the term of the old state's that passes by the gates.
  T *hidden, *cell;
  T *gates, *hidden_gates;
};

template <class T>
HWY_NOINLINE void differentiate_cell(Cell kind, int64_t size, const CellGradientRow<T> row) {
  using V = Vec<T>;
  const auto logistic_slope = [](V y) __attribute__((always_inline)) { return y * (1 - y); };
  const auto tanh_slope = [](V y) __attribute__((always_inline)) { return fnma(y, y, 1); };
  if (kind == Cell::Lstm) {
    across_cell<T>(
        size, [&](auto at) __attribute__((always_inline)) {
          const V input = at.load(row.kept, 0), forget = at.load(row.kept, 1);
          const V candidate = at.load(row.kept, 2), output = at.load(row.kept, 3);
          const V before = at.load(row.kept, 4), hidden = at.load(row.hidden);
          const V squashed = tanh(fma(forget, before, input * candidate));
          const V cell = fma(hidden * output, tanh_slope(squashed), at.load(row.cell));
          at.store(row.cell, cell * forget);
          at.store(row.gates, cell * candidate * logistic_slope(input),
                   cell * before * logistic_slope(forget), cell * input * tanh_slope(candidate),
                   hidden * squashed * logistic_slope(output));
        });
  } else if (kind == Cell::Gru) {
    across_cell<T>(
        size, [&](auto at) __attribute__((always_inline)) {
          const V reset = at.load(row.kept, 0), update = at.load(row.kept, 1);
          const V candidate = at.load(row.kept, 2), hidden = at.load(row.hidden);
          const V of_candidate = hidden * (1 - update) * tanh_slope(candidate);
          const V of_reset = of_candidate * at.load(row.kept, 3) * logistic_slope(reset);
          const V of_update =
              hidden * (at.load(row.hidden_before) - candidate) * logistic_slope(update);
          at.store(row.hidden, hidden * update);
          at.store(row.gates, of_reset, of_update, of_candidate);
          at.store(row.hidden_gates, of_reset, of_update, of_candidate * reset);
        });
  } else {
    across_cell<T>(
        size, [&](auto at) __attribute__((always_inline)) {
          const V y = at.load(row.kept), hidden = at.load(row.hidden);
          at.store(row.gates,
                   kind == Cell::Tanh ? hidden * tanh_slope(y) : select(y <= T{0}, T{0}, hidden));
        });
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
