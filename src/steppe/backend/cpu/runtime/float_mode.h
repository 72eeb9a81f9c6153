#pragma once

#include <cstdint>

namespace steppe::detail::cpu {

// The thread's floating-point registers. Their clobbers keep loads and stores, and so the
// arithmetic between them, on their side of each access.
#if defined(__x86_64__)
enum class Flush : std::uint64_t { None = 0, Results = 0x8000, All = 0x8040 };  // FTZ, and DAZ
inline constexpr std::uint64_t kUnderflowFlag = 0x10, kSubnormalOperandFlag = 0x2;
inline std::uint64_t read_float_control() {
  unsigned bits = 0;
  asm volatile("stmxcsr %0" : "=m"(bits) : : "memory");
  return bits;
}
inline void write_float_control(std::uint64_t bits) {
  const auto word = static_cast<unsigned>(bits);
  asm volatile("ldmxcsr %0" : : "m"(word) : "memory");
}
// One register has both.
inline std::uint64_t read_float_status() { return read_float_control(); }
inline void write_float_status(std::uint64_t bits) { write_float_control(bits); }
#elif defined(__aarch64__)
enum class Flush : std::uint64_t { None = 0, Results = 1 << 24, All = Results };  // FZ covers both
inline constexpr std::uint64_t kUnderflowFlag = 0x8, kSubnormalOperandFlag = 0x80;
inline std::uint64_t read_float_control() {
  std::uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
inline void write_float_control(std::uint64_t bits) {
  asm volatile("msr fpcr, %0" : : "r"(bits) : "memory");
}
inline std::uint64_t read_float_status() {
  std::uint64_t bits = 0;
  asm volatile("mrs %0, fpsr" : "=r"(bits) : : "memory");
  return bits;
}
inline void write_float_status(std::uint64_t bits) {
  asm volatile("msr fpsr, %0" : : "r"(bits) : "memory");
}
#else
#error "steppe supports x86-64 and aarch64"
#endif

inline constexpr auto kFlushBits = static_cast<std::uint64_t>(Flush::All);
inline Flush flush_mode() { return Flush{read_float_control() & kFlushBits}; }
inline bool flushes_subnormals() { return flush_mode() != Flush::None; }

// Whether, since the flags were cleared, a result underflowed or an operand was subnormal. On x86
// an operand that is flushed raises no flag.
inline constexpr std::uint64_t kSubnormalFlags = kUnderflowFlag | kSubnormalOperandFlag;
inline bool met_subnormals() { return (read_float_status() & kSubnormalFlags) != 0; }
inline void clear_subnormal_flags() {
  const std::uint64_t status = read_float_status();
  if (status & kSubnormalFlags) write_float_status(status & ~kSubnormalFlags);
}

// Sets this thread's mode until the end of the scope, so that it never leaks into the caller.
class FlushScope {
 public:
  explicit FlushScope(bool flush) : FlushScope(flush ? Flush::All : Flush::None) {}
  explicit FlushScope(Flush mode) : previous_(read_float_control()) {
    const std::uint64_t wanted = (previous_ & ~kFlushBits) | static_cast<std::uint64_t>(mode);
    changed_ = wanted != previous_;
    if (changed_) write_float_control(wanted);
  }
  FlushScope(const FlushScope&) = delete;
  FlushScope& operator=(const FlushScope&) = delete;
  ~FlushScope() {
    if (changed_) write_float_control(previous_);
  }

 private:
  std::uint64_t previous_;
  bool changed_;
};

}  // namespace steppe::detail::cpu
