#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "steppe/core/tensor.h"

// Reductions that are made of others. An empty list of dimensions means all of them.
namespace steppe {

std::pair<Tensor, Tensor> var_mean(const Tensor& input, IntList dims = {}, double correction = 1,
                                   bool keepdim = false);
std::pair<Tensor, Tensor> std_mean(const Tensor& input, IntList dims = {}, double correction = 1,
                                   bool keepdim = false);
std::pair<Tensor, Tensor> aminmax(const Tensor& input, IntList dims = {}, bool keepdim = false);

// These leave NaNs out.
Tensor nansum(const Tensor& input, IntList dims = {}, bool keepdim = false,
              std::optional<DType> dtype = {});
Tensor nanmean(const Tensor& input, IntList dims = {}, bool keepdim = false,
               std::optional<DType> dtype = {});

}  // namespace steppe
