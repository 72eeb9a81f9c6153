// Memory shared with NumPy and, through DLPack, with other libraries.
#include <nanobind/ndarray.h>

#include <cstring>
#include <memory>
#include <string_view>

#include "bindings/io/data.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

using detail::fail;
using detail::wants_grad;

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  return {detail::dtype_info(dtype).dlpack_code, static_cast<std::uint8_t>(8 * element_size(dtype)),
          1};
}

std::optional<DType> buffer_dtype(std::string_view format, Py_ssize_t item_bytes) {
  if (format.find_first_of("@=<>!") == 0) format.remove_prefix(1);
  const bool has_pairs = format.starts_with('Z');
  if (format.size() != (has_pairs ? 2 : 1)) return std::nullopt;
  const char code = format.back();
  for (const detail::DTypeInfo& info : detail::kDTypes) {
    const bool has_code = std::string_view(info.buffer_codes).find(code) != std::string_view::npos;
    if (has_code && is_complex(info.dtype) == has_pairs && element_size(info.dtype) == item_bytes)
      return info.dtype;
  }
  return std::nullopt;
}

template <class... Annotations>
nb::object export_as(const Tensor& tensor) {
  if (tensor.device().is_meta()) throw nb::buffer_error("a meta tensor has no memory to export");
  detail::note_unrepeatable("shares a tensor's values with another library");
  // An alias, so that the array keeps the memory alive and not the tensor's grad_fn.
  const nb::capsule owner(new Tensor(detach(tensor)), [](void* held) noexcept {
    const std::unique_ptr<Tensor> exported(static_cast<Tensor*>(held));
    exported->impl().storage->end_export();
  });
  tensor.impl().storage->begin_export();
  const Device device = tensor.device();
  const nb::ndarray<Annotations...> array(
      tensor.impl().data(), tensor.dim(),
      reinterpret_cast<const std::size_t*>(tensor.sizes().data()), owner, tensor.strides().data(),
      dlpack_dtype(tensor.dtype()), detail::device_type_info(device.type).dlpack_code,
      device.is_cpu() ? 0 : device.index);
  return nb::cast(array, nb::rv_policy::reference);
}

template <class Framework>
nb::object export_array(const Tensor& tensor) {
  return tensor.impl().storage->is_read_only() ? export_as<Framework, nb::ro>(tensor)
                                               : export_as<Framework>(tensor);
}

nb::object to_numpy(const Tensor& self, bool force) {
  if (force) return to_numpy(to(detach(self), Device{}), false);
  if (wants_grad(self)) {
    fail("numpy: can't call numpy() on a tensor that requires grad. Use detach().numpy().");
  }
  if (self.device().is_meta()) fail<ErrorKind::Type>("numpy: a meta tensor has no values");
  if (!self.device().is_cpu()) {
    fail<ErrorKind::Type>("numpy: the tensor is on ", self.device(), ". Use cpu() first.");
  }
  if (self.dtype() == DType::BFloat16)
    fail<ErrorKind::Type>("numpy: NumPy has no bfloat16. Use float() first.");
  return export_array<nb::numpy>(self);
}

// The bits that are set in any byte of a strided array.
std::uint8_t union_of_bytes(const std::uint8_t* data, IntList sizes, IntList strides) {
  std::uint8_t bits = 0;
  if (detail::is_dense(sizes, strides)) {
    const std::int64_t count = detail::extent(sizes, strides);
    std::uint64_t words = 0;
    std::int64_t i = 0;
    for (std::uint64_t word = 0; i + 8 <= count; i += 8, words |= word)
      std::memcpy(&word, data + i, 8);
    for (; words != 0; words >>= 8) bits |= static_cast<std::uint8_t>(words);
    for (; i < count; ++i) bits |= data[i];
  } else if (sizes.size() == 1) {
    for (std::int64_t i = 0; i < sizes[0]; ++i) bits |= data[i * strides[0]];
  } else {
    for (std::int64_t i = 0; i < (strides[0] == 0 ? 1 : sizes[0]); ++i) {
      bits |= union_of_bytes(data + i * strides[0], sizes.subspan(1), strides.subspan(1));
    }
  }
  return bits;
}

// NumPy takes any byte but 0 as true (Pillow stores 255), and kernels expect 1.
bool has_other_truth_values(const Tensor& shared) {
  if (shared.dtype() != DType::Bool || !shared.device().is_cpu() || shared.numel() == 0)
    return false;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(shared.impl().data());
  return union_of_bytes(bytes, shared.sizes(), shared.strides()) > 1;
}

// Such memory is rewritten if it is only ever read as bool. Otherwise the result is a copy, which
// refuses the writes that could not reach the original.
Tensor with_ones_for_true(const Tensor& shared, bool may_rewrite) {
  const Tensor bytes = detail::alias(shared);
  bytes.impl().dtype = DType::UInt8;
  Tensor truths = to(bytes, DType::Bool);
  if (may_rewrite) return copy_(shared, truths);
  truths.impl().storage->mark_read_only();
  return truths;
}

// The flags of DLPack's DLManagedTensorVersioned, or null for a capsule from before version 1.
std::uint64_t* dlpack_flags(nb::handle capsule) {
  struct Header {
    std::uint32_t major, minor;
    void* context;
    void (*deleter)(void*);
    std::uint64_t flags;
  };
  constexpr const char* kName = "dltensor_versioned";
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  auto* header = static_cast<Header*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  if (header->major != 1) {
    throw nb::buffer_error(
        detail::join({"from_dlpack: expected DLPack 1, but got version ", header->major}).c_str());
  }
  return &header->flags;
}

constexpr std::uint64_t kIsCopied = 1 << 1;

template <class Array>
DType dtype_of_array(const Array& array) {
  const auto* found =
      std::ranges::find(detail::kDTypes, array.dtype(),
                        [](const detail::DTypeInfo& info) { return dlpack_dtype(info.dtype); });
  if (found == std::end(detail::kDTypes)) {
    fail<ErrorKind::Type>("from_dlpack: no dtype matches DLPack's type code ", array.dtype().code,
                          " with ", array.dtype().bits, " bits");
  }
  return found->dtype;
}

template <class Array>
Tensor import_array(const Array& array) {
  const DType dtype = dtype_of_array(array);
  Device device;
  if (array.device_type() == nb::device::cuda::value) {
    device = {DeviceType::Cuda, static_cast<std::int8_t>(array.device_id())};
  } else if (array.device_type() != nb::device::cpu::value &&
             array.device_type() != nb::device::cuda_host::value) {
    fail("from_dlpack: expected CPU or CUDA memory, but got DLPack's device type ",
         array.device_type());
  }
  Tensor result = from_memory(const_cast<void*>(array.data()), {array.shape_ptr(), array.ndim()},
                              {array.stride_ptr(), array.ndim()}, dtype, device, [array] {});
  if (Array::ReadOnly) result.impl().storage->mark_read_only();
  return has_other_truth_values(result) ? with_ones_for_true(result, false) : result;
}

// For reading weights in a mapped file, which may start at any byte. The CPU kernels load their
// operands with instructions that need no alignment.
Tensor import_unaligned(const nb::ndarray<nb::ro, nb::device::cpu>& array) {
  const DType dtype = dtype_of_array(array);
  const IntList sizes(array.shape_ptr(), array.ndim()), strides(array.stride_ptr(), array.ndim());
  const Tensor bytes = from_memory(const_cast<void*>(array.data()),
                                   {detail::extent(sizes, strides) * element_size(dtype)}, {1},
                                   DType::UInt8, Device{}, [array] {});
  auto impl = detail::make_ref<detail::TensorImpl>(bytes.impl().storage, dtype);
  impl->sizes.append(sizes);
  impl->strides.append(strides);
  impl->refresh_layout();
  return Tensor(std::move(impl));
}

}  // namespace

Tensor tensor_from_array(nb::handle array) {
  if (!is_numpy_array(array.ptr())) {
    fail<ErrorKind::Type>("from_numpy: expected a NumPy array, but got ",
                          Py_TYPE(array.ptr())->tp_name);
  }
  Py_buffer buffer;
  std::optional<DType> dtype;
  std::string_view format;
  std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> lease(nullptr, PyBuffer_Release);
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_RECORDS_RO) == 0) {
    lease.reset(&buffer);
    format = buffer.format;
    dtype = buffer_dtype(format, buffer.itemsize);
  }
  if (!dtype) {
    PyErr_Clear();
    fail<ErrorKind::Type>(
        "from_numpy: expected bool, an integer type, float16, float32, float64, complex64 ",
        "or complex128, but got ", nb::str(nb::handle(nb::getattr(array, "dtype"))).c_str());
  }
  const IntList sizes(buffer.shape, buffer.ndim);
  detail::Dims strides;
  bool viewable = format[0] != '>' && format[0] != '!' &&
                  reinterpret_cast<std::uintptr_t>(buffer.buf) % element_size(to_real(*dtype)) == 0;
  for (int d = 0; d < buffer.ndim; ++d) {
    viewable = viewable && (sizes[d] <= 1 ||
                            (buffer.strides[d] >= 0 && buffer.strides[d] % buffer.itemsize == 0));
    strides.push_back(std::abs(buffer.strides[d]) / buffer.itemsize);
  }
  if (!viewable) {
    fail<ErrorKind::Value>(
        "from_numpy: cannot view an array that has a negative stride, is unaligned or ",
        "is big-endian (strides ", IntList(buffer.strides, buffer.ndim),
        "). Use steppe.tensor, which copies.");
  }
  Tensor result =
      from_memory(buffer.buf, sizes, strides, *dtype, Device{}, [held = HeldObject(array)] {});
  if (buffer.readonly) result.impl().storage->mark_read_only();
  if (!has_other_truth_values(result)) return result;
  return with_ones_for_true(result, !buffer.readonly && array.attr("base").is_none());
}

STEPPE_BINDINGS(bind) {
  bind.function("from_numpy", tensor_from_array, "ndarray"_a,
                "A tensor that shares the array's memory.");
  bind.method("numpy", to_numpy, "self"_a, nb::kw_only(), "force"_a = false,
              nb::sig("def numpy(self, *, force: bool = False) -> NDArray[typing.Any]"),
              "An array that shares the tensor's memory. `force` detaches and moves it first.");
  bind.root().def("_dlpack_exporter", export_array<nb::array_api>);
  bind.root().def("_is_read_only",
                  [](const Tensor& tensor) { return tensor.impl().storage->is_read_only(); });
  bind.root().def("_dlpack_is_copied", [](nb::handle capsule) {
    const std::uint64_t* flags = dlpack_flags(capsule);
    return flags && (*flags & kIsCopied) != 0;
  });
  bind.root().def("_dlpack_mark_copied", [](nb::handle capsule) {
    if (std::uint64_t* flags = dlpack_flags(capsule)) *flags |= kIsCopied;
  });
  bind.root().def("_from_dlpack", import_array<nb::ndarray<>>);
  bind.root().def("_from_dlpack", import_array<nb::ndarray<nb::ro>>);
  bind.root().def("_from_unaligned_dlpack", import_unaligned);
}

}  // namespace steppe::python
