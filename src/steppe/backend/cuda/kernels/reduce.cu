// Kernel::reduce. Slot 1 is the position within the reduced dimensions, slot 2 the values' offset,
// and slot 3 that of the positions or of the centre.
#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/cuda/kernels/number.h"
#include "steppe/backend/cuda/kernels/sweep.h"

namespace steppe::detail::gpu {
namespace {

template <class T, Reduction kReduction>
struct Accumulation : SweepDefaults<T> {
  using Context = T;  // the centre
  static constexpr Stored kStored = Stored::Any;
  // Counting a mask is common enough to have packs too.
  static constexpr bool kPacks = kReduction != Reduction::Product && !std::is_same_v<T, double>;

  STEPPE_DEVICE T begin(const Offsets<kSlots>& kept) const {
    return kReduction == Reduction::SquaredDeviation ? centre.get<T>(kept.of[3]) : T{};
  }
  STEPPE_DEVICE T empty() const { return kReduction == Reduction::Product; }
  STEPPE_DEVICE T merge(T a, T b) const {
    const Number<T> x(a), y(b);
    return (kReduction == Reduction::Product ? x * y : x + y).value;
  }
  STEPPE_DEVICE T gather(T& total, T middle, T x, T, int64_t) const {
    if constexpr (kReduction == Reduction::SquaredDeviation) x = (x - middle) * (x - middle);
    if constexpr (kReduction == Reduction::NanSum) x = x == x ? x : T{};
    return total = merge(total, x);
  }
  STEPPE_DEVICE void finish(T total, T, const Offsets<kSlots>& kept, bool writes) const {
    if constexpr (std::is_floating_point_v<T>) total /= divisor;
    if (writes) values.set(kept.of[2], total);
  }

  Elements values, centre;
  T divisor;
};

template <class T>
struct Extreme : SweepDefaults<T> {
  struct Sum {
    T value;
    int64_t position;
  };
  using typename SweepDefaults<T>::Context;
  static constexpr Stored kStored = Stored::Any;

  // Reverses the order of values, exactly and reversibly, so that a minimum is a maximum.
  STEPPE_DEVICE T oriented(T x) const {
    if constexpr (std::is_integral_v<T>) {
      return is_minimum ? ~x : x;
    } else {
      return is_minimum ? -x : x;
    }
  }

  STEPPE_DEVICE Sum empty() const {
    if constexpr (std::is_integral_v<T>) {
      return {INT64_MIN, INT64_MAX};
    } else {
      return {T(-INFINITY), INT64_MAX};
    }
  }
  STEPPE_DEVICE Sum merge(Sum a, Sum b) const {
    if (a.value > b.value) return a;
    const bool is_earlier = b.position < a.position;
    if (a.value <= b.value) return a.value < b.value || is_earlier ? b : a;
    const bool both_nan = a.value != a.value && b.value != b.value;
    return (both_nan ? is_earlier != takes_last_nan : b.value != b.value) ? b : a;
  }
  STEPPE_DEVICE T gather(Sum& best, Context, T x, T, int64_t position) const {
    best = merge(best, {oriented(x), position});
    return x;
  }
  STEPPE_DEVICE void finish(Sum best, Context, const Offsets<kSlots>& kept, bool writes) const {
    if (writes && values.data) values.set(kept.of[2], oriented(best.value));
    if (writes && positions.data) positions.set(kept.of[3], best.position);
  }

  Elements values, positions;
  bool is_minimum, takes_last_nan;
};

// A result's offsets, over the source's shape.
View offsets_of(const View& result, const View& source) {
  View offsets = result.broadcast_to(source.sizes);
  offsets.data = nullptr;
  return offsets;
}

template <Reduction kReduction>
void accumulate(const View& values, const View& source, const View& centre, std::uint64_t dim_mask,
                double divisor) {
  with_compute_type(values.dtype, [&]<class T>(T) {
    if constexpr (kReduction == Reduction::Sum || kReduction == Reduction::Product ||
                  std::is_floating_point_v<T>) {
      sweep(Accumulation<T, kReduction>{{}, values, centre, static_cast<T>(divisor)},
            {source, {}, offsets_of(values, source), offsets_of(centre, source), dim_mask});
    } else {
      fail("reduce: expected a floating result, but got ", values.dtype);
    }
  });
}

void find_extreme(const View& values, const View& positions, const View& source,
                  std::uint64_t dim_mask, bool is_minimum, bool takes_last_nan) {
  const View counter = positions.data ? positions_within(source.sizes, dim_mask) : View();
  with_compute_type(source.dtype, [&]<class T>(T) {
    sweep(Extreme<T>{{}, values, positions, is_minimum, takes_last_nan},
          {source, counter, offsets_of(values, source), offsets_of(positions, source), dim_mask});
  });
}

}  // namespace

void reduce_sum(const View& values, const View& source, std::uint64_t dim_mask, double divisor) {
  accumulate<Reduction::Sum>(values, source, {}, dim_mask, divisor);
}

void reduce_as_max_pool(const View& values, const View& positions, const View& source,
                        std::uint64_t dim_mask) {
  find_extreme(values, positions, source, dim_mask, false, true);
}

void entry::reduce(const CallOf<kernel::Reduce>& call) {
  const auto& params = call.params;
  const View source = call.in.source;
  const std::uint64_t mask = params.dim_mask;
  const auto with_kept_dims = [&](View view) {
    for (int d = 0; view.data && !params.keepdim && d < source.ndim(); ++d) {
      if (!(mask >> d & 1)) continue;
      view.sizes.insert(d, 1);
      view.strides.insert(d, 0);
    }
    return view;
  };
  const View values = with_kept_dims(call.out.values);
  switch (params.reduction) {
    case Reduction::Sum: return reduce_sum(values, source, mask, params.divisor);
    case Reduction::NanSum:
      return accumulate<Reduction::NanSum>(values, source, {}, mask, params.divisor);
    case Reduction::Product:
      return accumulate<Reduction::Product>(values, source, {}, mask, params.divisor);
    case Reduction::SquaredDeviation:
      return accumulate<Reduction::SquaredDeviation>(
          values, source, with_kept_dims(View(call.in.centre)), mask, params.divisor);
    case Reduction::Max:
    case Reduction::Min:
      return find_extreme(values, with_kept_dims(View(call.out.positions)), source, mask,
                          params.reduction == Reduction::Min, false);
    default: refuse(call.kernel, "reduction");
  }
}

}  // namespace steppe::detail::gpu
