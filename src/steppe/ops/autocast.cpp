// Autocast is an op mode that finds an op's rule by the name in its record. An op that is composed
// of others takes a rule of its own by starting with
//
//   if (has_op_mode()) return call_in_mode({"trace"}, trace, input);
//
// No cast is kept between ops, so none can be stale.
#include "steppe/ops/autocast.h"

#include <string_view>
#include <unordered_map>

#include "steppe/dispatch/op.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {
namespace {

enum class CastRule : std::uint8_t {
  None,
  Lower,    // to the autocast dtype
  Float32,  // for range or accuracy
  Widest,   // to float32, if the operands' dtypes differ
  Refused,
};

struct CastRow {
  CastRule cpu, cuda;
  std::string_view names;
};

// clang-format off
constexpr CastRow kCastRows[] = {
    {CastRule::Lower, CastRule::Lower,
     "addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d "
     "conv_transpose3d linalg.vecdot linear lstm matmul mm prelu scaled_dot_product_attention "
     "tensordot affine_grid linalg.multi_dot rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell "
     "corrcoef cov linalg.pinv"},  // these three round only their results
    {CastRule::None, CastRule::Lower, "addmv addr mv"},
    {CastRule::Widest, CastRule::Lower, "gru gru_cell lstm_cell"},
    {CastRule::Float32, CastRule::Float32,
     "bernoulli_log_prob binary_cross_entropy_with_logits cdist cosine_embedding_loss "
     "cross_entropy ctc_loss "
     "hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss "
     "multi_margin_loss multilabel_margin_loss nll_loss poisson_nll_loss prod smooth_l1_loss "
     "soft_margin_loss triplet_margin_loss local_response_norm"},
    {CastRule::Float32, CastRule::None,
     "adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d fractional_max_pool2d "
     "fractional_max_pool3d lp_pool3d max_pool3d max_unpool1d max_unpool2d max_unpool3d "
     "reflection_pad replication_pad nanquantile quantile polar trace view_as_complex "
     "stft fft fftn hfft ifft ifftn ihfft irfft irfftn rfft rfftn "
     "cholesky_inverse cholesky_solve geqrf lu lu_solve ormqr pinverse svd_lowrank "
     "triangular_solve linalg.matrix_sqrth linalg.polar "
     "linalg.cholesky linalg.cond linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh "
     "linalg.householder_product linalg.inv linalg.inv_ex linalg.lstsq linalg.matrix_rank "
     "linalg.qr linalg.solve linalg.svd linalg.svdvals linalg.tensorinv linalg.tensorsolve"},
    {CastRule::None, CastRule::Float32,
     "acos asin cosh erfinv exp expm1 log log10 log1p log2 pow reciprocal rsqrt sinh softplus tan "
     "cosine_similarity cumprod cumsum dist group_norm interpolate layer_norm log_softmax "
     "logsumexp norm pdist renorm rms_norm softmax sum"},
    {CastRule::Float32, CastRule::Widest, "grid_sample"},
    {CastRule::Widest, CastRule::None, "index_copy"},  // cat and stack promote by themselves
    {CastRule::None, CastRule::Widest, "bilinear dot scatter_add vdot"},
    {CastRule::Float32, CastRule::Refused, "binary_cross_entropy"},
};
// clang-format on

const CastRow* cast_row_of(std::string_view name) {
  // Never freed, since other threads may run ops while the process exits.
  static const auto* const kRows = [] {
    auto* rows = new std::unordered_map<std::string_view, const CastRow*>;
    for (const CastRow& row : kCastRows) {
      for (std::size_t start = 0; start < row.names.size();) {
        const std::size_t end = std::min(row.names.find(' ', start), row.names.size());
        rows->emplace(row.names.substr(start, end - start), &row);
        start = end + 1;
      }
    }
    return rows;
  }();
  const auto found = kRows->find(name);
  return found == kRows->end() ? nullptr : found->second;
}

bool is_castable(const Tensor& tensor) {
  return (tensor.dtype() == DType::Float32 || is_half(tensor.dtype())) &&
         !tensor.impl().is_number && thread_autocast[tensor.device().type].enabled;
}

class AutocastMode final : public OpMode {
 public:
  void prepare(const Op& op, std::span<Tensor* const> operands) override {
    const CastRow* row = cast_row_of(op.name);
    if (!row) return;
    bool differ = false;
    const Tensor* first = nullptr;
    for (const Tensor* operand : operands) {
      if (!is_castable(*operand)) continue;
      if (!first) first = operand;
      differ |= operand->dtype() != first->dtype();
    }
    for (Tensor* operand : operands) {
      if (!is_castable(*operand)) continue;
      const DeviceType device = operand->device().type;
      const CastRule rule = device == DeviceType::Cpu ? row->cpu : row->cuda;
      if (rule == CastRule::Refused) {
        fail(op.name, ": its gradient is unsafe in half precision, so autocast refuses it. Use ",
             op.name, "_with_logits.");
      }
      if (rule == CastRule::Lower) {
        *operand = to(*operand, thread_autocast[device].dtype);
      } else if (rule == CastRule::Float32 || (rule == CastRule::Widest && differ)) {
        *operand = to(*operand, DType::Float32);
      }
    }
  }
};

constinit AutocastMode autocast_mode;

void set_autocast_state(const AutocastState& state) {
  const bool was_on = thread_autocast.any_enabled(), is_on = state.any_enabled();
  thread_autocast = state;
  if (is_on == was_on) return;
  op_mode_scopes += is_on ? 1 : -1;
  thread_op_mode = is_on ? &autocast_mode : nullptr;
}

}  // namespace

detail::AutocastRestorer::AutocastRestorer() : state_(thread_autocast), mode_(thread_op_mode) {}

detail::AutocastRestorer::~AutocastRestorer() {
  set_autocast_state(state_);
  thread_op_mode = mode_;  // which is off inside an op
}

void detail::NoAutocast::turn_off() {
  restorer_.emplace();
  AutocastState state = thread_autocast;
  for (auto& device : state.devices) device.enabled = false;
  set_autocast_state(state);
}

bool is_autocast_enabled(DeviceType device) { return thread_autocast[device].enabled; }

void set_autocast_enabled(DeviceType device, bool enabled) {
  if (enabled && device != DeviceType::Cpu && device != DeviceType::Cuda) {
    fail("autocast: expected \"cpu\" or \"cuda\", but got \"", device_type_info(device).name, "\"");
  }
  AutocastState state = thread_autocast;
  state[device].enabled = enabled;
  set_autocast_state(state);
}

DType get_autocast_dtype(DeviceType device) { return thread_autocast[device].dtype; }

void set_autocast_dtype(DeviceType device, DType dtype) {
  if (!is_floating(dtype)) fail("autocast: expected a floating dtype, but got ", dtype);
  thread_autocast[device].dtype = dtype;
}

Autocast::Autocast(DeviceType device, std::optional<DType> dtype, bool enabled) {
  if (dtype) set_autocast_dtype(device, *dtype);
  set_autocast_enabled(device, enabled);
}

}  // namespace steppe
