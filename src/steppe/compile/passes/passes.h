#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "steppe/backend/cpu/runtime/kept_forms.h"
#include "steppe/compile/passes/effects.h"

// The steps from a trace to a plan, in their order. Each takes time in proportion to the trace.
namespace steppe::detail {

// A call on up to this many elements is not fused: it runs in registers, or as block functions.
inline constexpr std::int64_t kTinyCount = 256;

// Rows under the first length can be read down their columns at little cost. Rows from the second
// on repay a call each.
inline constexpr std::int64_t kShortRow = 32, kLongRow = 128;

// Runs the calls that turn constants into small constants, and drops them. Returns how many.
int fold_constants(Trace& trace);

// Gives each buffer that has initial contents, and is a Result or is written, a copy from a
// constant instead. From here on only constants have initial contents.
void separate_constants(Trace& trace);

// Makes readers of a copy read its source instead, where neither changes afterwards.
void forward_copies(Trace& trace);

// Drops the calls whose outputs nothing reads, except to validate. Returns how many.
int drop_dead_calls(Trace& trace);

// Lays the images between convolutions out with their channels last. Returns how many.
int choose_layouts(Trace& trace);

// Turns the temporaries around densities and logsumexp whose last dimension is short, so that
// vectors run along the others.
void turn_short_rows(Trace& trace);

// Likewise turns each constant with short rows that only multiplies vectors, as a regression's
// does.
void turn_thin_constants(Trace& trace);

// Replaces each large density, its gradient and their sums with a call of Kernel::fused_density.
// Returns how many such calls there are.
int fuse_densities(Trace& trace);

// Lets the gradient of a logsumexp give its value too, if it can run that early.
void fuse_logsumexps(Trace& trace);

// Where a kernel may keep what it makes from the accesses that are present. Null if one may change.
using KeptFormsOf = FunctionRef<cpu::KeptForms*(const std::vector<Access>&)>;

struct ProductCounts {
  int biases = 0, norms = 0, residuals = 0, activations = 0;
  std::vector<cpu::KeptForms*> kept_weights;
};
// Moves a bias, a batch norm, a residual sum and an activation into the product or the convolution
// that they directly follow, and lets it keep its weight packed.
ProductCounts fuse_products(Trace& trace, KeptFormsOf kept_forms_of);

struct FusionCounts {
  int calls = 0, loops = 0, sums = 0;
};
// Replaces chains of elementwise calls, and a sum that ends one, with calls of Kernel::fused.
// On a GPU they become calls of Kernel::chain, and sums stay.
FusionCounts fuse_chains(Trace& trace);

// Lets an elementwise call overwrite an input that dies there. Returns how many do.
int work_in_place(Trace& trace);

// Gives tiny calls their constant scalars ready converted, and repeated to fill a block.
void spread_constants(Trace& trace);

struct Arena {
  std::size_t host_bytes() const;  // with the blocks

  std::size_t bytes = 0, device_bytes = 0;  // each side has its own
  std::vector<std::size_t> offsets;  // for each Temporary that is no constant; multiples of 64
  // The sizes of blocks that a replay borrows from the allocator, where eager ops and other plans
  // use them in between. A buffer that is in one has its index for an offset.
  std::vector<std::size_t> blocks;
  std::vector<bool> is_in_block;
};
Arena plan_arena(const Trace& trace, const std::vector<Usage>& usage);

}  // namespace steppe::detail
