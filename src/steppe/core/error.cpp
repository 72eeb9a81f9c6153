#include "steppe/core/error.h"

#include <charconv>

namespace steppe::detail {

Text::Text(const char* text) : value(text) {}
Text::Text(std::string_view text) : value(text) {}
Text::Text(std::string text) : value(std::move(text)) {}
Text::Text(const Dims& sizes) : Text(IntList(sizes)) {}
Text::Text(DType dtype) : value(dtype_name(dtype)) {}
Text::Text(Device device) : value(to_string(device)) {}
Text::~Text() = default;

Text::Text(Scalar number) {
  if (number.is_floating()) {
    char digits[32];
    value.assign(digits, std::to_chars(digits, digits + sizeof(digits), number.to_double()).ptr);
  } else if (number.is_complex()) {
    value = join({"(", number.real(), number.imag() < 0 ? "" : "+", number.imag(), "j)"});
  } else if (number.dtype() == DType::UInt64) {
    value = std::to_string(number.to_unsigned());
  } else if (number.dtype() == DType::Bool) {
    value = number.to_bool() ? "True" : "False";
  } else {
    value = std::to_string(number.to_int());
  }
}

Text::Text(IntList sizes) : value("(") {
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    value += (i > 0 ? ", " : "") + std::to_string(sizes[i]);
  }
  value += sizes.size() == 1 ? ",)" : ")";
}

std::string join(std::initializer_list<Text> parts) {
  std::string message;
  for (const Text& part : parts) message += part.value;
  return message;
}

void throw_error(ErrorKind kind, std::initializer_list<Text> parts) {
  throw Error(kind, join(parts));
}

}  // namespace steppe::detail
