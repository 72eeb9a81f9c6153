#include "steppe/backend/cpu/kernels/conv/overhang.h"

#include <algorithm>
#include <bit>

#include "steppe/backend/cpu/kernels/conv/volume_search.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

bool overhangs(const Convolution& conv, int axis) {
  return (conv.weight.sizes[2 + axis] - 1) * conv.dilation[axis] >= conv.input.sizes[2 + axis];
}

// Cuts what is written, which is the outputs or the taps, and narrows the other to what each piece
// needs.
class OverhangCuts {
 public:
  OverhangCuts(const Convolution& conv, bool writes_weight)
      : conv_(conv), writes_weight_(writes_weight) {
    for (int axis = 0; axis < 3; ++axis) lengths_[axis] = written(axis);
    for (int axis = 0; axis < 3; ++axis) {
      if (!overhangs(conv, axis)) continue;
      int64_t best_length = lengths_[axis];
      double best = cycles();
      for (int64_t length = std::bit_ceil<std::uint64_t>(best_length) / 2; length > 0;
           length /= 2) {
        lengths_[axis] = length;
        const double estimate = cycles();
        if (estimate > 2 * best) break;
        if (estimate < best) best_length = length;
        best = std::min(best, estimate);
      }
      lengths_[axis] = best_length;
    }
  }

  bool pay() const { return (suits_winograd(conv_) ? 2.5 : 1.2) * cycles() < cycles_of(conv_); }

  void run(ConvAlgorithm algorithm) const {
    const int64_t count = pieces(0) * pieces(1) * pieces(2);
    // A few pieces are uneven, and share out their own work better.
    const auto worth_a_thread = kCyclesPerThread * static_cast<double>(count) / cycles();
    const int64_t grain =
        count < 4 * thread_count() ? count : static_cast<int64_t>(worth_a_thread) + 1;
    parallel_for(count, grain, [&](int64_t index, int64_t end) {
      for (; index < end; ++index) {
        Convolution piece = conv_;
        if (count > 4) piece.kept = nullptr;  // each piece would keep its own copy of the taps
        int64_t rest = index;
        for (int axis = 2; axis >= 0; rest /= pieces(axis--)) {
          narrow(piece, axis, rest % pieces(axis));
        }
        algorithm(piece);
      }
    });
  }

 private:
  int64_t written(int axis) const {
    return (writes_weight_ ? conv_.weight : conv_.output).sizes[2 + axis];
  }
  int64_t pieces(int axis) const { return ceil_div(written(axis), lengths_[axis]); }

  struct Terms {
    int64_t first, count;
    int64_t origin;  // the place in the input of the piece's first term
  };

  int64_t length_of(int axis, int64_t index) const {
    return std::min(lengths_[axis], written(axis) - index * lengths_[axis]);
  }

  // A piece that meets only padding keeps one term, which is zero.
  Terms terms_of(int axis, int64_t index) const {
    const int64_t step = (writes_weight_ ? conv_.dilation : conv_.stride)[axis];
    const int64_t term_step = (writes_weight_ ? conv_.stride : conv_.dilation)[axis];
    const int64_t all = (writes_weight_ ? conv_.output : conv_.weight).sizes[2 + axis];
    const int64_t lowest = index * lengths_[axis] * step - conv_.pad[axis];
    const int64_t highest = lowest + (length_of(axis, index) - 1) * step;
    const int64_t begin = std::clamp<int64_t>(ceil_div(-highest, term_step), 0, all - 1);
    const int64_t end =
        std::clamp(ceil_div(conv_.input.sizes[2 + axis] - lowest, term_step), begin + 1, all);
    return {begin, end - begin, lowest + begin * term_step};
  }

  void narrow(Convolution& piece, int axis, int64_t index) const {
    const int dim = 2 + axis;
    auto [first, count, origin] = terms_of(axis, index);
    if (conv_.flipped) first = conv_.weight.sizes[dim] - first - count;
    piece.pad[axis] = -origin;
    (writes_weight_ ? piece.output : piece.weight).narrow(dim, first, count);
    (writes_weight_ ? piece.weight : piece.output)
        .narrow(dim, index * lengths_[axis], length_of(axis, index));
    if (piece.output.sizes[dim] == 1) piece.stride[axis] = 1;
    if (piece.weight.sizes[dim] == 1) piece.dilation[axis] = 1;
  }

  // As if all pieces had the mean size of a sample.
  double cycles() const {
    constexpr int64_t kMostSamples = 8;
    Convolution mean = conv_;
    double count = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t samples = std::min(pieces(axis), kMostSamples);
      int64_t terms = 0;
      for (int64_t i = 0; i < samples; ++i) {
        terms += terms_of(axis, (2 * i + 1) * pieces(axis) / (2 * samples)).count;
      }
      (writes_weight_ ? mean.weight : mean.output).sizes[2 + axis] = lengths_[axis];
      (writes_weight_ ? mean.output : mean.weight).sizes[2 + axis] = ceil_div(terms, samples);
      count *= static_cast<double>(written(axis)) / static_cast<double>(lengths_[axis]);
    }
    return count * cycles_of(mean);
  }

  static double cycles_of(const Convolution& conv) {
    constexpr double kCall = 4000, kPackOneWeight = 1, kListOneTap = 2;
    const int64_t lanes = conv.input.dtype == DType::Float64 ? kLanes<double> : kLanes<float>;
    const int64_t filters = conv.weight.sizes[0], width = conv.output.sizes[4];
    const int64_t vectors_in_a_row =
        std::min(width * std::max<int64_t>(ceil_div(filters, lanes), 2),
                 ceil_div(width, lanes) * std::max<int64_t>(filters, 3));
    const int64_t rows = conv.output.sizes[0] * conv.output.sizes[2] * conv.output.sizes[3];
    const double for_each_tap = static_cast<double>(rows * vectors_in_a_row) / 2 +
                                kPackOneWeight * static_cast<double>(filters);
    const auto taps = static_cast<double>(conv.weight.sizes[1] * conv.weight.area());
    return kCall + taps * (kListOneTap + static_cast<double>(conv.groups) * for_each_tap);
  }

  const Convolution& conv_;
  bool writes_weight_;
  int64_t lengths_[3];  // of a piece
};

void run_without_overhang(const Convolution& conv, bool writes_weight, ConvAlgorithm algorithm) {
  // The depthwise algorithm skips the padding by itself.
  if ((overhangs(conv, 0) || overhangs(conv, 1) || overhangs(conv, 2)) && !suits_depthwise(conv)) {
    const OverhangCuts cuts(conv, writes_weight);
    // The border in an input's gradient is no padding, and has no terms.
    if (cuts.pay() &&
        (conv.flipped || all_finite(writes_weight ? conv.output : conv.weight, conv.groups))) {
      return cuts.run(algorithm);
    }
  }
  algorithm(conv);
}

}  // namespace

void convolve_without_overhang(const Convolution& conv, ConvAlgorithm algorithm) {
  run_without_overhang(conv, false, algorithm);
}

void weight_gradient_without_overhang(const Convolution& conv, ConvAlgorithm algorithm) {
  run_without_overhang(conv, true, algorithm);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD
