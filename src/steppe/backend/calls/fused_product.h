#pragma once

#include "steppe/backend/calls/conv.h"
#include "steppe/backend/calls/matmul.h"
#include "steppe/backend/math/formula_list.h"

namespace steppe::detail {

namespace cpu {
class KeptForms;
}

struct Activation {
  bool present = false;
  Formula formula = Formula::relu;
  double constants[kMaxArity - 1] = {};  // the formula's arguments after the first
};

// A matrix product or a convolution as a plan for the CPU calls it. The kernel applies the epilogue
// to each part of the result while that is in registers or in the cache. The epilogue's steps are
// each optional, and come in this order: batch norm with running statistics, adding a residual, and
// PReLU or another activation. The result is dense, floating and not empty.
struct FusedProductParams {
  MatmulParams matmul = {};
  ConvParams conv = {};
  // The element at offset i of the result is in channel i / channel_stride % channels.
  std::int64_t channels = 0, channel_stride = 0;
  double eps = 0;
  Activation activation = {};
  // Where the plan keeps what follows from the weight, and from the operands for each channel.
  // Either is null if those may change unseen.
  cpu::KeptForms* kept_weight = nullptr;
  cpu::KeptForms* kept_channels = nullptr;
};

namespace kernel {

struct FusedProduct {
  using Params = FusedProductParams;
  template <class T>
  struct Outputs {
    T result;
  };
  template <class T>
  struct Inputs {
    T input, weight, addend;                   // those of Matmul or ConvForward
    T mean, variance, norm_weight, norm_bias;  // (channels)
    T slope;                                   // (channels), with a stride of 0 if it is shared
    T residual;                                // has the result's dtype and layout
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct FusedMatmul : FusedProduct {};
struct FusedConv : FusedProduct {};

}  // namespace kernel
}  // namespace steppe::detail
