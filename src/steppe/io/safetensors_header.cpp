#include "steppe/io/safetensors_header.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "steppe/io/file.h"

namespace steppe::detail {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";

// Takes the parser's events as they come, since a tree of a large header would be many times its
// size. Depth 1 is the table of names, 2 one entry's fields, and 3 a field's list.
class HeaderReader final : public Json::json_sax_t {
 public:
  Header take() { return std::move(header_); }

  bool key(std::string& text) override {
    if (depth_ == 1) {
      if (!names_.insert(text).second) fail("the header has '", text, "' twice");
      entry_ = {};
      entry_.name = text;
      offsets_ = {};
      seen_ = 0;
    } else if (depth_ == 2) {
      key_ = text;
      field_ = in_metadata()            ? kText
               : text == "dtype"        ? kDType
               : text == "shape"        ? kShape
               : text == "data_offsets" ? kOffsets
                                        : kUnknown;
      if (seen_ & field_ & kRequired) fail("tensor '", entry_.name, "' has ", text, " twice");
      seen_ |= field_;
    }
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && field_ == kText) {
      header_.metadata[key_] = text;
    } else if (depth_ == 2 && field_ == kDType) {
      const auto* found = std::ranges::find(kDTypes, text, &DTypeInfo::safetensors_name);
      if (found == std::end(kDTypes) || text.empty()) {
        entry_.foreign_dtype = text;
      } else {
        entry_.dtype = found->dtype;
      }
    } else {
      return stray();
    }
    return true;
  }

  bool number_unsigned(std::uint64_t value) override {
    if (depth_ != 3 || !in_list() || value > std::numeric_limits<std::int64_t>::max())
      return stray();
    Dims& list = field_ == kShape ? entry_.sizes : offsets_;
    if (list.size() == kMaxDims)
      fail("tensor '", entry_.name, "' has more than ", kMaxDims, " numbers in its ", key_);
    list.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool start_object(std::size_t /*count*/) override { return descend(depth_ < 2); }
  bool start_array(std::size_t /*count*/) override { return descend(depth_ == 2 && in_list()); }
  bool end_array() override { return --depth_ >= 0; }
  bool end_object() override {
    if (--depth_ == 1 && !in_metadata()) finish_entry();
    return true;
  }

  bool null() override { return (depth_ == 1 && in_metadata()) || stray(); }
  bool boolean(bool /*value*/) override { return stray(); }
  bool number_integer(std::int64_t /*value*/) override { return stray(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return stray(); }
  bool binary(Json::binary_t& /*value*/) override { return stray(); }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail("the header is not valid JSON, at its byte ", position);
  }

 private:
  enum Field : std::uint8_t { kUnknown = 0, kDType = 1, kShape = 2, kOffsets = 4, kText = 8 };
  static constexpr int kRequired = kDType | kShape | kOffsets;

  bool in_metadata() const { return entry_.name == kMetadataKey; }
  bool in_list() const { return field_ == kShape || field_ == kOffsets; }

  // A value that has no place in the format. Only an unknown field may hold one.
  bool stray() const {
    if (depth_ == 0) fail("the header is not a JSON object");
    if (depth_ == 1) fail("the header's '", entry_.name, "' is not a JSON object");
    if (field_ == kText) fail("the metadata's '", key_, "' is not a string");
    if (field_ != kUnknown) fail("tensor '", entry_.name, "' has an invalid ", key_);
    return true;
  }

  bool descend(bool expected) {
    if (!expected) stray();
    if (++depth_ > kMaxHeaderDepth)
      fail("the header's nesting is past the limit of ", kMaxHeaderDepth, " levels");
    return true;
  }

  void finish_entry() {
    if (seen_ != kRequired || offsets_.size() != 2)
      fail("tensor '", entry_.name, "' needs a dtype, a shape and two data_offsets");
    entry_.begin = offsets_[0];
    entry_.end = offsets_[1];
    const std::int64_t numel =
        checked_numel(join({"tensor '", entry_.name, "'"}).c_str(), entry_.sizes);
    const std::int64_t bytes = entry_.end - entry_.begin, item = element_size(entry_.dtype);
    if (bytes < 0 || (!entry_.foreign_dtype && (bytes % item != 0 || bytes / item != numel))) {
      fail("tensor '", entry_.name, "' is ", entry_.foreign_dtype.value_or(join({entry_.dtype})),
           " of shape ", entry_.sizes, ", but its data_offsets span ", bytes, " bytes");
    }
    header_.entries.push_back(entry_);
  }

  Header header_;
  std::unordered_set<std::string> names_;
  HeaderEntry entry_;
  Dims offsets_;
  std::string key_;
  Field field_ = kUnknown;
  int seen_ = 0;
  int depth_ = 0;
};

std::string quote(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    fail<ErrorKind::Value>("safetensors: expected names and metadata in UTF-8");
  }
}

// Adds a member to an object or a list that is still open.
void add_member(std::string& text, std::initializer_list<Text> parts) {
  if (text.back() != '{' && text.back() != '[') text += ',';
  text += join(parts);
}

std::string read_text(ReadAt read, std::int64_t offset, std::int64_t count) {
  std::string text(count, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

// Text and other formats read as a length far past the limit, so no valid file is taken for one.
[[noreturn]] void fail_length(std::string_view start, std::uint64_t length) {
  if (const std::string cause = describe_impostor(start); !cause.empty()) fail(cause);
  if (start.size() < kLengthBytes) fail("it is truncated: it has only ", start.size(), " bytes");
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\2\x8a"))
    fail("it is not a safetensors file. If torch.save wrote it, use steppe.load");
  if (length <= kMaxHeaderBytes)
    fail("it is truncated: it ends inside its header of ", length, " bytes");
  fail("its header of ", std::to_string(length), " bytes is past the limit of ", kMaxHeaderBytes,
       ". It may not be a safetensors file");
}

Header parse_header(std::string_view text, std::int64_t data_bytes) {
  HeaderReader reader;
  Json::sax_parse(text.begin(), text.end(), &reader);
  Header header = reader.take();
  std::ranges::sort(header.entries, {},
                    [](const HeaderEntry& entry) { return std::pair(entry.begin, entry.end); });
  std::int64_t end = 0;
  for (const HeaderEntry& entry : header.entries) {
    if (entry.begin != end) {
      fail("tensor '", entry.name, "' starts at byte ", entry.begin,
           " of the data, but the one before it ends at ", end);
    }
    end = entry.end;
  }
  if (end != data_bytes) {
    fail(end > data_bytes ? "it is truncated" : "it is too long", ": the header describes ", end,
         " bytes of data, but there are ", data_bytes);
  }
  return header;
}

}  // namespace

std::pair<Header, std::int64_t> read_header(ReadAt read, std::int64_t size) {
  const std::string start = read_text(read, 0, std::min(size, kImpostorBytes));
  std::uint64_t length = 0;
  if (size >= kLengthBytes) std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) fail_length(start, length);
  const std::int64_t data_start = kLengthBytes + static_cast<std::int64_t>(length);
  if (data_start > size) fail_length(start, length);
  const std::string text = read_text(read, kLengthBytes, data_start - kLengthBytes);
  return {parse_header(text, size - data_start), data_start};
}

std::string format_header(const Header& header) {
  std::string text = "{";
  if (!header.metadata.empty()) {
    add_member(text, {"\"", kMetadataKey, "\":{"});
    for (const auto& [key, value] : header.metadata)
      add_member(text, {quote(key), ":", quote(value)});
    text += '}';
  }
  for (const HeaderEntry& entry : header.entries) {
    if (entry.name == kMetadataKey)
      fail<ErrorKind::Value>("safetensors: no tensor may be named ", kMetadataKey);
    if (!*dtype_info(entry.dtype).safetensors_name) {
      fail<ErrorKind::Value>("safetensors: the format has no ", entry.dtype, ", which \"",
                             entry.name, "\" holds. Save view_as_real() of it.");
    }
    add_member(text, {quote(entry.name), R"(:{"dtype":")", dtype_info(entry.dtype).safetensors_name,
                      R"(","shape":[)"});
    for (const std::int64_t size : entry.sizes) add_member(text, {size});
    text += join({R"(],"data_offsets":[)", entry.begin, ",", entry.end, "]}"});
  }
  text += '}';
  text.append(-text.size() % 8, ' ');
  if (std::ssize(text) > kMaxHeaderBytes) {
    fail<ErrorKind::Value>("safetensors: the header would have ", text.size(),
                           " bytes, past the limit of ", kMaxHeaderBytes);
  }
  return text;
}

}  // namespace steppe::detail
