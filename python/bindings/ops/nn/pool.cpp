#include "steppe/ops/nn/pool/pool.h"

#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <variant>

#include "bindings/runtime/binder.h"

namespace nanobind::detail {

// An entry of the padding is a number for both sides of a dimension, or a (before, after) pair.
template <>
struct type_caster<steppe::PoolPadding> {
  NB_TYPE_CASTER(steppe::PoolPadding,
                 const_name("int | collections.abc.Sequence[int | collections.abc.Sequence[int]]"))

  type_caster() : value(steppe::IntList()) {}
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    PyObject* entries = source.ptr();
    if (steppe::python::read_ints(entries, both_sides)) {
      value = steppe::IntList(both_sides);
      return true;
    }
    if (!PyList_Check(entries) && !PyTuple_Check(entries)) return false;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(entries); ++i) {
      PyObject* entry = PySequence_Fast_GET_ITEM(entries, i);
      const std::size_t wanted = PyList_Check(entry) || PyTuple_Check(entry) ? 2 : 1;
      steppe::detail::Dims sides;
      if (!steppe::python::read_ints(entry, sides) || sides.size() != wanted) return false;
      before.push_back(sides[0]);
      after.push_back(sides[wanted - 1]);
    }
    value = steppe::PoolPadding::per_side(before, after);
    return true;
  }

  steppe::detail::Dims both_sides, before, after;
};

}  // namespace nanobind::detail

namespace steppe::python {
namespace {

using OptionalSizes = std::vector<std::optional<std::int64_t>>;

struct Pools {
  decltype(&max_pool2d) max;
  decltype(&max_pool2d_with_indices) max_with_indices;
  decltype(&avg_pool2d) average;
  decltype(&adaptive_max_pool2d) adaptive_max;
  decltype(&adaptive_max_pool2d_with_indices) adaptive_max_with_indices;
  decltype(&adaptive_avg_pool2d) adaptive_average;
  decltype(&lp_pool2d) lp;
  decltype(&max_unpool2d) unpool;
};

// None keeps the input's size. A list of the wrong length is left for the op to refuse.
detail::Dims resolve(const Tensor& input, const OptionalSizes& sizes) {
  detail::Dims resolved;
  std::int64_t dim = input.dim() - std::ssize(sizes);
  for (const auto& size : sizes) {
    resolved.push_back(size.value_or(dim >= 0 ? input.sizes()[dim] : 1));
    ++dim;
  }
  return resolved;
}

template <class Result>
nb::any to_python(Result result) {
  return nb::steal<nb::any>(nb::cast(std::move(result)).release());
}

void bind_windowed(Binder& bind, const std::string& suffix, const Pools* pools) {
  bind.functional(
      ("max_pool" + suffix).c_str(),
      [pools](const Tensor& input, IntList kernel_size, IntList stride, PoolPadding padding,
              IntList dilation, bool ceil_mode, bool return_indices) {
        if (return_indices) {
          return to_python(
              pools->max_with_indices(input, kernel_size, stride, padding, dilation, ceil_mode));
        }
        return to_python(pools->max(input, kernel_size, stride, padding, dilation, ceil_mode));
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, "return_indices"_a = false,
      "The maximum of each window, which is NaN if the window holds one.\n\n"
      "`stride` defaults to `kernel_size`. With `return_indices`, also gives each maximum's\n"
      "position in the flattened spatial dimensions. `padding` may differ on each side, as in\n"
      "`((top, bottom), (left, right))`, and may then be up to `kernel_size - 1`.");
  bind.functional(
      ("avg_pool" + suffix).c_str(),
      [pools](const Tensor& input, IntList kernel_size, IntList stride, PoolPadding padding,
              bool ceil_mode, bool count_include_pad, std::optional<std::int64_t> divisor,
              IntList dilation) {
        return pools->average(input, kernel_size, stride, padding, ceil_mode, count_include_pad,
                              divisor, dilation);
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "divisor_override"_a = nb::none(), nb::kw_only(),
      "dilation"_a = 1,
      "The mean of each window.\n\n"
      "`stride` defaults to `kernel_size`. What `ceil_mode` lets hang past the padding is never\n"
      "counted. `divisor_override` replaces the count. `padding` may differ on each side, as in\n"
      "`((top, bottom), (left, right))`, and may then be up to `kernel_size - 1`.");
  bind.functional(
      ("lp_pool" + suffix).c_str(), pools->lp, "input"_a, "norm_type"_a, "kernel_size"_a,
      "stride"_a = nb::none(), "ceil_mode"_a = false, nb::kw_only(), "padding"_a = 0,
      "absolute"_a = false, "dilation"_a = 1,
      "`sum(x ** p) ** (1 / p)` over each window, where p is `norm_type`.\n\n"
      "`absolute` makes it the true p-norm: it takes magnitudes, and does not scale up a window\n"
      "that `ceil_mode` cuts short. `padding` is as for max pooling, and adds nothing to the sum.\n"
      "A window of zeros has a gradient of zero.");
  bind.as(OpKind::Other)
      .functional(("max_unpool" + suffix).c_str(), pools->unpool, "input"_a, "indices"_a,
                  "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0,
                  "output_size"_a = nb::none(),
                  "Puts each maximum back at its index, with zeros elsewhere.\n\n"
                  "`output_size` chooses among the input sizes that pool to the same size.");
}

void bind_adaptive(Binder& bind, const std::string& suffix, const Pools* pools) {
  const auto max = [pools](const Tensor& input, IntList size, bool return_indices) {
    if (return_indices) return to_python(pools->adaptive_max_with_indices(input, size));
    return to_python(pools->adaptive_max(input, size));
  };
  const std::string max_name = "adaptive_max_pool" + suffix;
  bind.functional(max_name.c_str(), max, "input"_a, "output_size"_a, "return_indices"_a = false,
                  "The maximum of each of `output_size` windows that cover the input evenly.");
  bind.functional(
      max_name.c_str(),
      [max](const Tensor& input, const OptionalSizes& size, bool return_indices) {
        return max(input, resolve(input, size), return_indices);
      },
      "input"_a, "output_size"_a, "return_indices"_a = false, "A size of None keeps the input's.");

  const std::string average_name = "adaptive_avg_pool" + suffix;
  bind.functional(average_name.c_str(), pools->adaptive_average, "input"_a, "output_size"_a,
                  "The mean of each of `output_size` windows that cover the input evenly.");
  bind.functional(
      average_name.c_str(),
      [pools](const Tensor& input, const OptionalSizes& size) {
        return pools->adaptive_average(input, resolve(input, size));
      },
      "input"_a, "output_size"_a, "A size of None keeps the input's.");
}

using Ratios = std::optional<std::variant<double, std::vector<double>>>;

detail::Dims fractional_size(const std::string& op, int rank, const Tensor& input, IntList size,
                             const Ratios& given) {
  if (size.empty() != given.has_value()) {
    detail::fail<ErrorKind::Value>(op, ": expected either output_size or output_ratio");
  }
  if (!given) return detail::Dims(size);
  const double* single = std::get_if<double>(&*given);
  const std::vector<double> ratios = single ? std::vector(rank, *single) : std::get<1>(*given);
  if (std::ssize(ratios) != rank) {
    detail::fail<ErrorKind::Value>(op, ": expected one output_ratio or ", rank, ", but got ",
                                   ratios.size());
  }
  detail::Dims scaled;
  for (int dim = 0; dim < rank; ++dim) {
    scaled.push_back(Scalar(static_cast<double>(input.size(dim - rank)) * ratios[dim]).to_int());
  }
  return scaled;
}

void bind_fractional(Binder& bind, int rank, decltype(&fractional_max_pool2d) pool) {
  const std::string name = "fractional_max_pool" + std::to_string(rank) + "d";
  bind.as(OpKind::Other)
      .functional(
          name.c_str(),
          [name, rank, pool](const Tensor& input, IntList kernel_size, IntList size,
                             const Ratios& ratios, bool return_indices, const Tensor& shifts) {
            auto both =
                pool(input, kernel_size, fractional_size(name, rank, input, size, ratios), shifts);
            return return_indices ? to_python(both) : to_python(both.first);
          },
          "input"_a, "kernel_size"_a, "output_size"_a = nb::none(), "output_ratio"_a = nb::none(),
          "return_indices"_a = false, "_random_samples"_a = nb::none(),
          "The maxima of windows at random, uneven steps, which give `output_size`, or the "
          "input's\n"
          "size times `output_ratio`.");
}

constexpr Pools kPools[] = {
    {max_pool1d, max_pool1d_with_indices, avg_pool1d, adaptive_max_pool1d,
     adaptive_max_pool1d_with_indices, adaptive_avg_pool1d, lp_pool1d, max_unpool1d},
    {max_pool2d, max_pool2d_with_indices, avg_pool2d, adaptive_max_pool2d,
     adaptive_max_pool2d_with_indices, adaptive_avg_pool2d, lp_pool2d, max_unpool2d},
    {max_pool3d, max_pool3d_with_indices, avg_pool3d, adaptive_max_pool3d,
     adaptive_max_pool3d_with_indices, adaptive_avg_pool3d, lp_pool3d, max_unpool3d},
};

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  for (int rank = 1; rank <= 3; ++rank) {
    const std::string suffix = std::to_string(rank) + "d";
    bind_windowed(bind, suffix, &kPools[rank - 1]);
    bind_adaptive(bind, suffix, &kPools[rank - 1]);
  }
  bind.functional("global_avg_pool", &global_avg_pool, "input"_a,
                  "The mean over all dimensions after (N, C), which are kept with size 1.");
  bind.functional("global_max_pool", &global_max_pool, "input"_a,
                  "The maximum over all dimensions after (N, C), which are kept with size 1.");
  bind.functional("global_lp_pool", &global_lp_pool, "input"_a, "p"_a = 2.0,
                  "The p-norm over all dimensions after (N, C), which are kept with size 1.");
  bind_fractional(bind, 2, fractional_max_pool2d);
  bind_fractional(bind, 3, fractional_max_pool3d);
  bind.as(OpKind::Other)
      .functional(
          "local_response_norm", &local_response_norm, "input"_a, "size"_a, "alpha"_a = 1e-4,
          "beta"_a = 0.75, "k"_a = 1.0,
          "`input / (k + alpha * m) ** beta`, where m is the mean square of `size` channels.");
}

}  // namespace steppe::python
