#pragma once

#include <optional>
#include <utility>

#include "steppe/core/function_ref.h"
#include "steppe/io/safetensors.h"

// The JSON that describes a safetensors file's tensors.
namespace steppe::detail {

inline constexpr std::int64_t kLengthBytes = sizeof(std::uint64_t);
// The reference implementation's limit.
inline constexpr std::int64_t kMaxHeaderBytes = 100'000'000;
inline constexpr int kMaxHeaderDepth = 16;

struct HeaderEntry {
  std::string name;
  DType dtype = DType::UInt8;
  Dims sizes;
  std::int64_t begin = 0, end = 0;           // in bytes, from the end of the header
  std::optional<std::string> foreign_dtype;  // the file's name for one that steppe lacks
};

struct Header {
  std::vector<HeaderEntry> entries;  // in the order of their data
  safetensors::Metadata metadata;
};

// Fills `target`, or throws.
using ReadAt = FunctionRef<void(std::int64_t offset, std::span<std::byte> target)>;
// The header of a file of `size` bytes, and where its data starts. Throws, giving only the cause,
// unless the entries fill the rest exactly.
std::pair<Header, std::int64_t> read_header(ReadAt read, std::int64_t size);
// Padded so that the data is aligned.
std::string format_header(const Header& header);

}  // namespace steppe::detail
