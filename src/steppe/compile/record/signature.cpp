#include "steppe/compile/record/signature.h"

#include <algorithm>

#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"

namespace steppe::detail {
namespace {

bool lacks_grad_fn(const Tensor& tensor) {
  return tensor.impl().base ? !grad_fn_of(tensor) : !tensor.impl().grad_fn;
}

bool is_hooked(const Tensor& tensor) {
  const Leaf* leaf = existing_leaf(tensor);
  return leaf && leaf->hooks && has_live_hooks(*leaf);
}

}  // namespace

TensorSpec::TensorSpec(const Tensor& tensor)
    : dtype(tensor.dtype()),
      device(tensor.device()),
      requires_grad(tensor.requires_grad()),
      is_leaf(lacks_grad_fn(tensor)),
      has_hooks(is_hooked(tensor)),
      is_read_only(tensor.impl().storage->is_read_only()),
      sizes(tensor.sizes()),
      strides(tensor.strides()),
      span(extent(sizes, strides) * element_size(dtype)) {}

bool TensorSpec::fits(const Tensor& tensor) const {
  const TensorImpl& impl = tensor.impl();
  return impl.dtype == dtype && impl.device == device && IntList(impl.sizes) == sizes &&
         IntList(impl.strides) == strides && tensor.requires_grad() == requires_grad &&
         lacks_grad_fn(tensor) == is_leaf && is_hooked(tensor) == has_hooks &&
         impl.storage->is_read_only() == is_read_only;
}

CallSpec::CallSpec(std::span<const Tensor> given) : modes(Modes::current()) {
  for (const Tensor& argument : given) arguments.emplace_back(argument);
}

bool CallSpec::fits(std::span<const Tensor> given) const {
  if (given.size() != arguments.size()) return false;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!arguments[i].fits(given[i])) return false;
  }
  return modes == Modes::current();
}

const TensorSpec& Signature::spec(std::size_t index) const {
  if (index < call.arguments.size()) return call.arguments[index];
  index -= call.arguments.size();
  return index < captured.size() ? captured_specs[index] : grad_specs[index - captured.size()];
}

bool Signature::captured_state_holds() const {
  for (std::size_t i = 0; i < captured.size(); ++i) {
    if (captured[i].impl().data() != captured_addresses[i] ||
        !captured_specs[i].fits(captured[i])) {
      return false;
    }
  }
  return std::ranges::all_of(conditions, [](const auto& condition) { return condition(); });
}

// Overlap is judged by address, since borrowed memory can have several storages.
bool Signature::keeps_place(std::size_t index, const KnownTensors& known) const {
  const Tensor& tensor = *known.all[index];
  const Place& place = places[index];
  const std::intptr_t begin = address_of(tensor), end = begin + spec(index).span;
  if (begin != address_of(known[place.anchor]) + place.offset) return false;
  for (std::size_t other = 0; other < places.size(); ++other) {
    const Place& beside = places[other];
    if (known.all[other]->is_same(tensor) != (beside.identity == place.identity)) return false;
    if (beside.anchor == place.anchor || (!beside.written && !place.written)) continue;
    const std::intptr_t start = address_of(*known.all[other]);
    if (start < end && begin < start + spec(other).span) return false;
  }
  return true;
}

bool Signature::bind(std::span<const Tensor> arguments, KnownTensors& known) const {
  if (!call.fits(arguments) || !captured_state_holds()) return false;
  known.all.clear();
  known.grads.clear();
  for (const Tensor& argument : arguments) known.all.push_back(&argument);
  for (const Tensor& tensor : captured) known.all.push_back(&tensor);
  for (const auto& [owner, defined] : grad_inputs) {
    const Leaf* leaf = existing_leaf(known[owner]);
    if (!leaf || !leaf->grad.defined()) {
      if (defined) return false;
      continue;
    }
    if (!defined || !grad_specs[known.grads.size()].fits(leaf->grad)) return false;
    known.grads.push_back(leaf->grad);
  }
  const std::size_t first_grad = known.all.size();
  for (const Tensor& grad : known.grads) known.all.push_back(&grad);

  // Captured tensors have not moved, so only the others can have come to overlap.
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!keeps_place(i, known)) return false;
  }
  for (std::size_t i = first_grad; i < places.size(); ++i) {
    if (!keeps_place(i, known)) return false;
  }
  return true;
}

}  // namespace steppe::detail
