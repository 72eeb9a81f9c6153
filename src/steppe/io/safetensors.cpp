#include "steppe/io/safetensors.h"

#include <algorithm>
#include <bit>

#include "steppe/core/function_ref.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/observer.h"
#include "steppe/io/file.h"
#include "steppe/io/safetensors_header.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::safetensors {
namespace {

using detail::fail;
using detail::Header;
using detail::HeaderEntry;
using detail::kLengthBytes;
using detail::ReadAt;
using Write = detail::FunctionRef<void(std::span<const std::byte>)>;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

std::span<std::byte> bytes_of(const Tensor& packed) {
  detail::note_unrepeatable("reads or writes a file");
  return {packed.impl().data(),
          static_cast<std::size_t>(packed.numel() * element_size(packed.dtype()))};
}

Tensors read_tensors(ReadAt read, std::int64_t size, Device device) {
  const auto [header, data_start] = detail::read_header(read, size);
  for (const HeaderEntry& entry : header.entries) {
    if (entry.foreign_dtype)
      fail("tensor '", entry.name, "' has dtype ", *entry.foreign_dtype, ", which steppe lacks");
  }
  Tensors tensors;
  for (const HeaderEntry& entry : header.entries) {
    const Tensor tensor = detail::allocate(entry.sizes, entry.dtype, Device{});
    read(data_start + entry.begin, bytes_of(tensor));
    if (entry.dtype == DType::Bool) {
      // Kernels count on a bool being 0 or 1.
      for (std::byte& flag : bytes_of(tensor)) flag = static_cast<std::byte>(flag != std::byte{0});
    }
    tensors.emplace(entry.name, to(tensor, device));
  }
  return tensors;
}

template <class Body>
auto naming(const std::string& source, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    detail::throw_error(error.kind(), {"safetensors: cannot load ", source, ": ", error.what()});
  }
}

template <class Body>
auto with_file(const std::filesystem::path& path, const Body& body) {
  const detail::InputFile file(path);
  const auto read = [&](std::int64_t offset, std::span<std::byte> target) {
    file.read(offset, target);
  };
  return naming("'" + path.string() + "'", [&] { return body(read, file.size()); });
}

// The widest elements come first, which aligns every tensor for readers that map the file.
Header lay_out(const Tensors& tensors, const Metadata& metadata) {
  Header header{{}, metadata};
  std::int64_t end = 0;
  for (const std::int64_t width : {16, 8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (element_size(tensor.dtype()) != width) continue;
      HeaderEntry entry{name, tensor.dtype(), {}, end, 0, {}};
      entry.sizes.append(tensor.sizes());
      if (__builtin_mul_overflow(tensor.numel(), width, &entry.end) ||
          __builtin_add_overflow(entry.end, end, &entry.end)) {
        fail("safetensors: the size of the file overflows at tensor '", name, "'");
      }
      end = entry.end;
      header.entries.push_back(std::move(entry));
    }
  }
  return header;
}

void write_tensors(Write write, const Tensors& tensors, const Header& header,
                   const std::string& text) {
  const std::uint64_t length = text.size();
  write(std::as_bytes(std::span(&length, 1)));
  write(std::as_bytes(std::span(text)));
  for (const HeaderEntry& entry : header.entries) {
    const Tensor packed = to(contiguous(detach(tensors.at(entry.name))), Device{});
    write(bytes_of(packed));
  }
}

}  // namespace

Tensors load_file(const std::filesystem::path& path, Device device) {
  return with_file(
      path, [&](ReadAt read, std::int64_t size) { return read_tensors(read, size, device); });
}

Tensors load(std::span<const std::byte> data) {
  const auto read = [&](std::int64_t offset, std::span<std::byte> target) {
    std::copy_n(data.begin() + offset, target.size(), target.begin());
  };
  return naming("the bytes", [&] { return read_tensors(read, std::ssize(data), Device{}); });
}

Metadata load_metadata(const std::filesystem::path& path) {
  return with_file(path, [](ReadAt read, std::int64_t size) {
    return detail::read_header(read, size).first.metadata;
  });
}

void save_file(const Tensors& tensors, const std::filesystem::path& path,
               const Metadata& metadata) {
  const Header header = lay_out(tensors, metadata);
  const std::string text = detail::format_header(header);
  detail::AtomicFile file(path);
  write_tensors([&](std::span<const std::byte> bytes) { file.write(bytes); }, tensors, header,
                text);
  file.commit();
}

std::vector<std::byte> save(const Tensors& tensors, const Metadata& metadata) {
  const Header header = lay_out(tensors, metadata);
  const std::string text = detail::format_header(header);
  std::vector<std::byte> data;
  data.reserve(kLengthBytes + text.size() + (tensors.empty() ? 0 : header.entries.back().end));
  const auto append = [&](std::span<const std::byte> bytes) {
    data.insert(data.end(), bytes.begin(), bytes.end());
  };
  write_tensors(append, tensors, header, text);
  return data;
}

}  // namespace steppe::safetensors
