// An instruction is the address of its handler, the offsets of its result and its sources, and
// then its details. Each handler jumps to the next, and hands it the last result in a machine
// register.
#include <algorithm>
#include <bit>

#include "steppe/backend/cpu/kernels/density/density_blocks.h"
#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/cpu/register_machine.h"
#include "steppe/backend/math/densities.h"
#include "steppe/backend/math/formulas.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using Word = std::uint32_t;
using Latest = Native<double>;
// Returns where to go on, or null after a Stop.
using Handler = const Word* (*)(const Word* code, std::byte* registers, Latest latest);
using Sources = std::span<const RegisterOperand>;

constexpr int kResult = 2, kSources = 3;  // places in an instruction

template <class T>
constexpr int kWordsOf = (sizeof(T) + sizeof(Word) - 1) / sizeof(Word);

template <class T>
HWY_INLINE T read_as(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <class T>
HWY_INLINE T* register_at(std::byte* registers, Word offset) {
  return reinterpret_cast<T*>(registers + offset);
}

const Word* run_pause(const Word* code, std::byte* registers, Latest latest) {
  Vec<double>(latest).store(register_at<double>(registers, 0));
  return code + kSources;
}

const Word* run_stop(const Word* code, std::byte* registers, Latest latest) {
  run_pause(code, registers, latest);
  return nullptr;
}

template <class T>
HWY_INLINE const Word* go_on(const Word* code, std::byte* registers, Vec<T> result) {
  const Vec<double> latest = result.template as<double>();
#ifdef __OPTIMIZE__
  return read_as<Handler>(code)(code, registers, latest.raw);
#else
  latest.store(register_at<double>(registers, 0));
  return code;
#endif
}

void run_code(void* out, const void* const* in, int64_t /*count*/) {
  auto* registers = static_cast<std::byte*>(out);
  for (const auto* code = static_cast<const Word*>(in[0]); code;) {
    const Vec<double> latest = Vec<double>::load(register_at<double>(registers, 0));
    code = read_as<Handler>(code)(code, registers, latest.raw);
  }
#if HWY_ARCH_X86
  // The compiler leaves that out after a call that takes a vector.
  _mm256_zeroupper();
#endif
}

enum class From : std::uint8_t { Scalar, Vector, LastResult };

template <class T, From kFrom>
HWY_INLINE Vec<T> fetch(std::byte* registers, Word offset, Latest latest) {
  if constexpr (kFrom == From::Scalar) return read_as<T>(registers + offset);
  if constexpr (kFrom == From::Vector) return Vec<T>::load(register_at<T>(registers, offset));
  return Vec<double>(latest).as<T>();
}

template <bool kScalar, class T>
HWY_INLINE void put(Vec<T> value, std::byte* address) {
  if constexpr (kScalar) {
    const T number = hn::GetLane(value.raw);
    std::memcpy(address, &number, sizeof(T));
  } else {
    value.store(reinterpret_cast<T*>(address));
  }
}

// The bodies of the operations that are no formula.
struct MoveBody {
  template <class V>
  static HWY_INLINE V apply(V x) {
    return x;
  }
};

struct PermuteBody {
  template <class T>
  static HWY_INLINE Vec<T> apply(Vec<T> x, Vec<T> lanes) {
    return hn::TableLookupLanes(x.raw, hn::IndicesFromVec(Tag<T>(), bits_of(lanes).raw));
  }
};

struct MaskBody {
  template <class V>
  static HWY_INLINE V apply(V a, V b) {
    return a & b;
  }
};

struct LastSumBody {
  template <class V>
  static HWY_INLINE V apply(V a, V b) {
    return a + b + V(0);
  }
};

// Neighbours first, as the kernel of sums does.
struct TotalBody {
  template <class T, Bits<T> kDistance = 1>
  static HWY_INLINE Vec<T> apply(Vec<T> x) {
    if constexpr (kDistance == kLanes<T>) {
      return x + T(0);
    } else {
      const Vec<Bits<T>> partners = Vec<Bits<T>>(hn::Iota(Tag<Bits<T>>(), 0)) ^ kDistance;
      return apply<T, 2 * kDistance>(x + PermuteBody::apply(x, from_bits(partners)));
    }
  }
};

template <class T, class Body, bool kScalar, From kFirst, From... kSecond>
const Word* run_body(const Word* code, std::byte* registers, Latest latest) {
  const Vec<T> result = Body::apply(fetch<T, kFirst>(registers, code[kSources], latest),
                                    fetch<T, kSecond>(registers, code[kSources + 1], latest)...);
  put<kScalar>(result, registers + code[kResult]);
  return go_on(code + kSources + 1 + sizeof...(kSecond), registers, result);
}

template <class T, class Body, int kArity, From... kChosen>
Handler body_handler(RegisterOperand result, Sources sources) {
  if constexpr (sizeof...(kChosen) == kArity) {
    if constexpr (((kChosen != From::Vector) && ...) || std::is_same_v<Body, TotalBody>) {
      if (result.is_scalar) return run_body<T, Body, true, kChosen...>;
    }
    return run_body<T, Body, false, kChosen...>;
  } else {
    const RegisterOperand source = sources[sizeof...(kChosen)];
    return (source.is_latest ? body_handler<T, Body, kArity, kChosen..., From::LastResult>
            : source.is_scalar
                ? body_handler<T, Body, kArity, kChosen..., From::Scalar>
                : body_handler<T, Body, kArity, kChosen..., From::Vector>)(result, sources);
  }
}

// These have a handler for each place that their sources can come from. The rest call their loop.
#define STEPPE_INLINED_FORMULAS(X) \
  X(neg)                           \
  X(square)                        \
  X(sqrt)                          \
  X(exp)                           \
  X(log)                           \
  X(add)                           \
  X(sub)                           \
  X(mul)                           \
  X(div)                           \
  X(weighted_mul)                  \
  X(weighted_div)                  \
  X(maximum)                       \
  X(fmax)

template <class T>
auto inlined_formula(Formula formula) -> Handler (*)(RegisterOperand, Sources) {
  switch (formula) {
#define STEPPE_CASE(name) \
  case Formula::name: return body_handler<T, math::Body<Formula::name>, arity_of(Formula::name)>;
    STEPPE_INLINED_FORMULAS(STEPPE_CASE)
#undef STEPPE_CASE
    default: return nullptr;
  }
}

#undef STEPPE_INLINED_FORMULAS

template <class T>
HWY_INLINE const Word* go_on_from_result(const Word* code, int length, std::byte* registers) {
  return go_on(code + length, registers, Vec<T>::load(register_at<T>(registers, code[kResult])));
}

// Here and below, a scope ends the arrays' lives, which would prevent the tail call.
template <class T>
const Word* run_formula_block(const Word* code, std::byte* registers, Latest /*latest*/) {
  constexpr int kDetails = kSources + kMaxArity;
  {
    const void* in[] = {registers + code[kSources], registers + code[kSources + 1],
                        registers + code[kSources + 2]};
    read_as<BlockKernel>(code + kDetails)(registers + code[kResult], in, kLanes<T>);
  }
  return go_on_from_result<T>(code, kDetails + kWordsOf<BlockKernel>, registers);
}

template <class T>
HWY_INLINE Stream<T> stream_at(std::byte* registers, Word offset) {
  return {register_at<T>(registers, offset), 0};
}

template <class T>
const Word* run_density_term(const Word* code, std::byte* registers, Latest /*latest*/) {
  using Function = decltype(TermBlock<T>::run);
  read_as<Function>(code + kSources + 2)(register_at<T>(registers, code[kResult]),
                                         stream_at<T>(registers, code[kSources]),
                                         stream_at<T>(registers, code[kSources + 1]), kLanes<T>);
  return go_on_from_result<T>(code, kSources + 2 + kWordsOf<Function>, registers);
}

template <class T>
const Word* run_density_output(const Word* code, std::byte* registers, Latest /*latest*/) {
  using Function = decltype(DensityBlock<T>::run);
  constexpr int kDetails = kSources + kStreamCount;
  {
    Stream<T> streams[kStreamCount];
#pragma GCC unroll 16
    for (int k = 0; k < kStreamCount; ++k) streams[k] = stream_at<T>(registers, code[kSources + k]);
    T* outputs[kMaxDensityOperands] = {};
    outputs[code[kDetails]] = register_at<T>(registers, code[kResult]);
    read_as<Function>(code + kDetails + 1)(outputs, streams, kLanes<T>);
  }
  return go_on_from_result<T>(code, kDetails + 1 + kWordsOf<Function>, registers);
}

// Output kPart of a density, without its loop.
template <class T, class Family, bool kBackward, int kPart, std::size_t... kTerm>
const Word* run_family(const Word* code, std::byte* registers, Latest latest) {
  const auto source = [=](int k) __attribute__((always_inline)) {
    return fetch<T, From::Vector>(registers, code[kSources + k], latest);
  };
  const auto family = math::gather_operands<Family, Vec<T>>(source);
  Vec<T> result;
  if constexpr (kBackward) {
    const Vec<T> grad = source(kGradStream);
    result = select(grad == 0, 0, grad * family.slope(kPart, source(kFirstTermStream + kTerm)...));
  } else {
    result = family.log_prob(source(kFirstTermStream + kTerm)...);
  }
  put<false>(result, registers + code[kResult]);
  return go_on(code + kSources + kFirstTermStream + sizeof...(kTerm), registers, result);
}

template <class... Each>
constexpr auto places_of(math::Terms<Each...> /*terms*/) {
  return std::index_sequence_for<Each...>();
}

template <class T, class Family, bool kBackward, int kPart = 0, std::size_t... kTerm>
Handler family_handler(int part, std::index_sequence<kTerm...> terms) {
  if constexpr (kBackward && kPart + 1 < math::kOperandCount<Family, Vec<T>>) {
    if (part > kPart) return family_handler<T, Family, kBackward, kPart + 1>(part, terms);
  }
  return run_family<T, Family, kBackward, kPart, kTerm...>;
}

template <class T, class Family>
Handler family_handler(const Instruction& output) {
  return output.is_backward
             ? family_handler<T, Family, true>(output.part,
                                               places_of(typename Family::SlopeParts()))
             : family_handler<T, Family, false>(output.part, places_of(typename Family::Parts()));
}

// These families are so short that calling their loop would cost more than they do.
template <class T>
Handler inlined_density(const Instruction& output) {
  switch (output.density) {
#define STEPPE_CASE(name) \
  case Density::name: return family_handler<T, math::name<Vec<T>>>(output);
    STEPPE_CASE(Normal)
    STEPPE_CASE(LogNormal)
    STEPPE_CASE(HalfNormal)
    STEPPE_CASE(Cauchy)
    STEPPE_CASE(HalfCauchy)
    STEPPE_CASE(Laplace)
    STEPPE_CASE(Exponential)
#undef STEPPE_CASE
    default: return nullptr;
  }
}

struct CheckDetails {
  Density density;
  std::uint8_t part, count;
  std::uint8_t scalars;  // a bit for each source
  bool has_value;
};

template <class T>
[[gnu::cold, gnu::noinline]] void raise_for_lane(const Word* code, const std::byte* registers,
                                                 int64_t lane) {
  const auto details = read_as<CheckDetails>(code + kSources + kMaxDensityOperands);
  double values[kMaxDensityOperands];
  for (int k = 0; k < kMaxDensityOperands; ++k) {
    const int64_t skipped = details.scalars >> k & 1 ? 0 : lane;
    values[k] = read_as<T>(registers + code[kSources + k] + skipped * sizeof(T));
  }
  check_density_operands(details.density, values, details.has_value);
}

template <class T, Range kRange>
const Word* run_check(const Word* code, std::byte* registers, Latest latest) {
  constexpr int kDetails = kSources + kMaxDensityOperands;
  const auto* details = reinterpret_cast<const std::uint8_t*>(code + kDetails);
  const auto operand = [&](int k) __attribute__((always_inline)) {
    return details[offsetof(CheckDetails, scalars)] >> k & 1
               ? fetch<T, From::Scalar>(registers, code[kSources + k], latest)
               : fetch<T, From::Vector>(registers, code[kSources + k], latest);
  };
  const Vec<T> x = operand(details[offsetof(CheckDetails, part)]);
  const Mask<T> outside = reads_parameters(kRange) ? !is_in(kRange, x, operand(1), operand(2))
                                                   : !is_in(kRange, x, x, x);
  const int64_t lane = hn::FindFirstTrue(Tag<T>(), outside.raw);
  if (HWY_UNLIKELY(lane >= 0 && lane < details[offsetof(CheckDetails, count)])) {
    raise_for_lane<T>(code, registers, lane);
  }
  return go_on(code + kDetails + kWordsOf<CheckDetails>, registers, Vec<double>(latest));
}

template <class T>
Handler check_handler(Range range) {
  static constexpr Handler kHandlers[] = {
#define STEPPE_ENTRY(name, description) run_check<T, Range::name>,
      STEPPE_RANGES(STEPPE_ENTRY)
#undef STEPPE_ENTRY
  };
  return kHandlers[static_cast<int>(range)];
}

// The lanes from kFirst to before kEnd are right. A tree of blends is shorter than a chain.
template <class T, int kFirst, int kEnd>
HWY_INLINE Vec<T> gather_lanes(const Word* code, std::byte* registers) {
  if constexpr (kEnd - kFirst == 1) {
    return read_as<T>(registers + code[kSources + kFirst]);
  } else {
    constexpr int kMiddle = (kFirst + kEnd) / 2;
    return select(Mask<T>{hn::FirstN(Tag<T>(), kMiddle)},
                  gather_lanes<T, kFirst, kMiddle>(code, registers),
                  gather_lanes<T, kMiddle, kEnd>(code, registers));
  }
}

template <class T, int kCount>
const Word* run_gather(const Word* code, std::byte* registers, Latest /*latest*/) {
  const Vec<T> result = gather_lanes<T, 0, kCount>(code, registers);
  put<false>(result, registers + code[kResult]);
  return go_on(code + kSources + kCount, registers, result);
}

template <class T, int kCount = 2>
Handler gather_handler(std::size_t count) {
  if constexpr (kCount < kLanes<T>) {
    if (count > kCount) return gather_handler<T, 2 * kCount>(count);
  }
  return run_gather<T, kCount>;
}

template <class T, bool kScalarSource, bool kScalar>
const Word* run_convert(const Word* code, std::byte* registers, Latest /*latest*/) {
  using Other = std::conditional_t<sizeof(T) == 4, double, float>;
  const hn::Rebind<Other, Tag<double>> from;
  const auto source = kScalarSource
                          ? hn::Set(from, read_as<Other>(registers + code[kSources]))
                          : hn::LoadU(from, register_at<Other>(registers, code[kSources]));
  Vec<T> result;
  if constexpr (sizeof(T) == 4) {
    const auto half = hn::DemoteTo(hn::Rebind<T, Tag<double>>(), source);
    result = hn::Combine(Tag<T>(), half, half);
  } else {
    result = hn::PromoteTo(Tag<T>(), source);
  }
  put<kScalar>(result, registers + code[kResult]);
  return go_on(code + kSources + 1, registers, result);
}

// How much of a vector a load or a store moves. Both end with the position, the count and a dtype.
enum class Span : std::uint8_t { One, Some, All, Converted };
constexpr int kTransferDetails = 3;

template <class T>
Span span_of(const Instruction& transfer) {
  if (transfer.other != transfer.type) return Span::Converted;
  return transfer.count == 1 ? Span::One : transfer.count == kLanes<T> ? Span::All : Span::Some;
}

template <class T, Span kSpan, bool kScalar = false>
const Word* run_load(const Word* code, std::byte* registers, Latest latest) {
  const Word* details = code + kSources + 1;
  const auto* source = register_at<T>(read_as<std::byte*>(registers + code[kSources]), details[0]);
  std::byte* target = registers + code[kResult];
  if constexpr (kSpan == Span::One) put<kScalar>(Vec<T>(read_as<T>(source)), target);
  if constexpr (kSpan == Span::Some) put<false>(Vec<T>::load_first(source, details[1]), target);
  if constexpr (kSpan == Span::All) put<false>(Vec<T>::load(source), target);
  if constexpr (kSpan == Span::Converted) {
    put<false>(Vec<T>(0), target);
    convert(target, dtype_of<T>, source, static_cast<DType>(details[2]), details[1]);
  }
  return go_on(details + kTransferDetails, registers, Vec<double>(latest));
}

template <class T, Span kSpan, From kFrom>
const Word* run_store(const Word* code, std::byte* registers, Latest latest) {
  const Word* details = code + kSources + 2;
  std::byte* target = read_as<std::byte*>(registers + code[kSources]) + details[0];
  const Vec<T> value = fetch<T, kFrom>(registers, code[kSources + 1], latest);
  if constexpr (kSpan == Span::Some) {
    value.store_first(reinterpret_cast<T*>(target), details[1]);
  } else if constexpr (kSpan == Span::Converted) {
    put<false>(value, registers);
    convert(target, static_cast<DType>(details[2]), registers, dtype_of<T>, details[1]);
  } else {
    put<kSpan == Span::One>(value, target);
  }
  return go_on(details + kTransferDetails, registers, Vec<double>(latest));
}

template <class T>
Handler load_handler(Span span, bool is_scalar) {
  if (is_scalar) return run_load<T, Span::One, true>;
  static constexpr Handler kHandlers[] = {run_load<T, Span::One>, run_load<T, Span::Some>,
                                          run_load<T, Span::All>, run_load<T, Span::Converted>};
  return kHandlers[static_cast<int>(span)];
}

template <class T, From kFrom>
Handler store_handler(Span span) {
  static constexpr Handler kHandlers[] = {
      run_store<T, Span::One, kFrom>, run_store<T, Span::Some, kFrom>,
      run_store<T, Span::All, kFrom>, run_store<T, Span::Converted, kFrom>};
  return kHandlers[static_cast<int>(span)];
}

class Encoder {
 public:
  Encoder(RegisterOperand result, Sources sources, RegisterCode& code)
      : result_(result), sources_(sources), code_(code) {}

  template <class T>
  void encode(const Instruction& instruction) {
    switch (instruction.operation) {
      case Operation::Load:
        return write_transfer(load_handler<T>(span_of<T>(instruction), result_.is_scalar),
                              instruction);
      case Operation::Store: {
        const auto handler =
            sources_[1].is_scalar ? store_handler<T, From::Scalar> : store_handler<T, From::Vector>;
        return write_transfer(handler(span_of<T>(instruction)), instruction);
      }
      case Operation::Move: return write_body<T, MoveBody, 1>();
      case Operation::Gather:
        return write(gather_handler<T>(sources_.size()), std::bit_ceil(sources_.size()));
      case Operation::Permute: return write_body<T, PermuteBody, 2>();
      case Operation::Mask: return write_body<T, MaskBody, 2>();
      case Operation::Convert:
        return write(!sources_[0].is_scalar ? run_convert<T, false, false>
                     : result_.is_scalar    ? run_convert<T, true, true>
                                            : run_convert<T, true, false>,
                     1);
      case Operation::Formula:
        if (const auto handler = inlined_formula<T>(instruction.formula)) {
          return write(handler(result_, sources_), sources_.size());
        }
        return write(run_formula_block<T>, kMaxArity,
                     block_kernel(instruction.formula, dtype_of<T>));
      case Operation::LastSum: return write_body<T, LastSumBody, 2>();
      case Operation::Total: return write_body<T, TotalBody, 1>();
      case Operation::Term:
        return write(run_density_term<T>, 2, block_of<T>(instruction).terms[instruction.part].run);
      case Operation::Density:
        if (const Handler handler = inlined_density<T>(instruction)) {
          return write(handler, sources_.size());
        }
        return write(run_density_output<T>, kStreamCount, Word{instruction.part},
                     block_of<T>(instruction).run);
      case Operation::Check: return write_check<T>(instruction);
      case Operation::Pause: return write(run_pause, 0);
      case Operation::Stop: return write(run_stop, 0);
    }
  }

 private:
  template <class T>
  static const DensityBlock<T>& block_of(const Instruction& instruction) {
    return density_block<T>(instruction.density, instruction.is_backward);
  }

  template <class Detail>
  void append(Detail detail) {
    Word words[kWordsOf<Detail>] = {};
    std::memcpy(words, &detail, sizeof(Detail));
    for (const Word word : words) code_.push_back(word);
  }

  // The last source fills the places that are left over.
  template <class... Details>
  void write(Handler handler, std::size_t places, Details... details) {
    append(handler);
    append(result_.offset);
    for (std::size_t k = 0; k < places; ++k) {
      append(sources_[std::min(k, sources_.size() - 1)].offset);
    }
    (append(details), ...);
  }

  template <class T, class Body, int kArity>
  void write_body() {
    write(body_handler<T, Body, kArity>(result_, sources_), kArity);
  }

  void write_transfer(Handler handler, const Instruction& transfer) {
    write(handler, sources_.size(), transfer.position, Word{transfer.count},
          static_cast<Word>(transfer.other));
  }

  template <class T>
  void write_check(const Instruction& check) {
    CheckDetails details{check.density, check.part, check.count, 0, !check.lacks_value};
    for (int k = 0; k < kMaxDensityOperands; ++k) details.scalars |= sources_[k].is_scalar << k;
    write(check_handler<T>(info_of(check.density).operands[check.part].range), kMaxDensityOperands,
          details);
  }

  RegisterOperand result_;
  Sources sources_;
  RegisterCode& code_;
};

void encode_instruction(const Instruction& instruction, RegisterOperand result, Sources sources,
                        RegisterCode& code) {
  Encoder encoder(result, sources, code);
  instruction.type == DType::Float64 ? encoder.encode<double>(instruction)
                                     : encoder.encode<float>(instruction);
}

bool needs_vectors(const Instruction& instruction) {
  if (instruction.operation == Operation::Formula) {
    return !inlined_formula<float>(instruction.formula);
  }
  return instruction.operation == Operation::Term || instruction.operation == Operation::Density;
}

SmallVector<DensityTerm, 8> terms_of(Density density, bool is_backward) {
  SmallVector<DensityTerm, 8> terms;
  for (const TermBlock<float>& term : density_block<float>(density, is_backward).terms) {
    terms.push_back({term.a, term.b, term.slopes});
  }
  return terms;
}

}  // namespace

extern const RegisterMachine kRegisterMachine = {sizeof(Latest), needs_vectors, terms_of,
                                                 encode_instruction, run_code};

}  // namespace steppe::detail::cpu::STEPPE_SIMD
