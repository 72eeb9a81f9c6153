#pragma once

#include <cstddef>
#include <cstdint>

namespace steppe::detail::cpu {

// 64-byte aligned memory from a bounded cache, so that a steady loop takes no page faults.
void* allocate_buffer(std::size_t bytes);
void release_buffer(void* data, std::size_t bytes) noexcept;

// A kernel's uninitialised working memory. Small amounts live on the stack.
template <class T, std::size_t kStackBytes = 4096>
class Scratch {
 public:
  explicit Scratch(std::int64_t count)
      : bytes_(static_cast<std::size_t>(count) * sizeof(T)),
        data_(static_cast<T*>(bytes_ <= kStackBytes ? stack_ : allocate_buffer(bytes_))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (bytes_ > kStackBytes) release_buffer(data_, bytes_);
  }

  T* data() const { return data_; }
  T& operator[](std::int64_t i) const { return data_[i]; }

 private:
  alignas(64) std::byte stack_[kStackBytes];
  std::size_t bytes_;
  T* data_;
};

// Gives the system what was freed in the middle of the C heap, which glibc would keep. It is slow.
void trim_heap();

}  // namespace steppe::detail::cpu
