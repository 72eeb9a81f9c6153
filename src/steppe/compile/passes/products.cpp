// Moves what follows a product or a convolution into its kernel, and lets that keep its weights.
#include <algorithm>

#include "steppe/backend/calls/batch_norm.h"
#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/fused_product.h"
#include "steppe/backend/calls/prelu.h"
#include "steppe/backend/cpu/block_library.h"
#include "steppe/compile/passes/passes.h"
#include "steppe/compile/registers/lowering.h"

namespace steppe::detail {
namespace {

bool is_activation(Formula formula) {
  using enum Formula;
  constexpr Formula kActivations[] = {
      relu, relu6, leaky_relu, threshold, hardtanh, clamp,    elu,      celu,        selu,     gelu,
      silu, mish,  gelu_tanh,  tanh,      sigmoid,  softplus, softsign, hardsigmoid, hardswish};
  return std::ranges::find(kActivations, formula) != std::end(kActivations);
}

// The one dimension of the result along which `bias` varies, counted from the last as 1. Or 0.
std::size_t varying_from_end(const Access& bias) {
  std::size_t found = 0;
  for (std::size_t back = 1; back <= bias.sizes.size(); ++back) {
    const std::size_t dim = bias.sizes.size() - back;
    if (bias.sizes[dim] == 1 || bias.strides[dim] == 0) continue;
    if (found != 0) return 0;
    found = back;
  }
  return found;
}

// A product, and the calls that it has absorbed so far.
struct PendingProduct {
  explicit PendingProduct(const Call& call)
      : is_conv(call.kernel == Kernel::conv_forward),
        result(call.outputs[0]),
        in{call.inputs[0], call.inputs[1], call.inputs[2], {}, {}, {}, {}, {}, {}} {
    if (is_conv) {
      params.conv = params_of<kernel::ConvForward>(call);
    } else {
      params.matmul = params_of<kernel::Matmul>(call);
    }
  }

  // The steps come in a fixed order, so each closes the way for those before it.
  bool is_activated() const { return params.activation.present || is_present(in.slope); }
  bool takes_residual() const { return !is_activated() && !is_present(in.residual); }
  bool takes_norm() const { return takes_residual() && !is_present(in.mean); }
  bool takes_bias() const { return takes_norm() && !is_present(in.addend); }

  std::vector<Access> inputs() const {
    return {in.input,       in.weight,    in.addend, in.mean,    in.variance,
            in.norm_weight, in.norm_bias, in.slope,  in.residual};
  }

  bool is_conv;
  FusedProductParams params;
  Access result;
  kernel::FusedProduct::Inputs<Access> in;
};

class ProductFuser {
 public:
  ProductFuser(Trace& trace, KeptFormsOf kept_forms_of)
      : trace_(trace), usage_(find_usage(trace)), kept_forms_of_(kept_forms_of) {}

  ProductCounts run() {
    std::vector<Call> calls;
    calls.reserve(trace_.calls.size());
    const int count = static_cast<int>(trace_.calls.size());
    for (int i = 0; i < count;) {
      if (!is_fusable(trace_.calls[i])) {
        calls.push_back(std::move(trace_.calls[i++]));
        continue;
      }
      PendingProduct product(trace_.calls[i++]);
      while (i < count && absorb(product, trace_.calls[i], i)) ++i;
      calls.push_back(finish(product));
    }
    trace_.calls = std::move(calls);
    return counts_;
  }

 private:
  bool is_fusable(const Call& call) const {
    if (call.kernel != Kernel::matmul && call.kernel != Kernel::conv_forward) return false;
    if (is_product_for_registers(call)) return false;
    const Access& result = call.outputs[0];
    // A batch of products may be many tiny ones, whose kernel has no place for an epilogue.
    if (call.kernel == Kernel::matmul && inputs_of<kernel::Matmul>(call).b.sizes.size() > 2)
      return false;
    return is_floating(result.dtype) && numel_of(result) > 0 && numel_of(call.inputs[0]) > 0 &&
           covers_buffer(trace_, result);
  }

  bool absorb(PendingProduct& product, const Call& next, int index) {
    if (next.kernel != Kernel::elementwise && next.kernel != Kernel::batch_norm_forward &&
        next.kernel != Kernel::prelu_forward) {
      return false;
    }
    Access& result = product.result;
    const Access& output = next.outputs[0];
    const auto reads_result = [&](const Access& input) { return input.buffer == result.buffer; };
    if (std::ranges::count_if(next.inputs, reads_result) != 1) return false;
    const auto place = std::ranges::find_if(next.inputs, reads_result) - next.inputs.begin();
    const Access& input = next.inputs[place];
    if (input.dtype != result.dtype || !covers_buffer(trace_, input) ||
        !has_layout_of(output, input)) {
      return false;
    }
    if (!names_same_elements(output, input) && !can_redirect(product, next, index)) return false;

    const bool absorbed = next.kernel == Kernel::elementwise ? add_formula(product, next, place)
                          : next.kernel == Kernel::prelu_forward
                              ? place == 0 && add_prelu(product, next)
                              : place == 0 && add_norm(product, next, index);
    if (!absorbed) return false;
    result.buffer = output.buffer;
    result.offset = output.offset;
    return true;
  }

  bool dies_at(int buffer, int index) const {
    return trace_.buffers[buffer].role == Buffer::Role::Temporary && usage_[buffer].last == index;
  }

  // Whether the product may write the next call's output instead of its own.
  bool can_redirect(const PendingProduct& product, const Call& next, int index) const {
    const auto is_target = [&](const Access& input) {
      return input.buffer == next.outputs[0].buffer;
    };
    return dies_at(product.result.buffer, index) &&
           std::ranges::none_of(product.inputs(), is_target) &&
           std::ranges::none_of(next.inputs, is_target);
  }

  bool add_formula(PendingProduct& product, const Call& next, std::ptrdiff_t place) {
    if (block_type_of(next) != compute_type(product.result.dtype)) return false;
    const Formula formula = params_of<kernel::Elementwise>(next).formula;
    if (formula != Formula::add) {
      return place == 0 && is_activation(formula) && add_activation(product, next);
    }
    const Access &sum = next.outputs[0], &other = next.inputs[1 - place];
    return add_bias(product, sum, other) || add_residual(product, sum, other);
  }

  bool add_bias(PendingProduct& product, const Access& sum, const Access& bias) {
    const Access& result = product.result;
    const std::size_t back = varying_from_end(bias);
    const std::size_t wanted = product.is_conv ? result.sizes.size() - 1 : 1;
    if (back != wanted || back > sum.sizes.size() || bias.dtype != result.dtype) return false;
    if (!product.takes_bias()) return false;
    // The sum may see the result in another shape, in which this dimension must be the same one.
    const std::size_t dim = result.sizes.size() - back, sum_dim = sum.sizes.size() - back;
    if (result.sizes[dim] != sum.sizes[sum_dim] || result.strides[dim] != sum.strides[sum_dim]) {
      return false;
    }
    product.in.addend = {bias.buffer,
                         bias.offset,
                         bias.dtype,
                         {result.sizes[dim]},
                         {bias.strides[bias.sizes.size() - back]}};
    product.params.matmul.beta = 1;
    ++counts_.biases;
    return true;
  }

  bool add_residual(PendingProduct& product, const Access& sum, const Access& other) {
    // A bare block function costs less than setting up an epilogue.
    if (numel_of(sum) <= kTinyCount) return false;
    if (!product.takes_residual() || !has_layout_of(sum, other)) return false;
    product.in.residual = other;
    ++counts_.residuals;
    return true;
  }

  bool add_activation(PendingProduct& product, const Call& next) {
    if (product.is_activated()) return false;
    Activation activation{true, params_of<kernel::Elementwise>(next).formula};
    for (std::size_t k = 1; k < next.inputs.size(); ++k) {
      const Access& input = next.inputs[k];
      const Buffer& buffer = trace_.buffers[input.buffer];
      if (!is_constant(buffer) || !is_scalar(input)) return false;
      const void* element = buffer.initial.data() + input.offset;
      cpu::block_library().conversion(DType::Float64, input.dtype)(&activation.constants[k - 1],
                                                                   &element, 1);
    }
    product.params.activation = activation;
    ++counts_.activations;
    return true;
  }

  // The epilogue's vectors run across the channels, or within one.
  static bool set_channels(FusedProductParams& params, const Access& input) {
    constexpr std::int64_t kShortestRun = 8;
    const std::int64_t channels = input.sizes[1];
    const std::int64_t stride = channels == 1 ? numel_of(input) : input.strides[1];
    if ((stride == 1 ? channels : stride) < kShortestRun) return false;
    if (params.channels > 0) return params.channels == channels && params.channel_stride == stride;
    params.channels = channels;
    params.channel_stride = stride;
    return true;
  }

  bool add_norm(PendingProduct& product, const Call& next, int index) {
    const auto params = params_of<kernel::BatchNormForward>(next);
    const auto in = inputs_of<kernel::BatchNormForward>(next);
    const auto out = outputs_of<kernel::BatchNormForward>(next);
    if (params.training || !product.takes_norm() || !dies_at(out.mean.buffer, index) ||
        !dies_at(out.inverse_std.buffer, index) || !set_channels(product.params, in.input)) {
      return false;
    }
    product.params.eps = params.eps;
    product.in.mean = in.running_mean;
    product.in.variance = in.running_var;
    product.in.norm_weight = in.weight;
    product.in.norm_bias = in.bias;
    ++counts_.norms;
    return true;
  }

  bool add_prelu(PendingProduct& product, const Call& next) {
    const auto in = inputs_of<kernel::PreluForward>(next);
    if (product.is_activated() || in.input.sizes.size() < 2) return false;
    if (!set_channels(product.params, in.input)) return false;
    product.in.slope = broadcast_to(in.slope, {product.params.channels});
    ++counts_.activations;
    return true;
  }

  Call finish(PendingProduct& product) {
    // A smaller matrix is packed in less time than it takes to look it up.
    constexpr std::int64_t kLeastKept = 1024;
    FusedProductParams& params = product.params;
    const auto& in = product.in;
    if (product.is_conv || numel_of(in.weight) >= kLeastKept) {
      params.kept_weight = kept_forms_of_({in.weight});
    }
    if (params.channels > 0) {
      params.kept_channels =
          kept_forms_of_({in.mean, in.variance, in.norm_weight, in.norm_bias, in.slope});
    }
    if (params.kept_weight != nullptr) counts_.kept_weights.push_back(params.kept_weight);
    if (params.kept_weight != nullptr || !product.takes_norm()) {
      Call call{product.is_conv ? Kernel::fused_conv : Kernel::fused_matmul,
                {},
                {product.result},
                product.inputs()};
      product.is_conv ? set_params<kernel::FusedConv>(call, params)
                      : set_params<kernel::FusedMatmul>(call, params);
      return call;
    }
    Call call{product.is_conv ? Kernel::conv_forward : Kernel::matmul,
              {},
              {product.result},
              {in.input, in.weight, in.addend}};
    product.is_conv ? set_params<kernel::ConvForward>(call, params.conv)
                    : set_params<kernel::Matmul>(call, params.matmul);
    return call;
  }

  Trace& trace_;
  std::vector<Usage> usage_;
  KeptFormsOf kept_forms_of_;
  ProductCounts counts_;
};

}  // namespace

ProductCounts fuse_products(Trace& trace, KeptFormsOf kept_forms_of) {
  return ProductFuser(trace, kept_forms_of).run();
}

}  // namespace steppe::detail
