#pragma once

#include <span>

#include "steppe/optim/optim.h"

// Optimizer steps on state that the caller keeps, for the C++ and the Python classes alike.
namespace steppe::detail {

template <class State>
struct Update {
  Tensor parameter, grad;
  State state;
};

// The parameters of a small model fit inline.
template <class State>
using Updates = SmallVector<Update<State>, 16>;

// These throw ErrorKind::Value.
void check_options(const optim::SgdOptions& options);
void check_options(const optim::AdamOptions& options);
void check_options(const optim::AdamaxOptions& options);
void check_options(const optim::NAdamOptions& options);
void check_options(const optim::RAdamOptions& options);
void check_options(const optim::RmsPropOptions& options);
void check_options(const optim::AdadeltaOptions& options);
void check_options(const optim::AdagradOptions& options);

// These make the state that is missing, and check every update before they run any.
void run_step(const optim::SgdOptions& options, std::span<Update<optim::SgdState>> updates);
void run_step(const optim::AdamOptions& options, std::span<Update<optim::AdamState>> updates);
void run_step(const optim::AdamaxOptions& options, std::span<Update<optim::AdamaxState>> updates);
void run_step(const optim::NAdamOptions& options, std::span<Update<optim::NAdamState>> updates);
void run_step(const optim::RAdamOptions& options, std::span<Update<optim::RAdamState>> updates);
void run_step(const optim::RmsPropOptions& options, std::span<Update<optim::RmsPropState>> updates);
void run_step(const optim::AdadeltaOptions& options,
              std::span<Update<optim::AdadeltaState>> updates);
void run_step(const optim::AdagradOptions& options, std::span<Update<optim::AdagradState>> updates);

void clear_grad(const Tensor& parameter, bool set_to_none);

}  // namespace steppe::detail
