// The register machine: its handlers, and the choice of one for each instruction.
#include <algorithm>
#include <bit>

#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/registers/density_handlers.h"
#include "steppe/backend/math/formulas.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using namespace threaded;

const Word* run_pause(const Word* code, std::byte* registers, Latest latest) {
  Vec<double>(latest).store(register_at<double>(registers, 0));
  return code + kSources;
}

const Word* run_stop(const Word* code, std::byte* registers, Latest latest) {
  run_pause(code, registers, latest);
  return nullptr;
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

// A recurrence waits for each result, and a formula's care for special values takes longer than its
// arithmetic. These leave that care to a branch, which the CPU predicts.
template <Formula formula>
struct QuickBody : math::Body<formula> {};

// The plain formula gives a NaN wherever the weight's zero counts.
template <Formula kWeighted, Formula kPlain>
struct WeightedBody {
  template <class V>
  static HWY_INLINE V apply(V weight, V x) {
    const V plain = math::Body<kPlain>::apply(weight, x);
    return HWY_LIKELY(all(plain == plain)) ? plain : math::Body<kWeighted>::apply(weight, x);
  }
};

template <>
struct QuickBody<Formula::weighted_mul> : WeightedBody<Formula::weighted_mul, Formula::mul> {};
template <>
struct QuickBody<Formula::weighted_div> : WeightedBody<Formula::weighted_div, Formula::div> {};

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
  case Formula::name: return body_handler<T, QuickBody<Formula::name>, arity_of(Formula::name)>;
    STEPPE_INLINED_FORMULAS(STEPPE_CASE)
#undef STEPPE_CASE
    default: return nullptr;
  }
}

#undef STEPPE_INLINED_FORMULAS

template <class T>
const Word* run_formula_block(const Word* code, std::byte* registers, Latest /*latest*/) {
  constexpr int kDetails = kSources + kMaxArity;
  {  // the array must be dead for a tail call
    const void* in[] = {registers + code[kSources], registers + code[kSources + 1],
                        registers + code[kSources + 2]};
    read_as<BlockKernel>(code + kDetails)(registers + code[kResult], in, kLanes<T>);
  }
  return go_on_from_result<T>(code, kDetails + kWordsOf<BlockKernel>, registers);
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
