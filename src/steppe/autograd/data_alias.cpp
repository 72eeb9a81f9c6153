#include "steppe/autograd/data_alias.h"

#include <typeinfo>
#include <utility>

namespace steppe::detail {
namespace {

class AliasStorage final : public Storage {
 public:
  explicit AliasStorage(Ref<Storage> source)
      : Storage(source->data(), source->bytes(), source->device()), original(std::move(source)) {
    mark_borrowed();
    share_changes_with(*original);
    if (original->is_read_only()) mark_read_only();
  }

  const Ref<Storage> original;
};

}  // namespace

Ref<Storage> original_storage(const Tensor& tensor) {
  const Storage& storage = *tensor.impl().storage;
  if (typeid(storage) != typeid(AliasStorage)) return tensor.impl().storage;
  return static_cast<const AliasStorage&>(storage).original;
}

Tensor data_alias(const Tensor& tensor) {
  Tensor data = alias(tensor);
  data.impl().storage = make_ref<AliasStorage>(original_storage(tensor));
  return data;
}

}  // namespace steppe::detail
