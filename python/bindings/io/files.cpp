// Safetensors, and what steppe.serialization shares with it.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings/runtime/binder.h"
#include "steppe/io/file.h"
#include "steppe/io/mapping.h"
#include "steppe/io/safetensors.h"
#include "steppe/io/safetensors_header.h"

namespace steppe::python {
namespace {

// OSError picks its subclass, such as FileNotFoundError, from the number.
void translate_file_error(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const std::filesystem::filesystem_error& error) {
    const auto name = [](const std::filesystem::path& path) {
      return nb::steal(PyUnicode_DecodeFSDefault(path.c_str()));
    };
    const nb::object first = name(error.path1());
    const nb::object second = error.path2().empty() ? nb::object() : name(error.path2());
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilenameObjects(PyExc_OSError, first.ptr(), second.ptr());
  }
}

safetensors::Tensors tensors_from(const nb::dict& named) {
  safetensors::Tensors tensors;
  for (const auto [name, tensor] : named)
    tensors.emplace(nb::cast<std::string>(name), nb::cast<Tensor>(tensor));
  return tensors;
}

// `read(offset, count)` gives bytes. A dtype that steppe lacks comes as the file's name for it.
nb::list list_entries(const nb::callable& read, std::int64_t size) {
  const auto read_at = [&](std::int64_t offset, std::span<std::byte> target) {
    const auto data = nb::cast<nb::bytes>(read(offset, target.size()));
    if (data.size() != target.size()) detail::fail("it was truncated while it was being read");
    std::copy_n(static_cast<const std::byte*>(data.data()), data.size(), target.begin());
  };
  const auto [header, start] = detail::read_header(read_at, size);
  nb::list entries;
  for (const detail::HeaderEntry& entry : header.entries) {
    nb::list sizes;
    for (const std::int64_t length : entry.sizes) sizes.append(length);
    entries.append(nb::make_tuple(
        entry.name, entry.foreign_dtype ? nb::cast(*entry.foreign_dtype) : nb::cast(entry.dtype),
        nb::tuple(sizes), start + entry.begin, entry.end - entry.begin));
  }
  return entries;
}

}  // namespace

// A path comes as bytes, from os.fsencode.
STEPPE_BINDINGS(bind) {
  using safetensors::Metadata;
  nb::register_exception_translator(translate_file_error);
  nb::module_ module = bind.root().def_submodule("_files");
  module.def("load_file", [](const nb::bytes& path, Device device) {
    return safetensors::load_file(path.c_str(), device);
  });
  module.def("load_metadata",
             [](const nb::bytes& path) { return safetensors::load_metadata(path.c_str()); });
  module.def("load", [](const nb::bytes& data) {
    return safetensors::load({static_cast<const std::byte*>(data.data()), data.size()});
  });
  module.def("save_file", [](const nb::dict& tensors, const nb::bytes& path, const Metadata& text) {
    safetensors::save_file(tensors_from(tensors), path.c_str(), text);
  });
  module.def("save", [](const nb::dict& tensors, const Metadata& text) {
    const std::vector<std::byte> data = safetensors::save(tensors_from(tensors), text);
    return nb::bytes(data.data(), data.size());
  });

  module.def("list_entries", list_entries);
  module.def("map_file", [](int descriptor, const nb::bytes& path) {
    return detail::map_file(descriptor, path.c_str());
  });
  module.def("describe_impostor", [](const nb::bytes& start) {
    return detail::describe_impostor({start.c_str(), start.size()});
  });
  using detail::AtomicFile;
  nb::class_<AtomicFile>(module, "AtomicFile", "A file that takes a path's place once it is whole.")
      .def("__init__",
           [](AtomicFile* self, const nb::bytes& path) { new (self) AtomicFile(path.c_str()); })
      .def("descriptor", &AtomicFile::descriptor)
      .def("commit", &AtomicFile::commit)
      .def("discard", &AtomicFile::discard);
}

}  // namespace steppe::python
