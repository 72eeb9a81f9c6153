#pragma once

#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "steppe/backend/cpu/kernels/linalg/batch.h"
#include "steppe/backend/cpu/runtime/lapack.h"
#include "steppe/core/linalg_error.h"

// What the kernels that call LAPACK share. Its matrices are column-major.
namespace steppe::detail::cpu::STEPPE_SIMD {

// The routine for T that has this name after its first letter.
template <class T>
class Routine {
 public:
  explicit Routine(const char* name)
      : address_(find_lapack_routine(std::string(sizeof(T) == 4 ? "s" : "d") + name)) {}

  // Takes numbers by value, and gives `info`. Fortran expects the length of each string last.
  template <class... Arguments>
  int operator()(Arguments... arguments) const {
    using Function = void (*)(decltype(by_address(arguments))..., int*, size_t, size_t);
    int info = 0;
    reinterpret_cast<Function>(address_)(by_address(arguments)..., &info, 1, 1);
    return info;
  }

 private:
  template <class Argument>
  static const void* by_address(const Argument& argument) {
    if constexpr (std::is_pointer_v<Argument>) {
      return argument;
    } else {
      static_assert(std::is_same_v<Argument, int> || std::is_same_v<Argument, char> ||
                    std::is_same_v<Argument, T>);
      return &argument;
    }
  }

  void* address_;
};

inline int lapack_int(double size) {
  if (size > std::numeric_limits<int>::max()) {
    fail("linalg: the matrix is too large for LAPACK's 32-bit sizes");
  }
  return static_cast<int>(size);
}

struct LapackShape {
  // `squares` is the routine's need for memory, in squares of the shorter side. LAPACK's own count
  // of that would overflow unseen.
  explicit LapackShape(const Operand& batch, int squares = 0)
      : m(lapack_int(batch.sizes[1])),
        n(lapack_int(batch.sizes[2])),
        k(std::min(m, n)),
        size(int64_t{m} * n) {
    lapack_int(1.0 * squares * k * k + 64.0 * std::max(m, n));
  }

  int m, n, k;
  int64_t size;
};

// The memory that one routine asks for, for matrices of one shape.
template <class T>
class Workspace {
 public:
  // Gives what call(memory, length) does. The first time, a length of -1 asks for the length.
  template <class Call>
  int operator()(const Call& call) {
    if (!memory_) {
      T wanted = 1;
      call(&wanted, -1);
      // A float32 may have rounded it down.
      length_ = lapack_int(wanted * (1 + 1e-6) + 1);
      memory_.emplace(length_);
    }
    return call(memory_->data(), length_);
  }

 private:
  std::optional<Scratch<T>> memory_;
  int length_ = 0;
};

// Calls body(T(), begin, end) on the threads' shares of a batch, where T is its element's type.
template <class Body>
void share_batch(const Operand& batch, const Body& body) {
  const int64_t m = batch.sizes[1], n = batch.sizes[2];
  parallel_for(batch.sizes[0], grain_for(m * n * (std::min(m, n) + 32) + 1024),
               [&](int64_t begin, int64_t end) {
                 batch.dtype == DType::Float64 ? body(0.0, begin, end) : body(0.0F, begin, end);
               });
}

// Copies one matrix of a batch into columns that are `stride` apart.
template <class T>
T* load_columns(T* target, int64_t stride, const Operand& batch, int64_t index) {
  if (batch.numel == 0) return target;
  copy_matrix(Matrix(target, stride), matrix_at(batch, index).transposed(), batch.sizes[2],
              batch.sizes[1]);
  return target;
}

[[noreturn]] inline void fail_in_batch(const char* op, const char* cause, const Operand& batch,
                                       int64_t index) {
  const std::string which = batch.sizes[0] > 1 ? join({" in matrix ", index, " of the batch"}) : "";
  throw linalg::LinAlgError(join({op, ": ", cause, which}));
}

// LAPACK's iterations may not end on other values, and some of its checks end the process.
template <class T>
void require_finite(const char* op, const T* values, int64_t count, const Operand& batch,
                    int64_t index) {
  Vec<T> zeros = 0;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) zeros = zeros + Vec<T>::load(values + i) * T{0};
  if (i < count) zeros = zeros + Vec<T>::load_first(values + i, count - i) * T{0};
  if (any(!(zeros == 0))) fail_in_batch(op, "the input has non-finite values", batch, index);
}

inline constexpr const char* kNoConvergence = "the algorithm failed to converge";

}  // namespace steppe::detail::cpu::STEPPE_SIMD
