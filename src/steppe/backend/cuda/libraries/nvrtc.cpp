// Compiles generated source. NVRTC has no files and no standard library, so both come as text.
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "steppe/backend/cuda/libraries/libraries.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {
namespace {

struct Header {
  const char *name, *text;
};

constexpr Header kHeaders[] = {
#include "embedded_headers.inc"
    {"steppe/backend/cuda/kernels/device.h", R"(#pragma once
#include <cstdint>
#define STEPPE_DEVICE __device__ __forceinline__
)"},
    {"cstdint", R"(#pragma once
namespace std {
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint64_t = unsigned long long;
}
)"},
    {"type_traits", R"(#pragma once
namespace std {
template <class A, class B> inline constexpr bool is_same_v = false;
template <class A> inline constexpr bool is_same_v<A, A> = true;
template <class T>
inline constexpr bool is_floating_point_v = is_same_v<T, float> || is_same_v<T, double>;
template <bool, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool kIf, class A, class B> using conditional_t = typename conditional<kIf, A, B>::type;
}
)"},
    {"cmath", R"(#pragma once
#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FC00000)
namespace std {
using ::acos, ::asin, ::atan2, ::ceil, ::copysign, ::cos, ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::fabs,
    ::floor, ::fma, ::fmod, ::log, ::log10, ::log1p, ::log2, ::pow, ::rint, ::sin, ::sqrt, ::tanh,
    ::trunc;
}
static_assert(sizeof(std::exp(1.0F)) == 4 && sizeof(std::pow(1.0F, 1.0F)) == 4);
)"},
};

void check_nvrtc(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail("compile: NVRTC failed: ", nvrtcGetErrorString(status));
}

struct DestroyProgram {
  void operator()(nvrtcProgram program) const { static_cast<void>(nvrtcDestroyProgram(&program)); }
};

// NVRTC opens this library by its bare name, which fails unless the toolkit is on the loader's path
// or the library is loaded already. If it is not beside NVRTC, NVRTC's own search decides.
void load_builtins() {
  int major = 0, minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  Dl_info nvrtc{};
  if (!dladdr(reinterpret_cast<void*>(&nvrtcVersion), &nvrtc)) return;
  const std::string own = nvrtc.dli_fname, folder = own.substr(0, own.rfind('/') + 1);
  dlopen(join({folder, "libnvrtc-builtins.so.", major, ".", minor}).c_str(), RTLD_LAZY);
}

int newest_known_up_to(int architecture) {
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check_nvrtc(nvrtcGetSupportedArchs(known.data()));
  const auto later = std::upper_bound(known.begin(), known.end(), architecture);
  return later == known.begin() ? architecture : later[-1];
}

}  // namespace

std::string compile_code(const std::string& source, int architecture) {
  static std::once_flag loaded;
  std::call_once(loaded, load_builtins);
  constexpr int kCount = std::size(kHeaders);
  const char *names[kCount], *texts[kCount];
  for (int i = 0; i < kCount; ++i) names[i] = kHeaders[i].name, texts[i] = kHeaders[i].text;
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, source.c_str(), "chain.cu", kCount, texts, names));
  const std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, DestroyProgram> owner(program);

  const int known = newest_known_up_to(architecture);
  const bool is_native = known == architecture;
  const std::string target = join({"--gpu-architecture=", is_native ? "sm_" : "compute_", known});
  // As in the other kernels, a multiplication and an addition fuse only where the source says so.
  const char* options[] = {target.c_str(), "--std=c++20", "--fmad=false",
                           "--device-as-default-execution-space"};
  std::size_t bytes = 0;
  if (nvrtcCompileProgram(program, std::size(options), options) != NVRTC_SUCCESS) {
    check_nvrtc(nvrtcGetProgramLogSize(program, &bytes));
    std::string log(bytes, '\0');
    check_nvrtc(nvrtcGetProgramLog(program, log.data()));
    fail("compile: NVRTC refused a fused kernel: ", log.c_str());
  }
  check_nvrtc((is_native ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &bytes));
  std::string code(bytes, '\0');
  check_nvrtc((is_native ? nvrtcGetCUBIN : nvrtcGetPTX)(program, code.data()));
  return code;
}

}  // namespace steppe::detail::gpu
