#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "steppe/core/device.h"
#include "steppe/core/dtype.h"
#include "steppe/core/shape.h"

// A kernel is a line of STEPPE_KERNELS and a struct in backend/calls/:
//
//   struct Matmul {
//     using Params = MatmulParams;
//     template <class T> struct Outputs { T result; };
//     template <class T> struct Inputs { T a, b, addend; };
//     static constexpr KernelTraits kTraits{.devices = kCpuAndCuda, ...};
//   };
//
// T is a tensor for the op that calls launch<kernel::Matmul>, and an Operand for the function
// matmul(const CallOf<kernel::Matmul>&) that each of those devices defines. An operand or a trait
// that is left out does not compile. Any number of operands are a `List<T>`, which one `T` may
// follow.
//
// In between, a call is a KernelCall, which can be recorded and replayed. Code that takes any
// kernel reads traits_of(), and keeps no list of its own. This header only declares the structs,
// so that a file pays for no more than the families that it includes.
namespace steppe::detail {

#define STEPPE_KERNELS(X)                     \
  X(copy, Copy)                               \
  X(elementwise, Elementwise)                 \
  X(complex_elementwise, ComplexElementwise)  \
  X(arange, Arange)                           \
  X(random, Random)                           \
  X(permutation, Permutation)                 \
  X(reduce, Reduce)                           \
  X(index_select, IndexSelect)                \
  X(index_put, IndexPut)                      \
  X(gather, Gather)                           \
  X(scatter, Scatter)                         \
  X(remap, Remap)                             \
  X(resample, Resample)                       \
  X(resample_axis, ResampleAxis)              \
  X(grid_sample, GridSample)                  \
  X(embedding_bag, EmbeddingBag)              \
  X(ctc_loss, CtcLoss)                        \
  X(multilabel_margin_loss, MultilabelMargin) \
  X(fractional_max_pool, FractionalMaxPool)   \
  X(matmul, Matmul)                           \
  X(conv_forward, ConvForward)                \
  X(conv_backward_input, ConvBackwardInput)   \
  X(conv_backward_weight, ConvBackwardWeight) \
  X(pool_forward, PoolForward)                \
  X(pool_backward, PoolBackward)              \
  X(prelu_forward, PreluForward)              \
  X(prelu_backward, PreluBackward)            \
  X(batch_norm_forward, BatchNormForward)     \
  X(batch_norm_backward, BatchNormBackward)   \
  X(softmax_forward, SoftmaxForward)          \
  X(softmax_backward, SoftmaxBackward)        \
  X(logsumexp_forward, LogsumexpForward)      \
  X(logsumexp_backward, LogsumexpBackward)    \
  X(attention_forward, AttentionForward)      \
  X(attention_backward, AttentionBackward)    \
  X(recurrent_forward, RecurrentForward)      \
  X(recurrent_backward, RecurrentBackward)    \
  X(class_loss_forward, ClassLossForward)     \
  X(class_loss_backward, ClassLossBackward)   \
  X(density_forward, DensityForward)          \
  X(density_backward, DensityBackward)        \
  X(sample, Sample)                           \
  X(require, Require)                         \
  X(sort, Sort)                               \
  X(searchsorted, SearchSorted)               \
  X(scan, Scan)                               \
  X(fft, Fft)                                 \
  X(nonzero, Nonzero)                         \
  X(row_norm_forward, RowNormForward)         \
  X(row_norm_backward, RowNormBackward)       \
  X(factorize, Factorize)                     \
  X(solve_triangular, SolveTriangular)        \
  X(pivot_order, PivotOrder)                  \
  X(householder, Householder)                 \
  X(reflect, Reflect)                         \
  X(singular_values, SingularValues)          \
  X(eigenvalues, Eigenvalues)                 \
  X(least_squares, LeastSquares)              \
  X(ldl_factor, LdlFactor)                    \
  X(ldl_solve, LdlSolve)                      \
  X(matrix_exp, MatrixExp)                    \
  X(adaptive_step, AdaptiveStep)              \
  X(sgd_step, SgdStep)                        \
  X(adam_step, AdamStep)                      \
  X(fused, Fused)                             \
  X(fused_matmul, FusedMatmul)                \
  X(fused_conv, FusedConv)                    \
  X(fused_density, FusedDensity)              \
  X(chain, Chain)                             \
  X(moves, Moves)

namespace kernel {
#define STEPPE_DECLARE(name, Struct) struct Struct;
STEPPE_KERNELS(STEPPE_DECLARE)
#undef STEPPE_DECLARE
}  // namespace kernel

enum class Kernel : std::uint16_t {
#define STEPPE_ENUMERATOR(name, Struct) name,
  STEPPE_KERNELS(STEPPE_ENUMERATOR)
#undef STEPPE_ENUMERATOR
};

#define STEPPE_ID(name, Struct) \
  constexpr Kernel kernel_id(const kernel::Struct* /*tag*/) { return Kernel::name; }
STEPPE_KERNELS(STEPPE_ID)
#undef STEPPE_ID

template <class K>
inline constexpr Kernel kKernelId = kernel_id(static_cast<const K*>(nullptr));

inline constexpr const char* kKernelNames[] = {
#define STEPPE_NAME(name, Struct) #name,
    STEPPE_KERNELS(STEPPE_NAME)
#undef STEPPE_NAME
};

constexpr const char* kernel_name(Kernel kernel) { return kKernelNames[static_cast<int>(kernel)]; }

// A member that an initializer cannot leave out.
template <class T>
struct Required {
  constexpr Required(T given) : value(given) {}
  constexpr operator T() const { return value; }
  T value;
};

// Sets of device types.
constexpr unsigned bit_of(DeviceType type) { return 1U << static_cast<int>(type); }
inline constexpr unsigned kCpuOnly = bit_of(DeviceType::Cpu), kCudaOnly = bit_of(DeviceType::Cuda);
inline constexpr unsigned kCpuAndCuda = kCpuOnly | kCudaOnly;

// Whether a kernel looks at its operands' values and throws on a bad one. Such a call must run even
// if nobody reads its outputs.
enum class Throws : std::uint8_t {
  Never,
  OnBadValues,
  IfChecked,  // where the struct's `static bool is_checked(const Params&)` says so
};

// The operands that may be on the host in a call on another device. A number always may.
enum class OnHost : std::uint8_t { Numbers, ScalarInputs, ScalarOutputs, Any };

inline constexpr int kAllOutputs = INT32_MAX;

struct KernelTraits {
  Required<unsigned> devices;  // those that have the kernel
  // So many outputs, from the first, are set whatever they held. The rest are updated in place.
  Required<int> overwrites;
  Required<Throws> throws;
  Required<OnHost> on_host;
  Required<bool> flushes_subnormals;  // on the CPU, unless the user has chosen for all kernels
};

extern const KernelTraits kKernelTraits[];
inline const KernelTraits& traits_of(Kernel kernel) {
  return kKernelTraits[static_cast<int>(kernel)];
}

// What Throws comes to for a call with these parameters.
bool can_throw(Kernel kernel, std::span<const std::byte> params);

template <class K>
constexpr bool has_kernel(DeviceType type) {
  return (K::kTraits.devices & bit_of(type)) != 0;
}

struct NoParams {};
template <class T>
struct NoOperands {};
template <class T>
using List = std::span<const std::remove_reference_t<T>>;

template <class K>
concept KernelStruct = std::is_trivially_copyable_v<typename K::Params> &&
    std::is_aggregate_v<typename K::template Outputs<int>> &&
    std::is_aggregate_v<typename K::template Inputs<int>> &&
    std::is_same_v<decltype(K::kTraits), const KernelTraits> &&
    (K::kTraits.throws != Throws::IfChecked ||
     requires(const typename K::Params& params) { K::is_checked(params); });

// Strided memory, as a kernel sees it. Strides count elements and are never negative; an input's
// may be zero. The data is aligned to its element and no further. It may be empty.
struct Operand {
  void* data = nullptr;
  const std::int64_t* sizes = nullptr;
  const std::int64_t* strides = nullptr;
  std::int64_t numel = 0;
  int ndim = -1;  // -1: an optional operand that was not given
  DType dtype = DType::Float32;
  bool on_host = true;

  bool present() const { return ndim >= 0; }
  IntList size_list() const { return {sizes, static_cast<std::size_t>(ndim)}; }
  IntList stride_list() const { return {strides, static_cast<std::size_t>(ndim)}; }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// Plain data, so that a call can be recorded and replayed. The op has checked shapes and dtypes and
// allocated the outputs. A kernel takes any strides, and writes only its outputs. An output
// overlaps no other operand, except that an elementwise output may be exactly one of its inputs.
struct KernelCall {
  Kernel kernel;
  int device_index;
  std::span<const std::byte> params;
  std::span<const Operand> outputs;
  std::span<const Operand> inputs;
};

using KernelFunction = void (*)(const KernelCall&);

// A call as its kernel sees it. It borrows the parameters and the operands.
template <class K>
struct CallOf {
  Kernel kernel;
  const typename K::Params& params;
  typename K::template Outputs<const Operand&> out;
  typename K::template Inputs<const Operand&> in;

  // For code that several kernels share, whose structs have a common base.
  template <class Family>
  requires std::is_base_of_v<Family, K>
  operator CallOf<Family>() const { return {kernel, params, out, in}; }
};

// What a device implements.
class Backend {
 public:
  virtual void run(const KernelCall& call) = 0;
  // At least 64-byte aligned. Throws ErrorKind::OutOfMemory.
  virtual void* allocate(std::size_t bytes, int device_index) = 0;
  virtual void release(void* data, std::size_t bytes, int device_index) noexcept = 0;
  virtual int current_device() = 0;

 protected:
  ~Backend() = default;
};

}  // namespace steppe::detail
