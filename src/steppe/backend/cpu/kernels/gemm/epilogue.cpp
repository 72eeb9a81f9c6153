#include "steppe/backend/cpu/kernels/gemm/epilogue.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/norm/channel_scaling.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/kept_forms.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

std::optional<std::pair<double, double>> bounds_of(const Activation& activation) {
  const double* constants = activation.constants;
  if (std::isnan(constants[0]) || std::isnan(constants[1])) return std::nullopt;
  switch (activation.formula) {
    case Formula::relu: return {{0, kInfinity<double>}};
    case Formula::relu6: return {{0, 6}};
    case Formula::hardtanh: return {{-constants[0], constants[0]}};
    case Formula::clamp: return {{constants[0], constants[1]}};
    default: return std::nullopt;
  }
}

// The channels run along the rows. The residual's rows lie as those of the sums do.
void apply_to_columns(const TileEpilogue<float> steps, float* sums, int64_t stride, int64_t rows,
                      int64_t columns) {
  for (int64_t j = 0; j < columns; j += kLanes<float>) {
    const int64_t lanes = std::min(kLanes<float>, columns - j);
    const auto run = [&]<int kRows>(int64_t first) __attribute__((always_inline)) {
      Native<float> tile[kRows][1];
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) tile[i][0] = Vec<float>::load(sums + first + i * stride).raw;
      steps.apply(
          tile,
          [&](const float* array, int)
              __attribute__((always_inline)) { return Vec<float>::load(array + j); },
          [&](const float* residual, int i, int) __attribute__((always_inline)) {
            return Vec<float>::load_first(residual + first + i * stride, lanes);
          });
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) Vec<float>(tile[i][0]).store(sums + first + i * stride);
    };
    int64_t row = 0;
    for (; row + 8 <= rows; row += 8) run.template operator()<8>(row * stride + j);
    for (; row < rows; ++row) run.template operator()<1>(row * stride + j);
  }
}

}  // namespace

// The centres, scales, shifts and slopes, one after the other.
struct Epilogue::Coefficients {
  Coefficients(const FusedCall& call, DType type)
      : stride(round_up(call.params.channels, kLanes<float>) + kLanes<float>),
        memory(4 * stride * element_size(type)) {
    const FlushScope mode(elementwise_flushes());
    type == DType::Float64 ? compute<double>(call) : compute<float>(call);
  }

  template <class T>
  T* row(int index) const {
    return reinterpret_cast<T*>(memory.data()) + index * stride;
  }

  template <class T>
  void compute(const FusedCall& call) {
    const int64_t channels = call.params.channels;
    const Scratch<double> given(5 * channels);
    double* next = given.data();
    const auto read = [&](const Operand& source, double if_absent) {
      if (source.present()) {
        convert(next, DType::Float64, 1, source.data, source.dtype, source.strides[0], channels);
      } else {
        std::fill_n(next, channels, if_absent);
      }
      return std::exchange(next, next + channels);
    };
    const double *mean = read(call.in.mean, 0), *variance = read(call.in.variance, 1);
    const double *weight = read(call.in.norm_weight, 1), *bias = read(call.in.norm_bias, 0);
    const double* slope = read(call.in.slope, 1);
    std::fill_n(row<T>(0), 4 * stride, 0);
    constexpr double kTiny = 0x1p-100;
    for (int64_t c = 0; c < channels; ++c) {
      const double factor = weight[c] * (1 / std::sqrt(variance[c] + call.params.eps));
      set_scaling(row<T>(0)[c], row<T>(1)[c], row<T>(2)[c], mean[c], factor, bias[c]);
      row<T>(3)[c] = static_cast<T>(slope[c]);
      for (const double value : {factor, slope[c]})
        has_tiny |= value != 0 && std::abs(value) < kTiny;
    }
  }

  int64_t stride;
  Scratch<std::byte> memory;
  bool has_tiny = false;
};

Epilogue::Epilogue(const FusedCall& call, DType type, bool watched)
    : call_(call), type_(type), watched_(watched) {
  const auto& [params, in] = std::tie(call.params, call.in);
  if (params.channels > 0) {
    KeptForms::Key key{params.channels, std::bit_cast<int64_t>(params.eps),
                       static_cast<int64_t>(type), elementwise_flushes()};
    for (const Operand* source :
         {&in.mean, &in.variance, &in.norm_weight, &in.norm_bias, &in.slope}) {
      key.push_back(key_of(source->data));
      key.push_back(source->present() ? source->strides[0] : 0);
      key.push_back(static_cast<int64_t>(source->dtype));
    }
    KeptForms* const kept = KeptForms::if_usable(params.kept_channels);
    coefficients_ = kept ? kept->get<Coefficients>(key, call, type)
                         : std::make_shared<const Coefficients>(call, type);
  }
  const Activation& activation = params.activation;
  if (!activation.present) return;
  if (const auto bounds = bounds_of(activation)) {
    clamps_ = true;
    std::tie(low_, high_) = *bounds;
    return;
  }
  activation_ = block_kernel(activation.formula, type);
  for (int k = 0; k + 1 < arity_of(activation.formula); ++k) {
    most_at_once_ = kSpreadBytes / element_size(type);
    convert(constants_[k], type, 1, &activation.constants[k], DType::Float64, 0, most_at_once_);
  }
}

bool Epilogue::is_in(const FusedCall& call) {
  return call.params.channels > 0 || call.in.residual.present() || call.params.activation.present;
}

bool Epilogue::has_tiny_factors() const { return coefficients_ && coefficients_->has_tiny; }

template <class T>
TileEpilogue<T> Epilogue::steps() const {
  TileEpilogue<T> steps;
  if (call_.in.mean.present()) {
    steps.centre = coefficients_->row<T>(0);
    steps.scale = coefficients_->row<T>(1);
    steps.shift = coefficients_->row<T>(2);
  }
  if (call_.in.slope.present()) steps.slope = coefficients_->row<T>(3);
  steps.clamps = clamps_;
  steps.low = static_cast<T>(low_);
  steps.high = static_cast<T>(high_);
  return steps;
}

// The values stand for the result's elements from `offset` on, and so does the residual.
template <class T>
void Epilogue::apply_steps(TileEpilogue<T> steps, T* values, int64_t offset, int64_t count) const {
  const int64_t channels = call_.params.channels, stride = call_.params.channel_stride;
  // A piece is in one channel, or else its channels are consecutive.
  const bool across = stride == 1;
  const int64_t period = channels == 0 ? INT64_MAX : across ? channels : stride;
  int64_t channel = channels == 0 ? 0 : offset / stride % channels, within = offset % period;
  for (int64_t done = 0; done < count; within = 0) {
    const int64_t end = std::min(count - done, period - within) + done;
    const TileEpilogue<T> piece = steps.from(channel, 0);
    const auto run = [&]<int kVectors>(int64_t i, int64_t lanes) __attribute__((always_inline)) {
      const auto load = [&](const T* source, int j) __attribute__((always_inline)) {
        source += i + j * kLanes<T>;
        return kVectors > 1 ? Vec<T>::load(source) : Vec<T>::load_first(source, lanes);
      };
      Native<T> sums[1][kVectors];
      for (int j = 0; j < kVectors; ++j) sums[0][j] = load(values, j).raw;
      piece.apply(
          sums,
          [&](const T* array, int j) __attribute__((always_inline)) {
            return across ? Vec<T>::load(array + (i - done) + j * kLanes<T>) : Vec<T>(*array);
          },
          [&](const T* residual, int, int j)
              __attribute__((always_inline)) { return load(residual, j); });
      if constexpr (kVectors == 1) return Vec<T>(sums[0][0]).store_first(values + i, lanes);
      for (int j = 0; j < kVectors; ++j) Vec<T>(sums[0][j]).store(values + i + j * kLanes<T>);
    };
    int64_t i = done;
    for (; i + 2 * kLanes<T> <= end; i += 2 * kLanes<T>) run.template operator()<2>(i, kLanes<T>);
    for (; i < end; i += kLanes<T>) run.template operator()<1>(i, std::min(kLanes<T>, end - i));
    done = end;
    if (across || ++channel == channels) channel = 0;
  }
}

void Epilogue::activate_run(void* values, int64_t count) const {
  for (int64_t done = 0; done < count;) {
    const int64_t now = std::min(count - done, most_at_once_);
    std::byte* const next = static_cast<std::byte*>(values) + done * element_size(type_);
    const void* const in[kMaxArity] = {next, constants_[0], constants_[1]};
    activation_(next, in, now);
    done += now;
  }
}

template <class T>
void Epilogue::apply_to_run(int64_t offset, int64_t count) const {
  constexpr int64_t kBlock = kBlockBytes / sizeof(T);
  const Operand &result = call_.out.result, &residual = call_.in.residual;
  TileEpilogue<T> all_steps = steps<T>();
  const bool has_steps = coefficients_ || clamps_ || residual.present();
  const int64_t bytes = element_size(result.dtype);
  alignas(64) T staged[2][kBlock];
  for (const int64_t end = offset + count; offset < end; offset += kBlock) {
    const int64_t now = std::min(kBlock, end - offset);
    const auto read = [&](const Operand& source, T* memory) {
      if (source.dtype == dtype_of<T>) return source.as<T>() + offset;
      convert(memory, dtype_of<T>, source.as<std::byte>() + offset * bytes, source.dtype, now);
      return memory;
    };
    T* const values = read(result, staged[0]);
    if (residual.present()) all_steps.residual = read(residual, staged[1]);
    if (has_steps) apply_steps(all_steps, values, offset, now);
    if (activation_) activate_run(values, now);
    if (result.dtype == dtype_of<T>) continue;
    convert(result.as<std::byte>() + offset * bytes, result.dtype, values, dtype_of<T>, now);
  }
}

int64_t Epilogue::offset_of(const void* element) const {
  const Operand& result = call_.out.result;
  return (static_cast<const std::byte*>(element) - result.as<std::byte>()) /
         element_size(result.dtype);
}

// Inside a watched product, the body runs unflushed and leaves no flags.
template <class Body>
void Epilogue::run_unwatched(const Body& body) const {
  const std::uint64_t status = watched_ ? read_float_status() : 0;
  {
    std::optional<FlushScope> mode;
    if (watched_) mode.emplace(Flush::None);
    body();
  }
  if (watched_ && read_float_status() != status) write_float_status(status);
}

// Calls body(offset, count).
template <class Body>
void Epilogue::for_each_run(void* first, int64_t rows, int64_t columns, int64_t stride,
                            const Body& body) const {
  const int64_t offset = offset_of(first);
  if (stride == columns) columns *= std::exchange(rows, 1);
  run_unwatched([&] {
    for (int64_t row = 0; row < rows; ++row) body(offset + row * stride, columns);
  });
}

void Epilogue::apply(void* first, int64_t rows, int64_t columns, int64_t stride) const {
  for_each_run(first, rows, columns, stride, [this](int64_t offset, int64_t count) {
    type_ == DType::Float64 ? apply_to_run<double>(offset, count)
                            : apply_to_run<float>(offset, count);
  });
}

void Epilogue::apply(const Matrix& part, int64_t rows, int64_t columns) const {
  if (part.column_stride == 1 && (columns > 1 || part.row_stride != 1)) {
    return apply(part.data, rows, columns, part.row_stride);
  }
  if (part.row_stride == 1) return apply(part.data, columns, rows, part.column_stride);
  for (int64_t row = 0; row < rows; ++row) {
    apply(part.from(row, 0).data, columns, 1, part.column_stride);
  }
}

void Epilogue::apply_to_all() const {
  const Operand& result = call_.out.result;
  parallel_for(result.numel, kElementsPerThread, [&](int64_t begin, int64_t end) {
    apply(result.as<std::byte>() + begin * element_size(result.dtype), 1, end - begin, 0);
  });
}

std::optional<TileEpilogue<float>> Epilogue::for_tiles(const void* first, int64_t columns,
                                                       int64_t stride) const {
  if (call_.out.result.dtype != DType::Float32) return std::nullopt;
  const int64_t offset = static_cast<const float*>(first) - call_.out.result.as<float>();
  const int64_t channels = call_.params.channels;
  const int64_t channel = channels == 0 ? 0 : offset % channels;
  if (channels > 0 && (call_.params.channel_stride != 1 || stride % channels != 0 ||
                       channel + columns > channels)) {
    return std::nullopt;
  }
  TileEpilogue<float> all_steps = steps<float>();
  all_steps.residual = call_.in.residual.as<float>();
  return all_steps.from(channel, offset);
}

void Epilogue::activate(void* first, int64_t rows, int64_t columns, int64_t stride) const {
  if (activation_ == nullptr) return;
  for_each_run(first, rows, columns, stride, [this](int64_t offset, int64_t count) {
    activate_run(call_.out.result.as<float>() + offset, count);
  });
}

bool Epilogue::apply_to_sums(float* sums, int64_t stride, const Matrix& part, int64_t rows,
                             int64_t columns) const {
  const int64_t offset = offset_of(part.data);
  const int64_t channels = call_.params.channels, plane = call_.params.channel_stride;
  const int64_t channel = channels == 0 ? 0 : offset / plane % channels;
  if (channels > 0) {
    const bool rows_agree = part.row_stride % (channels * plane) == 0 ||
                            offset % plane + (rows - 1) * part.row_stride < plane;
    if (part.column_stride != plane || channel + columns > channels || !rows_agree) return false;
  }
  const Operand& residual = call_.in.residual;
  const Scratch<float, 32768> staged(residual.present() ? rows * stride : 0);
  TileEpilogue<float> all_steps = steps<float>().from(channel, 0);
  if (residual.present()) {
    const Matrix source(residual.data, residual.dtype, part.row_stride, part.column_stride);
    copy_matrix(Matrix(staged.data(), stride), source.shifted(offset), rows, columns);
    all_steps.residual = staged.data();
  }
  run_unwatched([&] {
    if (coefficients_ || clamps_ || residual.present()) {
      apply_to_columns(all_steps, sums, stride, rows, columns);
    }
    if (activation_ == nullptr) return;
    if (columns == stride) return activate_run(sums, rows * columns);
    for (int64_t row = 0; row < rows; ++row) activate_run(sums + row * stride, columns);
  });
  return true;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
