#include "steppe/compile/record/recorder.h"

#include <algorithm>

#include "steppe/autograd/data_alias.h"
#include "steppe/core/use_watcher.h"

namespace steppe::detail {

int Recorder::memory_of(const Tensor& tensor) {
  Ref<Storage> storage = original_storage(tensor);
  // A borrowed storage is never one of ours, though it may have the address of one that was freed.
  if (const auto found = inside_.find(storage.get());
      found != inside_.end() && !storage->is_borrowed()) {
    return found->second;
  }
  const auto [entry, is_new] = outside_.emplace(storage.get(), static_cast<int>(memories.size()));
  if (is_new) memories.push_back({std::move(storage), tensor.device()});
  return entry->second;
}

Access Recorder::describe(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  note_use(tensor);
  if (!tensor.device().is_cpu()) {
    if (!tensor.device().is_cuda()) refuse("uses a device that plans cannot run on");
    if (!gpu_.is_cpu() && gpu_ != tensor.device()) refuse("uses more than one GPU");
    gpu_ = tensor.device();
  }
  const TensorImpl& impl = tensor.impl();
  return {memory_of(tensor), impl.offset * element_size(impl.dtype), impl.dtype, impl.sizes,
          impl.strides};
}

void Recorder::keep_contents(const Tensor& tensor) {
  const Storage& storage = *tensor.impl().storage;
  memories[memory_of(tensor)].initial.assign(storage.data(), storage.data() + storage.bytes());
}

Access Recorder::read(const Tensor& tensor) {
  Access access = describe(tensor);
  if (access.buffer == Access::kAbsent || !tensor.device().is_cpu()) return access;
  // What no kernel has written, the host has.
  const Memory& memory = memories[access.buffer];
  if (!memory.outside && !memory.written && memory.refill < 0 && memory.initial.empty()) {
    keep_contents(tensor);
  }
  return access;
}

Access Recorder::write(const Tensor& tensor) {
  Access access = describe(tensor);
  if (access.buffer == Access::kAbsent) return access;
  if (dry_ && existed_before_dry_run(access.buffer)) refuse("has a backward that writes in place");
  Memory& memory = memories[access.buffer];
  memory.written = true;
  if (memory.outside) written_storages_.emplace(tensor.impl().storage.get(), tensor.impl().storage);
  return access;
}

void Recorder::fix_all_but(std::span<const Tensor> arguments) {
  captures_are_fixed_ = true;
  for (const Tensor& argument : arguments) {
    const int memory = memory_of(argument);
    memories[memory].follows_arguments = true;
  }
}

void Recorder::start_dry_run() {
  dry_ = true;
  memories_before_dry_run_ = static_cast<int>(memories.size());
}

void Recorder::throw_if_refused() const {
  if (!refusal_.empty()) throw Refusal(refusal_);
}

void Recorder::allocated(const Storage& storage) {
  if (!refusal_.empty()) return;
  inside_[&storage] = static_cast<int>(memories.size());
  memories.push_back({{}, storage.device(), storage.bytes()});
}

bool Recorder::launching(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                         TensorRefs inputs) {
  if (!refusal_.empty()) return !dry_;
  Call call{kernel, {params.begin(), params.end()}, {}, {}};
  call.inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) call.inputs.push_back(read(input));
  for (const Tensor& output : outputs) call.outputs.push_back(write(output));
  const auto follows_arguments = [this](const Access& input) {
    return input.buffer != Access::kAbsent && memories[input.buffer].follows_arguments;
  };
  // A kernel may read its outputs too.
  if (captures_are_fixed_ && (std::ranges::any_of(call.inputs, follows_arguments) ||
                              std::ranges::any_of(call.outputs, follows_arguments))) {
    for (const Access& output : call.outputs) {
      if (output.buffer != Access::kAbsent) memories[output.buffer].follows_arguments = true;
    }
  }
  calls.push_back(std::move(call));
  return !dry_;
}

void Recorder::filled_by_host(const Tensor& tensor) {
  if (refusal_.empty()) keep_contents(tensor);
}

void Recorder::reading(const Tensor& tensor) {
  if (!refusal_.empty()) return;
  const Memory& memory = memories[memory_of(tensor)];
  if (captures_are_fixed_ ? memory.follows_arguments
                          : memory.outside || memory.written || memory.refill >= 0) {
    refuse("reads a tensor's values, or needs them for a shape");
  }
}

void Recorder::varies(const Tensor& tensor, std::function<void(void*)> refill) {
  if (dry_) refuse("has a backward that draws random numbers");
  const Storage& storage = *tensor.impl().storage;
  if (storage.bytes() > Refill::kMostBytes) refuse("has settings that are too large to replay");
  if (!refusal_.empty()) return;
  memories[memory_of(tensor)].refill = static_cast<int>(refills.size());
  refills.push_back({{storage.data(), storage.data() + storage.bytes()}, std::move(refill)});
}

void Recorder::touching_grad(Leaf& leaf, bool reads) {
  if (dry_) refuse("has a backward that uses .grad");
  if (!refusal_.empty() || !touched_leaves_.insert(&leaf).second) return;
  grads.push_back({Ref<Leaf>::share(&leaf), reads, reads ? leaf.grad : Tensor()});
}

void Recorder::visiting(const Node& node) {
  if (node.sequence > 0 && is_older(node))
    refuse("differentiates an autograd graph from before the call");
  if (has_live_hooks(node)) refuse("differentiates a tensor that has a hook");
}

void Recorder::refuse(std::string reason) {
  if (refusal_.empty()) {
    const std::string place = locate_();
    refusal_ = place.empty() ? std::move(reason) : reason + " (at " + place + ")";
  }
  // A dry run has no real values to carry on with.
  if (dry_) throw_if_refused();
}

}  // namespace steppe::detail
