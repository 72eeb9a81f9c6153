#include "steppe/core/device.h"

#include <algorithm>
#include <charconv>

#include "steppe/core/error.h"

namespace steppe {

Device Device::parse(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  const auto* found = std::ranges::find(detail::kDeviceTypes, name, &detail::DeviceTypeInfo::name);
  bool valid = found != std::end(detail::kDeviceTypes);
  std::int8_t index = -1;
  if (name.size() < text.size()) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + name.size() + 1, end, index);
    valid = valid && error == std::errc() && stop == end && index >= 0;
  }
  if (!valid) {
    detail::fail("device: expected \"cpu\", \"meta\", \"cuda\" or \"cuda:N\", but got \"", text,
                 "\"");
  }
  return found->type == DeviceType::Cpu ? Device{} : Device{found->type, index};
}

std::string to_string(Device device) {
  std::string text = detail::device_type_info(device.type).name;
  if (!device.is_cpu() && device.index >= 0) text += ":" + std::to_string(device.index);
  return text;
}

}  // namespace steppe
