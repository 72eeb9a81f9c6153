#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace steppe {

enum class DeviceType : std::uint8_t { Cpu, Cuda };

namespace detail {

struct DeviceTypeInfo {
  DeviceType type;
  const char* name;
  int dlpack_code;
};

// In the enumerators' order. backend_for() has each one's back end.
inline constexpr DeviceTypeInfo kDeviceTypes[] = {
    {DeviceType::Cpu, "cpu", 1},
    {DeviceType::Cuda, "cuda", 2},
};

inline const DeviceTypeInfo& device_type_info(DeviceType type) {
  return kDeviceTypes[static_cast<int>(type)];
}

}  // namespace detail

struct Device {
  DeviceType type = DeviceType::Cpu;
  std::int8_t index = -1;  // -1: the current device. A CUDA tensor always has a real index.

  // Reads "cpu", "cuda" or "cuda:1".
  static Device parse(std::string_view text);

  bool is_cpu() const { return type == DeviceType::Cpu; }
  bool is_cuda() const { return type == DeviceType::Cuda; }
  bool operator==(const Device&) const = default;
};

std::string to_string(Device device);

}  // namespace steppe
