#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "steppe/core/function_ref.h"
#include "steppe/core/small_vector.h"
#include "steppe/core/storage.h"

namespace steppe::detail::cpu {

// What kernels have made from some weights alone, such as packed panels. The plans of a function
// share it, and it lasts only until one of those storages changes.
class KeptForms {
 public:
  // The addresses, shapes and options that a form follows from.
  using Key = SmallVector<std::int64_t, 24>;

  explicit KeptForms(std::vector<Ref<Storage>> sources) : sources_(std::move(sources)) {}

  // Null while a source is exposed to writes that nothing counts.
  static KeptForms* if_usable(KeptForms* forms);

  // The Form that was made for this key, or else a new one from the arguments. Any thread may ask.
  template <class Form, class... Arguments>
  std::shared_ptr<const Form> get(const Key& key, const Arguments&... arguments) {
    static const char kKind = 0;
    return std::static_pointer_cast<const Form>(
        get(&kKind, key, [&]() -> AnyForm { return std::make_shared<const Form>(arguments...); }));
  }

 private:
  using AnyForm = std::shared_ptr<const void>;
  struct Entry {
    const void* kind;
    Key key;
    AnyForm form;
  };

  AnyForm get(const void* kind, const Key& key, FunctionRef<AnyForm()> make);
  std::uint64_t count_changes() const;

  std::vector<Ref<Storage>> sources_;
  std::uint64_t changes_ = 0;  // of the sources, when the entries were made
  std::vector<Entry> entries_;
};

inline std::int64_t key_of(const void* address) { return reinterpret_cast<std::intptr_t>(address); }

}  // namespace steppe::detail::cpu
