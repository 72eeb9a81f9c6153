// Moves the bias and the activation that follow a product or a convolution into its kernel.
#include <algorithm>

#include "steppe/backend/calls/conv.h"
#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/matmul.h"
#include "steppe/backend/cpu/block_library.h"
#include "steppe/compile/passes/passes.h"

namespace steppe::detail {
namespace {

bool is_activation(Formula formula) {
  using enum Formula;
  constexpr Formula kActivations[] = {
      relu, relu6, leaky_relu, threshold, hardtanh, clamp,    elu,      celu,        selu,     gelu,
      silu, mish,  gelu_tanh,  tanh,      sigmoid,  softplus, softsign, hardsigmoid, hardswish};
  return std::ranges::find(kActivations, formula) != std::end(kActivations);
}

Activation activation_of(const Call& product) {
  return product.kernel == Kernel::matmul ? params_of<kernel::Matmul>(product).activation
                                          : params_of<kernel::ConvForward>(product).activation;
}

Access& bias_of(Call& product) {
  return product.kernel == Kernel::matmul ? inputs_of<kernel::Matmul>(product).addend
                                          : inputs_of<kernel::ConvForward>(product).bias;
}

template <class K>
void set_activation(Call& product, const Activation& activation) {
  auto params = params_of<K>(product);
  params.activation = activation;
  set_params<K>(product, params);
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

class EpilogueFuser {
 public:
  explicit EpilogueFuser(Trace& trace) : trace_(trace), usage_(find_usage(trace)) {}

  EpilogueCounts run() {
    std::vector<Call> calls;
    calls.reserve(trace_.calls.size());
    for (int i = 0; i < std::ssize(trace_.calls); ++i) {
      Call& next = trace_.calls[i];
      if (calls.empty() || !absorb(calls.back(), next, i)) calls.push_back(std::move(next));
    }
    trace_.calls = std::move(calls);
    return counts_;
  }

 private:
  bool absorb(Call& product, const Call& next, int index) {
    if (!can_absorb(product) || next.kernel != Kernel::elementwise) return false;
    Access& result = product.outputs[0];
    const Access& output = next.outputs[0];
    const auto reads_result = [&](const Access& input) { return input.buffer == result.buffer; };
    if (std::ranges::count_if(next.inputs, reads_result) != 1) return false;
    const auto place = std::ranges::find_if(next.inputs, reads_result) - next.inputs.begin();
    const Access& input = next.inputs[place];
    if (input.dtype != result.dtype || block_type_of(next) != result.dtype ||
        !covers_buffer(trace_, input) || !has_layout_of(output, input)) {
      return false;
    }
    if (!names_same_elements(output, input) && !can_redirect(product, next, index)) return false;

    const Formula formula = params_of<kernel::Elementwise>(next).formula;
    if (formula == Formula::add && add_bias(product, output, next.inputs[1 - place])) {
      ++counts_.biases;
    } else if (place == 0 && is_activation(formula) && add_activation(product, next)) {
      ++counts_.activations;
    } else {
      return false;
    }
    result.buffer = output.buffer;
    result.offset = output.offset;
    return true;
  }

  bool can_absorb(const Call& call) const {
    if (call.kernel != Kernel::matmul && call.kernel != Kernel::conv_forward) return false;
    const Access& result = call.outputs[0];
    // A batch of products may be many tiny ones, whose kernel has no place for an activation.
    if (call.kernel == Kernel::matmul && inputs_of<kernel::Matmul>(call).b.sizes.size() > 2)
      return false;
    return is_float32_or_64(result.dtype) && !activation_of(call).present && numel_of(result) > 0 &&
           numel_of(call.inputs[0]) > 0 && covers_buffer(trace_, result);
  }

  // Whether the product may write the next call's output instead of its own.
  bool can_redirect(const Call& product, const Call& next, int index) const {
    const int own = product.outputs[0].buffer;
    const auto is_target = [&](const Access& input) {
      return input.buffer == next.outputs[0].buffer;
    };
    return trace_.buffers[own].role == Buffer::Role::Temporary && usage_[own].last == index &&
           std::ranges::none_of(product.inputs, is_target) &&
           std::ranges::none_of(next.inputs, is_target);
  }

  static bool add_bias(Call& product, const Access& sum, const Access& bias) {
    const Access& result = product.outputs[0];
    const std::size_t back = varying_from_end(bias);
    const std::size_t wanted = product.kernel == Kernel::matmul ? 1 : result.sizes.size() - 1;
    if (back != wanted || back > sum.sizes.size() || bias.dtype != result.dtype) return false;
    if (is_present(bias_of(product))) return false;
    // The sum may see the result in another shape, in which this dimension must be the same one.
    const std::size_t dim = result.sizes.size() - back, sum_dim = sum.sizes.size() - back;
    if (result.sizes[dim] != sum.sizes[sum_dim] || result.strides[dim] != sum.strides[sum_dim]) {
      return false;
    }
    bias_of(product) = {bias.buffer,
                        bias.offset,
                        bias.dtype,
                        {result.sizes[dim]},
                        {bias.strides[bias.sizes.size() - back]}};
    if (product.kernel == Kernel::matmul) {
      auto params = params_of<kernel::Matmul>(product);
      params.beta = 1;
      set_params<kernel::Matmul>(product, params);
    }
    return true;
  }

  bool add_activation(Call& product, const Call& next) const {
    Activation activation{true, params_of<kernel::Elementwise>(next).formula};
    for (std::size_t k = 1; k < next.inputs.size(); ++k) {
      const Access& input = next.inputs[k];
      const Buffer& buffer = trace_.buffers[input.buffer];
      if (!is_constant(buffer) || !is_scalar(input)) return false;
      const void* element = buffer.initial.data() + input.offset;
      cpu::block_library().conversion(DType::Float64, input.dtype)(&activation.constants[k - 1],
                                                                   &element, 1);
    }
    product.kernel == Kernel::matmul ? set_activation<kernel::Matmul>(product, activation)
                                     : set_activation<kernel::ConvForward>(product, activation);
    return true;
  }

  Trace& trace_;
  std::vector<Usage> usage_;
  EpilogueCounts counts_;
};

}  // namespace

EpilogueCounts fuse_epilogues(Trace& trace) { return EpilogueFuser(trace).run(); }

}  // namespace steppe::detail
