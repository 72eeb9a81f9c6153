#include "steppe/backend/cpu/block_library.h"

#include <array>
#include <utility>

#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/move.h"
#include "steppe/backend/cpu/kernels/reduce/reduce_blocks.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T>
void copy_block(void* out, const void* const* in, int64_t count) {
  const Tag<T> d;
  const T* source = static_cast<const T*>(in[0]);
  T* target = static_cast<T*>(out);
  if (count == 1) {
    std::memmove(target, source, sizeof(T));
    return;
  }
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>)
    hn::StoreU(hn::LoadU(d, source + i), d, target + i);
  if (i < count) store_first(load_first(d, source + i, count - i), d, target + i, count - i);
}

template <DType kTo, DType kFrom>
void convert_block(void* out, const void* const* in, int64_t count) {
  if constexpr (!needs_lowering(kTo) && !needs_lowering(kFrom))
    convert(out, kTo, in[0], kFrom, count);
}

template <std::size_t... kPair>
constexpr auto all_conversions(std::index_sequence<kPair...> /*pairs*/) {
  return std::array<BlockFunction, sizeof...(kPair)>{
      convert_block<DType{kPair / kDTypeCount}, DType{kPair % kDTypeCount}>...};
}

BlockFunction conversion(DType to, DType from) {
  static constexpr auto kConversions =
      all_conversions(std::make_index_sequence<std::size_t{kDTypeCount} * kDTypeCount>());
  BlockFunction function =
      kConversions[static_cast<int>(to) * kDTypeCount + static_cast<int>(from)];
  if (to == from) with_bits_of(element_size(to), [&]<class T>(T) { function = copy_block<T>; });
  return function;
}

template <class T>
void fill_block(void* out, const void* const* in, int64_t count) {
  const Tag<T> d;
  T element;
  std::memcpy(&element, in[0], sizeof(T));
  const Native<T> value = hn::Set(d, element);
  T* target = static_cast<T*>(out);
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) hn::StoreU(value, d, target + i);
  if (i < count) store_first(value, d, target + i, count - i);
}

BlockFunction fill_of(DType dtype) {
  BlockFunction function = nullptr;
  with_bits_of(element_size(dtype), [&]<class T>(T) { function = fill_block<T>; });
  return function;
}

template <DType kType>
void sum_block(void* out, const void* const* in, int64_t count) {
  reducer_for(Reduction::Sum, kType).along_rows(out, {in[0], count, 1, count}, nullptr);
}

BlockFunction sum_of_block(DType dtype) {
  return dtype == DType::Float32 ? sum_block<DType::Float32> : sum_block<DType::Float64>;
}

}  // namespace

extern const RegisterMachine kRegisterMachine;
extern const BlockLibrary kBlockLibrary = {block_type, block_kernel, formula_cost,     conversion,
                                           fill_of,    sum_of_block, &kRegisterMachine};

}  // namespace steppe::detail::cpu::STEPPE_SIMD
