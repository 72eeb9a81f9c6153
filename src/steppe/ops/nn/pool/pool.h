#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>

#include "steppe/core/tensor.h"

// The input is (N, C, spatial...) or (C, spatial...). A list has one entry, or one for each spatial
// dimension. An empty stride means the kernel's size.
namespace steppe {

// How far windows may reach past each end of the spatial dimensions, as in `{1, 2}`: up to half of
// the kernel. It borrows its lists, so do not keep one.
class PoolPadding {
 public:
  PoolPadding(IntList each_side) : before_(each_side), after_(each_side) {}
  PoolPadding(std::initializer_list<std::int64_t> each_side) : PoolPadding(IntList(each_side)) {}

  // As in `per_side({top, left}, {bottom, right})`. Each may be up to the kernel's size less one.
  static PoolPadding per_side(IntList before, IntList after) {
    PoolPadding padding(before);
    padding.after_ = after;
    padding.is_per_side_ = true;
    return padding;
  }

  bool is_per_side() const { return is_per_side_; }
  IntList before() const { return before_; }
  IntList after() const { return after_; }

 private:
  IntList before_;
  IntList after_;
  bool is_per_side_ = false;
};

// A maximum keeps NaN. Its index is the int64 row-major position, within the spatial dimensions, of
// the window's last NaN or else of its first maximum.
//
// An adaptive window i spans [floor(i * in / out), ceil((i + 1) * in / out)).
//
// Lp pooling gives sum(x^p)^(1/p) as PyTorch does, which scales up the sum of a window that
// `ceil_mode` cuts short. With `absolute` it gives the true p-norm, sum(|x|^p)^(1/p). Padding adds
// nothing, and a result of zero has a gradient of zero.
//
// Unpooling puts each value at its index in a tensor of zeros. `output_size` may be empty, or give
// the spatial sizes with or without N and C.
Tensor max_pool1d(const Tensor& input, IntList kernel_size, IntList stride = {},
                  PoolPadding padding = {0}, IntList dilation = {1}, bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool1d_with_indices(const Tensor& input, IntList kernel_size,
                                                  IntList stride = {}, PoolPadding padding = {0},
                                                  IntList dilation = {1}, bool ceil_mode = false);
Tensor avg_pool1d(const Tensor& input, IntList kernel_size, IntList stride = {},
                  PoolPadding padding = {0}, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {}, IntList dilation = {1});
Tensor lp_pool1d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride = {},
                 bool ceil_mode = false, PoolPadding padding = {0}, bool absolute = false,
                 IntList dilation = {1});
Tensor max_unpool1d(const Tensor& input, const Tensor& indices, IntList kernel_size,
                    IntList stride = {}, PoolPadding padding = {0}, IntList output_size = {});
Tensor adaptive_avg_pool1d(const Tensor& input, IntList output_size);
Tensor adaptive_max_pool1d(const Tensor& input, IntList output_size);
std::pair<Tensor, Tensor> adaptive_max_pool1d_with_indices(const Tensor& input,
                                                           IntList output_size);

Tensor max_pool2d(const Tensor& input, IntList kernel_size, IntList stride = {},
                  PoolPadding padding = {0}, IntList dilation = {1}, bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool2d_with_indices(const Tensor& input, IntList kernel_size,
                                                  IntList stride = {}, PoolPadding padding = {0},
                                                  IntList dilation = {1}, bool ceil_mode = false);
Tensor avg_pool2d(const Tensor& input, IntList kernel_size, IntList stride = {},
                  PoolPadding padding = {0}, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {}, IntList dilation = {1});
Tensor lp_pool2d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride = {},
                 bool ceil_mode = false, PoolPadding padding = {0}, bool absolute = false,
                 IntList dilation = {1});
Tensor max_unpool2d(const Tensor& input, const Tensor& indices, IntList kernel_size,
                    IntList stride = {}, PoolPadding padding = {0}, IntList output_size = {});
Tensor adaptive_avg_pool2d(const Tensor& input, IntList output_size);
Tensor adaptive_max_pool2d(const Tensor& input, IntList output_size);
std::pair<Tensor, Tensor> adaptive_max_pool2d_with_indices(const Tensor& input,
                                                           IntList output_size);

Tensor max_pool3d(const Tensor& input, IntList kernel_size, IntList stride = {},
                  PoolPadding padding = {0}, IntList dilation = {1}, bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool3d_with_indices(const Tensor& input, IntList kernel_size,
                                                  IntList stride = {}, PoolPadding padding = {0},
                                                  IntList dilation = {1}, bool ceil_mode = false);
Tensor avg_pool3d(const Tensor& input, IntList kernel_size, IntList stride = {},
                  PoolPadding padding = {0}, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {}, IntList dilation = {1});
Tensor lp_pool3d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride = {},
                 bool ceil_mode = false, PoolPadding padding = {0}, bool absolute = false,
                 IntList dilation = {1});
Tensor max_unpool3d(const Tensor& input, const Tensor& indices, IntList kernel_size,
                    IntList stride = {}, PoolPadding padding = {0}, IntList output_size = {});
Tensor adaptive_avg_pool3d(const Tensor& input, IntList output_size);
Tensor adaptive_max_pool3d(const Tensor& input, IntList output_size);
std::pair<Tensor, Tensor> adaptive_max_pool3d_with_indices(const Tensor& input,
                                                           IntList output_size);

// These pool all dimensions after (N, C), however many, and keep them with size 1.
Tensor global_avg_pool(const Tensor& input);
Tensor global_max_pool(const Tensor& input);
// The true p-norm.
Tensor global_lp_pool(const Tensor& input, double p = 2);

// Max pooling to `output_size` over windows at uneven steps, with its indices. `shifts`, of shape
// (N, C, spatial rank) and in [0, 1), places each plane's windows, and is drawn if it is not given.
// In 2-d it has the width's shift first, as in PyTorch.
std::pair<Tensor, Tensor> fractional_max_pool2d(const Tensor& input, IntList kernel_size,
                                                IntList output_size, const Tensor& shifts = {});
std::pair<Tensor, Tensor> fractional_max_pool3d(const Tensor& input, IntList kernel_size,
                                                IntList output_size, const Tensor& shifts = {});

// input / (k + alpha * mean(input^2))^beta, with the mean over `size` neighbouring channels.
Tensor local_response_norm(const Tensor& input, std::int64_t size, double alpha = 1e-4,
                           double beta = 0.75, double k = 1);

}  // namespace steppe
