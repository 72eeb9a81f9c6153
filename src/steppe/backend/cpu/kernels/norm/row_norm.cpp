// Layer, group, instance and RMS norm. A row stays in cache between the passes over it.
#include "steppe/backend/calls/row_norm.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/kernels/norm/deviation_floor.h"
#include "steppe/backend/cpu/kernels/simd/vec_gradual.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// A lane adds up this many terms in T before they move to double.
constexpr int64_t kSumLength = 64;

// One vector's place in a row.
template <class T, bool kWhole>
struct Place {
  HWY_INLINE Vec<T> load(const T* row) const {
    return kWhole ? Vec<T>::load(row + at) : Vec<T>::load_first(row + at, count);
  }
  HWY_INLINE void store(Vec<T> value, T* row) const {
    kWhole ? value.store(row + at) : value.store_first(row + at, count);
  }

  int64_t at, count;
};

template <class T, class Body>
HWY_INLINE void for_each_place(int64_t length, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes<T> <= length; at += kLanes<T>) body(Place<T, true>{at, kLanes<T>});
  if (at < length) body(Place<T, false>{at, length - at});
}

template <class T>
struct Two {
  HWY_INLINE void operator+=(Two other) {
    first = first + other.first, second = second + other.second;
  }

  T first, second;
};

// The sums over a row of the two vectors that `terms(place)` gives.
template <class T, class Terms>
HWY_INLINE Two<double> sum_places(int64_t length, const Terms& terms) {
  constexpr int64_t kStep = kLanes<T>;
  const Tag<T> d;
  Two<double> total{0, 0};
  for (int64_t at = 0; at < length;) {
    const int64_t end = std::min(length, at + 2 * kSumLength * kStep);
    Two<Vec<T>> even{0, 0}, odd{0, 0};
    for (; at + 2 * kStep <= end; at += 2 * kStep) {
      even += terms(Place<T, true>{at, kStep});
      odd += terms(Place<T, true>{at + kStep, kStep});
    }
    for (; at < end; at += kStep) {
      const int64_t count = std::min(kStep, end - at);
      const Two<Vec<T>> last = terms(Place<T, false>{at, count});
      const Mask<T> live{hn::FirstN(d, count)};
      even += {select(live, last.first, 0), select(live, last.second, 0)};
    }
    even += odd;
    total += {hn::GetLane(hn::SumOfLanes(d, even.first.raw)),
              hn::GetLane(hn::SumOfLanes(d, even.second.raw))};
  }
  return total;
}

// An operand as a row-major array, which is copied only if it is not one already. Stretches of a
// narrow float pass through the caller's buffer, so they are widened only in cache.
template <class T>
class Dense {
 public:
  // An output.
  explicit Dense(const Operand& operand) : dense_(operand) {
    if (!operand.present() || is_row_major(operand)) return;
    dense_ = copy_.emplace(operand, operand.dtype).uninitialized();
  }

  // An input. Its copy goes into `output`, if that is there to take it.
  Dense(const Operand& operand, const Dense* output) : dense_(operand) {
    if (is_row_major(operand)) return;
    const bool borrows = output && output->present() && output->dense_.dtype == operand.dtype;
    dense_ = borrows ? output->dense_ : copy_.emplace(operand, operand.dtype).uninitialized();
    copy_operand(dense_, operand);
  }

  bool present() const { return dense_.present(); }
  bool is_narrow() const { return dense_.dtype != dtype_of<T>; }

  T* locate(int64_t at, T* buffer) const { return is_narrow() ? buffer : dense_.as<T>() + at; }
  const T* read(int64_t at, int64_t count, T* buffer) const {
    if (is_narrow()) convert(buffer, dtype_of<T>, address(at), dense_.dtype, count);
    return locate(at, buffer);
  }
  // Keeps what was written at `locate`.
  void write(int64_t at, int64_t count, const T* buffer) const {
    if (is_narrow()) convert(address(at), dense_.dtype, buffer, dtype_of<T>, count);
  }
  void write_back() const {
    if (copy_) copy_->write_back();
  }

 private:
  std::byte* address(int64_t at) const {
    return dense_.as<std::byte>() + at * element_size(dense_.dtype);
  }

  std::optional<DenseCopy> copy_;
  Operand dense_;
};

// A long run is a loop with one weight. Short runs would waste lanes, so their weights are repeated
// until each element of a row has its own.
struct Rows {
  static constexpr int64_t kShortestRun = 64;

  Rows(const RowNormParams& shape, int64_t numel)
      : length(shape.channels * shape.run),
        count(numel / length),
        by_element(shape.run < kShortestRun),
        repeats(by_element ? shape.run : 1),
        group_weights(shape.channels * repeats),
        weights(shape.groups * group_weights) {}

  int64_t length, count;
  bool by_element;
  int64_t repeats, group_weights, weights;
};

template <class T>
class Coefficients {
 public:
  Coefficients(const Rows& rows, const Operand& source, T if_absent)
      : own_(is_usable(rows, source) ? 0 : rows.weights) {
    if (is_usable(rows, source)) {
      data_ = source.as<T>();
    } else if (!source.present()) {
      std::fill_n(own_.data(), rows.weights, if_absent);
    } else {
      convert(own_.data(), dtype_of<T>, 1, source.data, source.dtype, source.strides[0],
              source.numel);
      // From the end, so that no value is overwritten before its turn.
      for (int64_t c = source.numel - 1; c >= 0 && rows.repeats > 1; --c) {
        std::fill_n(own_.data() + c * rows.repeats, rows.repeats, T{own_[c]});
      }
    }
  }

  const T* data() const { return data_; }

 private:
  static bool is_usable(const Rows& rows, const Operand& source) {
    return source.present() && rows.repeats == 1 && source.dtype == dtype_of<T> &&
           is_row_major(source);
  }

  Scratch<T> own_;
  const T* data_ = own_.data();
};

// The normalized value is (x - centre) * scale + shift. The shift has what rounding took from a
// large mean.
template <class T>
struct Statistics {
  T centre, scale, shift, mean;
};

struct Moments {
  double centre, rest, variance;  // the mean is centre + rest
};

template <class T>
HWY_INLINE Moments moments(const T* x, int64_t length, double share, T least, bool centred) {
  const auto values = [&](auto place) { return Two<Vec<T>>{place.load(x), 0}; };
  const T centre = centred ? static_cast<T>(sum_places<T>(length, values).first * share) : 0;
  const Two<double> sums = sum_places<T>(length, [&](auto place) {
    const Vec<T> deviation = place.load(x) - centre, raised = deviation + least;
    return Two<Vec<T>>{deviation, raised * raised};
  });
  const double rest = centred ? sums.first * share : 0;
  return {centre, rest, std::max(sums.second * share - (rest + least) * (rest + least), 0.0)};
}

template <class T>
[[gnu::noinline]] Statistics<T> measure_in_double(const T* x, int64_t length,
                                                  RowNormParams params) {
  const Scratch<double> wide(length);
  convert(wide.data(), DType::Float64, x, dtype_of<T>, length);
  const Moments found =
      moments<double>(wide.data(), length, 1 / static_cast<double>(length), 0, params.centred);
  const double mean = found.centre + found.rest, scale = 1 / std::sqrt(found.variance + params.eps);
  const T centre = static_cast<T>(mean);
  return {centre, static_cast<T>(scale), static_cast<T>((centre - mean) * scale), centre};
}

template <class T>
HWY_INLINE Statistics<T> measure(const T* x, int64_t length, double share, T least,
                                 RowNormParams params) {
  const auto [centre, rest, variance] = moments(x, length, share, least, params.centred);
  const T scale = 1 / std::sqrt(static_cast<T>(variance + params.eps));
  return {static_cast<T>(centre), scale, static_cast<T>(-rest) * scale,
          static_cast<T>(centre + rest)};
}

template <class T>
void forward(const CallOf<kernel::RowNormForward>& call) {
  const RowNormParams params = call.params;
  const Rows rows(params, call.in.input.numel);
  const Dense<T> output(call.out.output), input(call.in.input, &output);
  const Coefficients<T> weights(rows, call.in.weight, 1), biases(rows, call.in.bias, 0);
  const T least = deviation_floor<T>(params.eps);
  T *means = call.out.mean.as<T>(), *scales = call.out.inverse_std.as<T>();
  const double share = 1 / static_cast<double>(rows.length);

  // Measuring a row ends in a long chain of dependent steps. Those of a few short rows overlap.
  constexpr int64_t kMostRows = 8, kBatchElements = 4096;
  const int64_t batch = std::clamp<int64_t>(kBatchElements / rows.length, 1, kMostRows);
  const auto normalize = [&](int64_t begin, int64_t end) __attribute__((flatten)) {
    const int64_t length = rows.length, run = params.run;
    const Scratch<T> buffer(input.is_narrow() ? batch * length : 0);
    int64_t group = begin % params.groups;
    SubnormalWatch<T> watch;
    for (int64_t first = begin; first < end; first += batch) {
      const int64_t count = std::min(batch, end - first);
      const T* all_x = input.read(first * length, count * length, buffer.data());
      T* all_y = output.locate(first * length, buffer.data());
      Statistics<T> found[kMostRows];
      for (int64_t i = 0; i < count; ++i) {
        found[i] = measure(all_x + i * length, length, share, least, params);
      }
      for (int64_t i = 0; i < count; ++i) {
        if (HWY_UNLIKELY(needs_double(found[i].scale))) {
          found[i] = measure_in_double(all_x + i * length, length, params);
        }
        means[first + i] = found[i].mean;
        scales[first + i] = found[i].scale;
      }
      watch.run(count * length, [&](auto math) {
        for (int64_t i = 0; i < count; ++i, group = group + 1 == params.groups ? 0 : group + 1) {
          const T* x = all_x + i * length;
          T* y = all_y + i * length;
          const T* weight = weights.data() + group * rows.group_weights;
          const T* bias = biases.data() + group * rows.group_weights;
          const Vec<T> centre = found[i].centre, scale = found[i].scale, shift = found[i].shift;
          if (rows.by_element) {
            for_each_place<T>(length, [&](auto place) {
              const Vec<T> normalized = math.fma(place.load(x) - centre, scale, shift);
              place.store(math.fma(normalized, place.load(weight), place.load(bias)), y);
            });
            continue;
          }
          for (int64_t c = 0; c < params.channels; ++c, x += run, y += run) {
            const Vec<T> factor = math.mul(scale, weight[c]),
                         offset = math.fma(shift, weight[c], bias[c]);
            for_each_place<T>(run, [&](auto place) {
              place.store(math.fma(place.load(x) - centre, factor, offset), y);
            });
          }
        }
      });
      output.write(first * length, count * length, all_y);
    }
  };
  parallel_for(rows.count, grain_for(2 * rows.length + 64), normalize);
  output.write_back();
}

// One row of the backward pass.
template <class T, class Math>
struct RowGradient {
  template <class Place>
  HWY_INLINE Vec<T> normalized(Place place, int64_t start = 0) const {
    return Math::mul(place.load(x + start) - mean, scale);
  }

  // The sums of the weighted gradient and of its products with the normalized input. Adds the
  // unweighted terms to `of_bias` and `of_weight`.
  HWY_INLINE Two<double> sum_by_element(int64_t length, T* of_bias, T* of_weight) const {
    return sum_places<T>(length, [&](auto place) {
      const Vec<T> g = place.load(grad), product = Math::mul(g, normalized(place)),
                   w = place.load(weight);
      if (of_bias) {
        place.store(place.load(of_bias) + g, of_bias);
        place.store(place.load(of_weight) + product, of_weight);
      }
      return Two<Vec<T>>{Math::mul(g, w), Math::mul(product, w)};
    });
  }

  HWY_INLINE Two<double> sum_by_run(int64_t channels, int64_t run, T* of_bias, T* of_weight) const {
    Two<double> total{0, 0};
    for (int64_t c = 0; c < channels; ++c) {
      const Two<double> sums = sum_places<T>(run, [&](auto place) {
        const Vec<T> g = place.load(grad + c * run);
        return Two<Vec<T>>{g, Math::mul(g, normalized(place, c * run))};
      });
      if (of_bias) {
        of_bias[c] += static_cast<T>(sums.first);
        of_weight[c] += static_cast<T>(sums.second);
      }
      total += {sums.first * weight[c], sums.second * weight[c]};
    }
    return total;
  }

  // `averages` are the two sums over the row's length.
  template <class Weight>
  HWY_INLINE void write(T* result, int64_t start, int64_t count, Two<Vec<T>> averages,
                        const Weight& weight_at) const {
    for_each_place<T>(count, [&](auto place) {
      const Vec<T> centred = Math::fma(place.load(grad + start), weight_at(place), -averages.first);
      place.store(Math::mul(Math::fma(normalized(place, start), -averages.second, centred), scale),
                  result + start);
    });
  }

  const T *grad, *x, *weight;
  Vec<T> mean, scale;
};

// Adds up the parts, `stride` apart, and then the repeats of each channel.
void store_totals(const Operand& target, const Rows& rows, double* sums, int64_t parts,
                  int64_t stride) {
  if (!target.present()) return;
  for (int64_t part = 1; part < parts; ++part) {
    for_each_place<double>(rows.weights, [&](auto place) {
      place.store(place.load(sums) + place.load(sums + part * stride), sums);
    });
  }
  for (int64_t c = 0; c < target.numel && rows.repeats > 1; ++c) {
    const auto values = [&](auto place) {
      return Two<Vec<double>>{place.load(sums + c * rows.repeats), 0};
    };
    sums[c] = sum_places<double>(rows.repeats, values).first;
  }
  convert(target.data, target.dtype, target.strides[0], sums, DType::Float64, 1, target.numel);
}

// The operands of the backward pass.
template <class T>
struct Backward {
  explicit Backward(const CallOf<kernel::RowNormBackward>& call)
      : params(call.params),
        rows(params, call.in.input.numel),
        share(1 / static_cast<double>(rows.length)),
        weight_grad(call.out.weight_grad),
        bias_grad(call.out.bias_grad),
        result(call.out.input_grad),
        input(call.in.input, &result),
        grads(call.in.grad, is_row_major(call.in.input) ? &result : nullptr),
        weights(rows, call.in.weight, 1),
        means(call.in.mean.as<T>()),
        scales(call.in.inverse_std.as<T>()) {}

  bool wants_sums() const { return weight_grad.present() || bias_grad.present(); }
  int64_t buffer_size(int64_t count) const {
    return input.is_narrow() || grads.is_narrow() ? 2 * count : 0;
  }

  // `count` elements of row `r`, from `column` on.
  template <class Math>
  HWY_INLINE RowGradient<T, Math> read(int64_t r, int64_t column, int64_t count,
                                       int64_t first_weight, T* buffer, Math /*math*/) const {
    const int64_t at = r * rows.length + column;
    return {grads.read(at, count, grads.is_narrow() ? buffer + count : nullptr),
            input.read(at, count, buffer), weights.data() + first_weight, means[r], scales[r]};
  }

  HWY_INLINE Two<Vec<T>> averages(Two<double> total) const {
    return {static_cast<T>(params.centred ? total.first * share : 0),
            static_cast<T>(total.second * share)};
  }

  RowNormParams params;
  Rows rows;
  double share;
  const Operand &weight_grad, &bias_grad;
  Dense<T> result, input, grads;
  Coefficients<T> weights;
  const T *means, *scales;
};

// For a few long rows with a weight for each element. Threads share the columns, so the sums for
// the weight and the bias stay in cache.
template <class T>
void backward_by_columns(const Backward<T>& job) {
  constexpr int64_t kWidth = 8192 / sizeof(T);
  const int64_t length = job.rows.length, rows = job.rows.count, bands = ceil_div(length, kWidth);
  const auto for_each_band =
      [&](FunctionRef<void(int64_t column, int64_t width, T * buffer)> body) {
        parallel_for(bands, grain_for(2 * rows * kWidth), [&](int64_t begin, int64_t end) {
          alignas(64) T buffer[2 * kWidth];
          for (int64_t column = begin * kWidth; column < end * kWidth; column += kWidth) {
            body(column, std::min(kWidth, length - column), buffer);
          }
        });
      };
  const Scratch<Two<double>> totals(bands * rows);
  for_each_band([&](int64_t column, int64_t width, T * buffer) __attribute__((flatten)) {
    alignas(64) T of_bias[kWidth] = {}, of_weight[kWidth] = {};
    SubnormalWatch<T> watch;
    for (int64_t r = 0; r < rows; ++r) {
      watch.run(width, [&](auto math) {
        const auto row = job.read(r, column, width, column, buffer, math);
        totals[column / kWidth * rows + r] = row.sum_by_element(width, of_bias, of_weight);
      });
    }
    const auto store = [&](const Operand& target, const T* sums) {
      if (!target.present()) return;
      convert(target.as<std::byte>() + column * target.strides[0] * element_size(target.dtype),
              target.dtype, target.strides[0], sums, dtype_of<T>, 1, width);
    };
    store(job.weight_grad, of_weight);
    store(job.bias_grad, of_bias);
  });
  if (!job.result.present()) return;
  for (int64_t band = 1; band < bands; ++band) {
    for (int64_t r = 0; r < rows; ++r) totals[r] += totals[band * rows + r];
  }
  for_each_band([&](int64_t column, int64_t width, T * buffer) __attribute__((flatten)) {
    SubnormalWatch<T> watch;
    for (int64_t r = 0; r < rows; ++r) {
      T* target = job.result.locate(r * length + column, buffer);
      watch.run(width, [&](auto math) {
        const auto row = job.read(r, column, width, column, buffer, math);
        row.write(target, 0, width, job.averages(totals[r]),
                  [&](auto place) { return place.load(row.weight); });
      });
      job.result.write(r * length + column, width, target);
    }
  });
}

template <class T>
void backward_by_rows(const Backward<T>& job) {
  constexpr int64_t kMostParts = 32, kElementsPerSum = 8;
  const RowNormParams params = job.params;
  const Rows rows = job.rows;
  const int64_t numel = rows.count * rows.length;

  // Each part has its own sums for the bias and the weight, which must stay small beside its work.
  const int64_t width = job.wants_sums() ? 2 * rows.weights : 0;
  const int64_t part_elements = std::max(kElementsPerThread / 2, kElementsPerSum * width);
  const int64_t parts =
      std::clamp<int64_t>(numel / part_elements, 1, std::min(kMostParts, rows.count));
  const Scratch<double> totals(parts * width);

  const auto differentiate = [&](int64_t begin, int64_t end, T * sums) __attribute__((flatten)) {
    const int64_t length = rows.length, run = params.run;
    const Scratch<T> buffer(job.buffer_size(length));
    int64_t group = begin % params.groups;
    SubnormalWatch<T> watch;
    for (int64_t r = begin; r < end; ++r, group = group + 1 == params.groups ? 0 : group + 1) {
      const int64_t first_weight = group * rows.group_weights;
      watch.run(length, [&](auto math) {
        const auto row = job.read(r, 0, length, first_weight, buffer.data(), math);
        T* of_bias = width > 0 ? sums + first_weight : nullptr;
        T* of_weight = width > 0 ? of_bias + rows.weights : nullptr;
        const Two<double> total = rows.by_element
                                      ? row.sum_by_element(length, of_bias, of_weight)
                                      : row.sum_by_run(params.channels, run, of_bias, of_weight);
        if (!job.result.present()) return;
        T* target = job.result.locate(r * length, buffer.data());
        const Two<Vec<T>> averages = job.averages(total);
        if (rows.by_element) {
          row.write(target, 0, length, averages,
                    [&](auto place) { return place.load(row.weight); });
        } else {
          for (int64_t c = 0; c < params.channels; ++c) {
            row.write(target, c * run, run, averages,
                      [weight = Vec<T>(row.weight[c])](auto /*place*/) { return weight; });
          }
        }
        job.result.write(r * length, length, target);
      });
    }
  };
  parallel_for(parts, 1, [&](int64_t first_part, int64_t end_part) {
    const Scratch<T> sums(width);
    const Scratch<double> widened(width);
    for (int64_t part = first_part; part < end_part; ++part) {
      double* total = totals.data() + part * width;
      std::fill_n(total, width, 0.0);
      const int64_t end = (part + 1) * rows.count / parts, step = kSumLength * params.groups;
      for (int64_t r = part * rows.count / parts; r < end; r += step) {
        std::fill_n(sums.data(), width, T{0});
        differentiate(r, std::min(end, r + step), sums.data());
        if (width == 0) continue;
        convert(widened.data(), DType::Float64, sums.data(), dtype_of<T>, width);
        for_each_place<double>(width, [&](auto place) {
          place.store(place.load(total) + place.load(widened.data()), total);
        });
      }
    }
  });
  store_totals(job.weight_grad, rows, totals.data() + width / 2, parts, width);
  store_totals(job.bias_grad, rows, totals.data(), parts, width);
}

template <class T>
void backward(const CallOf<kernel::RowNormBackward>& call) {
  constexpr int64_t kLongRow = 8192;
  const Backward<T> job(call);
  const bool by_columns = job.params.groups == 1 && job.params.run == 1 &&
                          job.rows.count <= kSumLength && job.rows.length >= kLongRow;
  by_columns ? backward_by_columns(job) : backward_by_rows(job);
  job.result.write_back();
}

}  // namespace

void row_norm_forward(const CallOf<kernel::RowNormForward>& call) {
  call.in.input.dtype == DType::Float64 ? forward<double>(call) : forward<float>(call);
}

void row_norm_backward(const CallOf<kernel::RowNormBackward>& call) {
  call.in.input.dtype == DType::Float64 ? backward<double>(call) : backward<float>(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
