#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace steppe {

// Meta tensors have shapes and no values. The types after Meta can be named and compared, as
// programs that choose among devices do, but hold no tensors.
enum class DeviceType : std::uint8_t { Cpu, Cuda, Meta, Mps, Xpu, Hpu, Xla, Mtia, Hip, Ipu };

namespace detail {

struct DeviceTypeInfo {
  DeviceType type;
  const char* name;
  int dlpack_code;  // 0 where there is no memory to exchange
};

// In the enumerators' order. backend_for() has each one's back end.
inline constexpr DeviceTypeInfo kDeviceTypes[] = {
    {DeviceType::Cpu, "cpu", 1}, {DeviceType::Cuda, "cuda", 2}, {DeviceType::Meta, "meta", 0},
    {DeviceType::Mps, "mps", 0}, {DeviceType::Xpu, "xpu", 0},   {DeviceType::Hpu, "hpu", 0},
    {DeviceType::Xla, "xla", 0}, {DeviceType::Mtia, "mtia", 0}, {DeviceType::Hip, "hip", 0},
    {DeviceType::Ipu, "ipu", 0},
};

inline const DeviceTypeInfo& device_type_info(DeviceType type) {
  return kDeviceTypes[static_cast<int>(type)];
}

}  // namespace detail

struct Device {
  DeviceType type = DeviceType::Cpu;
  std::int8_t index = -1;  // -1: the current device. A CUDA tensor always has a real index.

  // Reads "cpu", "meta", "cuda" or "cuda:1".
  static Device parse(std::string_view text);

  bool is_cpu() const { return type == DeviceType::Cpu; }
  bool is_cuda() const { return type == DeviceType::Cuda; }
  bool is_meta() const { return type == DeviceType::Meta; }
  bool operator==(const Device&) const = default;
};

std::string to_string(Device device);

}  // namespace steppe
