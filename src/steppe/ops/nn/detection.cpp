#include "steppe/ops/nn/detection.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "steppe/dispatch/observer.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/nn/embedding.h"
#include "steppe/ops/reduce/sort.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

Tensor readable_on_host(const Tensor& input) {
  Tensor values = contiguous(to(widened(detach(input)), Device()));
  note_read(values);
  return values;
}

// Kept boxes, stored so that one vector instruction compares several.
template <class T>
struct KeptBoxes {
  static constexpr int kCapacity = 32;
  T x1[kCapacity] = {}, y1[kCapacity] = {}, x2[kCapacity] = {}, y2[kCapacity] = {};
  int count = 0;

  void add(const T* box) {
    x1[count] = box[0];
    y1[count] = box[1];
    x2[count] = box[2];
    y2[count++] = box[3];
  }

  bool any_meets(const T* box) const {
    int meets = 0;
    for (int k = 0; k < kCapacity; ++k) {
      meets |=
          int{x1[k] < box[2]} & int{box[0] < x2[k]} & int{y1[k] < box[3]} & int{box[1] < y2[k]};
    }
    return meets != 0;
  }

  bool suppresses(const T* box, double threshold) const {
    if (threshold >= 0 && !any_meets(box)) return false;
    const T left = box[0], top = box[1], right = box[2], bottom = box[3];
    const T area = (right - left) * (bottom - top);
    T ratios[kCapacity];
    for (int k = 0; k < kCapacity; ++k) {
      const T width = (x2[k] < right ? x2[k] : right) - (x1[k] > left ? x1[k] : left);
      const T height = (y2[k] < bottom ? y2[k] : bottom) - (y1[k] > top ? y1[k] : top);
      // Half of x + |x| is exactly max(x, 0), and needs no branch.
      const T common = ((width + std::abs(width)) / 2) * ((height + std::abs(height)) / 2);
      ratios[k] = common / ((x2[k] - x1[k]) * (y2[k] - y1[k]) + area - common);
    }
    return std::any_of(ratios, ratios + count, [&](T ratio) { return ratio > threshold; });
  }
};

template <class T>
std::vector<int64_t> surviving_boxes(const Tensor& boxes, const Tensor& order, double threshold) {
  const T* corners = boxes.data<T>();
  std::vector<KeptBoxes<T>> kept;
  std::vector<int64_t> indices;
  for (const int64_t index : std::span(order.data<int64_t>(), order.numel())) {
    const T* box = corners + 4 * index;
    if (std::ranges::any_of(kept, [&](auto& some) { return some.suppresses(box, threshold); })) {
      continue;
    }
    if (indices.size() % KeptBoxes<T>::kCapacity == 0) kept.emplace_back();
    kept.back().add(box);
    indices.push_back(index);
  }
  return indices;
}

// The pixels that each bin reads along one axis, and their weights.
template <class T>
using AxisBins = std::vector<std::vector<std::pair<int64_t, T>>>;

struct AlignedBins {
  double scale;
  int64_t sampling_ratio;
  bool aligned;

  template <class T>
  void operator()(T first, T last, int64_t size, AxisBins<T>& bins) const {
    const T shift = aligned ? 0.5 : 0, start = first * T(scale) - shift;
    const T length = last * T(scale) - shift - start;
    const T step = (aligned ? length : std::max<T>(length, 1)) / T(bins.size());
    const int64_t samples = sampling_ratio > 0 ? sampling_ratio : int64_t(std::ceil(step));
    for (std::size_t bin = 0; bin < bins.size() && size > 0; ++bin) {
      auto& taps = bins[bin];
      // Neighbouring samples share pixels, which are then read once.
      const auto add = [&](int64_t pixel, T weight) {
        for (auto at = taps.end() - std::min<int64_t>(std::ssize(taps), 2); at != taps.end();
             ++at) {
          if (at->first != pixel) continue;
          at->second += weight / T(samples);
          return;
        }
        taps.emplace_back(pixel, weight / T(samples));
      };
      for (int64_t sample = 0; sample < samples; ++sample) {
        const T place = start + T(bin) * step + (T(sample) + T(0.5)) * step / T(samples);
        if (place < -1 || place > T(size)) continue;
        const T inside = std::clamp<T>(place, 0, T(size - 1)), beyond = inside - std::floor(inside);
        const int64_t pixel = std::min(int64_t(inside), size - 1);
        add(pixel, 1 - beyond);
        add(std::min(pixel + 1, size - 1), beyond);
      }
    }
  }
};

struct WholePixelBins {
  double scale;

  template <class T>
  void operator()(T first, T last, int64_t size, AxisBins<T>& bins) const {
    const int64_t start = std::llround(first * T(scale));
    const T step =
        T(std::max<int64_t>(std::llround(last * T(scale)) - start + 1, 1)) / T(bins.size());
    for (std::size_t bin = 0; bin < bins.size(); ++bin) {
      const int64_t end = std::min(start + int64_t(std::ceil(T(bin + 1) * step)), size);
      for (int64_t pixel = std::max<int64_t>(start + int64_t(T(bin) * step), 0); pixel < end;
           ++pixel) {
        bins[bin].emplace_back(pixel, 1);
      }
    }
  }
};

// A bin is a bag of pixels, and a pixel is a row of channels, so `embedding_bag` does the work.
template <class T, class Bins>
Tensor pool_bags(const char* op, const Tensor& input, const Tensor& rois, int64_t rows,
                 int64_t columns, BagMode mode, const Bins& find_bins) {
  constexpr std::size_t kTapsAtOnce = 1 << 18;
  constexpr double kFarthest = 1 << 24;
  const int64_t images = input.size(0), channels = input.size(1);
  const int64_t height = input.size(2), width = input.size(3), count = rois.size(0);
  const Tensor pixels =
      contiguous(reshape(permute(input, {0, 2, 3, 1}), {images * height * width, channels}));

  std::vector<Tensor> parts;
  std::vector<int64_t> index, starts;
  std::vector<T> weights;
  int64_t done = 0;
  const auto pool_up_to = [&](int64_t end) {
    const auto as_tensor = [&](const auto& values) {
      return to(tensor(values, {std::ssize(values)}), input.device());
    };
    const Tensor factors = mode == BagMode::Sum ? to(as_tensor(weights), input.dtype()) : Tensor();
    const Tensor bags = embedding_bag(as_tensor(index), pixels, as_tensor(starts), {mode, factors});
    parts.push_back(permute(view(bags, {end - done, rows, columns, channels}), {0, 3, 1, 2}));
    index.clear();
    starts.clear();
    weights.clear();
    done = end;
  };

  AxisBins<T> down(rows), across(columns);
  for (int64_t k = 0; k < count; ++k) {
    const T* roi = rois.data<T>() + 5 * k;
    if (!(roi[0] >= 0 && roi[0] < T(images))) {
      fail<ErrorKind::Index>(op, ": region ", k, " names image ", double{roi[0]}, " of ", images);
    }
    if (!std::all_of(roi + 1, roi + 5,
                     [&](T x) { return std::abs(x * find_bins.scale) < kFarthest; })) {
      fail(op, ": expected finite boxes within 2^24 pixels, but region ", k, " is not one");
    }
    if (index.size() >= kTapsAtOnce) pool_up_to(k);
    for (auto& taps : down) taps.clear();
    for (auto& taps : across) taps.clear();
    find_bins(roi[2], roi[4], height, down);
    find_bins(roi[1], roi[3], width, across);
    for (const auto& ys : down) {
      for (const auto& xs : across) {
        starts.push_back(std::ssize(index));
        for (const auto& [y, y_weight] : ys) {
          for (const auto& [x, x_weight] : xs) {
            index.push_back((int64_t(roi[0]) * height + y) * width + x);
            weights.push_back(y_weight * x_weight);
          }
        }
      }
    }
  }
  pool_up_to(count);
  return contiguous(parts.size() == 1 ? parts[0] : cat(parts, 0));
}

template <class Bins>
Tensor pool_regions(const char* op, const Tensor& input, const Tensor& rois, int64_t rows,
                    int64_t columns, BagMode mode, const Bins& find_bins) {
  if (input.dim() != 4 || rois.dim() != 2 || rois.size(1) != 5) {
    fail(op, ": expected an input (N, C, H, W) and regions (K, 5), but got shapes ", input.sizes(),
         " and ", rois.sizes());
  }
  check_floating(op, input);
  check_floating(op, rois);
  // Under autocast, the features have 16 bits and the boxes 32.
  if (compute_type(rois.dtype()) != compute_type(input.dtype())) {
    fail(op, ": expected regions in the input's ", input.dtype(), ", but got ", rois.dtype());
  }
  constexpr int64_t kMostBins = 1 << 20;
  if (std::min(rows, columns) < 0 || std::max(rows, columns) > kMostBins) {
    fail(op, ": expected from 0 to 2^20 bins each way, but got ", rows, " by ", columns);
  }
  const Tensor regions = readable_on_host(rois), wide = widened(input);
  return to(wide.dtype() == DType::Float64
                ? pool_bags<double>(op, wide, regions, rows, columns, mode, find_bins)
                : pool_bags<float>(op, wide, regions, rows, columns, mode, find_bins),
            input.dtype());
}

}  // namespace

Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
  if (boxes.dim() != 2 || boxes.size(1) != 4 || scores.dim() != 1 ||
      scores.size(0) != boxes.size(0)) {
    fail("nms: expected boxes (N, 4) and scores (N), but got shapes ", boxes.sizes(), " and ",
         scores.sizes());
  }
  check_floating("nms", boxes);
  check_floating("nms", scores);
  if (compute_type(scores.dtype()) != compute_type(boxes.dtype())) {
    fail("nms: expected scores in the boxes' ", boxes.dtype(), ", but got ", scores.dtype());
  }
  const Tensor corners = readable_on_host(boxes);
  const Tensor order = contiguous(argsort(to(detach(scores), Device()), 0, true));
  note_read(order);
  const std::vector<int64_t> kept = corners.dtype() == DType::Float64
                                        ? surviving_boxes<double>(corners, order, iou_threshold)
                                        : surviving_boxes<float>(corners, order, iou_threshold);
  return to(tensor(kept, {std::ssize(kept)}), boxes.device());
}

Tensor roi_align(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t rows,
                 int64_t columns, int64_t sampling_ratio, bool aligned) {
  return pool_regions("roi_align", input, rois, rows, columns, BagMode::Sum,
                      AlignedBins{spatial_scale, sampling_ratio, aligned});
}

Tensor roi_pool(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t rows,
                int64_t columns) {
  return pool_regions("roi_pool", input, rois, rows, columns, BagMode::Max,
                      WholePixelBins{spatial_scale});
}

}  // namespace steppe
