#include "steppe/ops/detail/complex_support.h"

#include "steppe/dispatch/launch.h"
#include "steppe/ops/elementwise/complex.h"

namespace steppe::detail {
namespace {

// conj(conj(grad) * slope) is grad * conj(slope).
class ConjugatedBackward final : public Backward {
 public:
  explicit ConjugatedBackward(Backward& outer)
      : Backward(outer), outer_(outer), grad_(conj(outer.grad())) {
    grads_ = &grad_;
  }

  void give(std::size_t input, Tensor gradient) override {
    if (!gradient.defined() || !wants(input)) return;
    outer_.give(input, is_complex(input_type(input).dtype) ? conj(gradient) : gradient);
  }
  void give_window(std::size_t input, const Tensor& gradient, const Window& window) override {
    outer_.give_window(input, conj(gradient), window);
  }

 private:
  Backward& outer_;
  Tensor grad_;
};

}  // namespace

void give_holomorphic(Backward& backward, FunctionRef<void(Backward&)> gradient) {
  ConjugatedBackward conjugated(backward);
  gradient(conjugated);
}

void launch_complex(const char* op, ComplexParams params, const Tensor& result,
                    TensorRefs arguments) {
  if (!has_kernel<kernel::ComplexElementwise>(result))
    return compose_complex(op, params, result, arguments);
  launch<kernel::ComplexElementwise>(params, {result}, {arguments});
}

}  // namespace steppe::detail
