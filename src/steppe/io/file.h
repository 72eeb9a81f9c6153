#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

// A failure of the system is a std::filesystem::filesystem_error that holds the caller's path.
namespace steppe::detail {

class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  std::int64_t size() const;
  // Fills `target`, or throws.
  void read(std::int64_t offset, std::span<std::byte> target) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// Gathers a path's new contents in a temporary file, so that the old ones stay whole until
// `commit`. That renames the temporary file, or copies it into the old one where a new file would
// not do. A device or a pipe is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() { discard(); }

  int descriptor() const { return descriptor_; }
  void write(std::span<const std::byte> bytes);
  void commit();
  // Does nothing after `commit`.
  void discard() noexcept;

 private:
  void overwrite();

  std::filesystem::path path_, target_, temporary_;
  int descriptor_ = -1;
  bool keeps_inode_ = false;
  bool is_nameless_ = false;  // until `commit`, so that a killed process leaves nothing
};

// If the first bytes show a file that is often mistaken for weights, says what it is. Else empty.
std::string describe_impostor(std::string_view start);
inline constexpr std::int64_t kImpostorBytes = 64;

}  // namespace steppe::detail
