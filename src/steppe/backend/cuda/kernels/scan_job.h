#pragma once

#include <cmath>

#include "steppe/backend/calls/scan.h"
#include "steppe/backend/cuda/kernels/access.h"

// Kernel::scan as one associative scan over all lines, laid end to end in the order of scanning.
namespace steppe::detail::gpu {

// What a stretch of elements comes to.
struct ScanItem {
  union Word {
    double real;
    int64_t integer;
  };

  Word value;
  // For an extreme its position. For a product of floats, or of a recurrence's links, the mantissa:
  // a stretch's product may leave float64's range though no product from the line's start does.
  Word extra;
  int64_t exponent;
  bool starts;  // whether a line starts within the stretch, so that nothing earlier counts

  STEPPE_DEVICE void set_product(double factor, int64_t scale) {
    int shift = 0;
    extra.real = std::frexp(factor, &shift);
    exponent = scale + shift;
  }

  STEPPE_DEVICE double product_times(double factor) const {
    constexpr int64_t kBeyondRange = 4096;
    int shift = 0;
    const double mantissa = extra.real * std::frexp(factor, &shift);
    const int64_t scale = exponent + shift;
    return std::ldexp(mantissa, static_cast<int>(scale < -kBeyondRange  ? -kBeyondRange
                                                 : scale > kBeyondRange ? kBeyondRange
                                                                        : scale));
  }
};

struct ScanRule {
  template <class T>
  STEPPE_DEVICE bool wins(T later, T earlier) const {
    return (scan == Scan::Max ? later >= earlier : later <= earlier) || later != later;
  }

  STEPPE_DEVICE ScanItem operator()(const ScanItem& a, const ScanItem& b) const {
    if (b.starts) return b;
    ScanItem both = b;
    if (scan == Scan::Max || scan == Scan::Min) {
      if (is_real ? !wins(b.value.real, a.value.real) : !wins(b.value.integer, a.value.integer)) {
        both = a;
      }
    } else if (is_real && scan == Scan::Sum) {
      both.value.real = a.value.real + b.value.real;
    } else if (is_real) {
      if (scan == Scan::Recurrence) both.value.real += b.product_times(a.value.real);
      both.set_product(a.extra.real * b.extra.real, a.exponent + b.exponent);
    } else {
      const std::uint64_t x = a.value.integer, y = b.value.integer;  // these wrap
      both.value.integer = static_cast<int64_t>(scan == Scan::Sum ? x + y : x * y);
    }
    both.starts = a.starts;
    return both;
  }

  STEPPE_DEVICE bool multiplies_floats() const { return is_real && scan == Scan::Product; }

  Scan scan;
  bool is_real;
};

// The operands are dense, of shape (outer, length, inner).
struct ScanJob {
  struct Place {
    int64_t outer, position, inner;
    bool is_first;
  };

  STEPPE_DEVICE Place place_of(int64_t item) const {
    const int64_t step = length.split(item), column = inner.split(item);
    return {item, reversed ? length.size - 1 - step : step, column, step == 0};
  }

  STEPPE_DEVICE int64_t offset_of(const Place& at) const {
    return (at.outer * length.size + at.position) * inner.size + at.inner;
  }

  STEPPE_DEVICE ScanItem read(int64_t item) const {
    const Place at = place_of(item);
    ScanItem found{{}, {}, 0, at.is_first};
    if (rule.is_real) {
      found.value.real = source.get<double>(offset_of(at));
    } else {
      found.value.integer = source.get<int64_t>(offset_of(at));
    }
    if (rule.multiplies_floats()) {
      found.set_product(found.value.real, 0);
    } else if (rule.scan != Scan::Recurrence) {
      found.extra.integer = at.position;
    } else if (!at.is_first) {
      const int64_t link = at.outer * (length.size - 1) + at.position - !reversed;
      found.set_product(links.get<double>(link * inner.size + at.inner), 0);
    }
    return found;
  }

  STEPPE_DEVICE void write(int64_t item, const ScanItem& total) const {
    const int64_t offset = offset_of(place_of(item));
    if (rule.is_real) {
      result.set(offset, rule.multiplies_floats() ? total.product_times(1) : total.value.real);
    } else {
      result.set(offset, total.value.integer);
    }
    if (positions) positions[offset] = total.extra.integer;
  }

  ScanRule rule;
  bool reversed;
  int64_t count;
  Divider length, inner;
  Elements source, links, result;
  int64_t* positions;
};

// By CUB.
void scan_items(const ScanJob& job);

}  // namespace steppe::detail::gpu
