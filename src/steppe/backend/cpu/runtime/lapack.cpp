#include "steppe/backend/cpu/runtime/lapack.h"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "steppe/core/error.h"

namespace steppe::detail::cpu {
namespace {

std::mutex lapack_candidates_mutex;

std::vector<std::string>& lapack_candidates() {
  static std::vector<std::string> paths;
  return paths;
}

// SciPy's build of OpenBLAS puts a prefix on every name.
void* lapack_symbol(void* library, const std::string& name) {
  void* const prefixed = dlsym(library, ("scipy_" + name).c_str());
  return prefixed ? prefixed : dlsym(library, name.c_str());
}

void* open_lapack() {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  if (const char* chosen = std::getenv("STEPPE_LAPACK"); chosen && *chosen) {
    if (void* library = dlopen(chosen, kFlags)) return library;
    fail("linalg: cannot load the library that STEPPE_LAPACK names: ", dlerror());
  }
  const std::lock_guard lock(lapack_candidates_mutex);
  for (const std::string& path : lapack_candidates()) {
    if (void* library = dlopen(path.c_str(), kFlags)) return library;
  }
  for (const char* name : {"libopenblas.so.0", "liblapack.so.3"}) {
    if (void* library = dlopen(name, kFlags)) return library;
  }
  fail(
      "linalg: this factorisation needs LAPACK, and none was found. Install the Python package "
      "scipy-openblas32 or the system's OpenBLAS, or set STEPPE_LAPACK to a library's path");
}

// OpenBLAS's own pool would spin against ours, and its results would depend on the pool's size. Its
// OpenMP build has no pool of its own, and there the setting would change ours.
void* on_one_thread(void* library) {
  constexpr int kOwnPool = 1;
  const auto kind = reinterpret_cast<int (*)()>(lapack_symbol(library, "openblas_get_parallel"));
  const auto set =
      reinterpret_cast<void (*)(int)>(lapack_symbol(library, "openblas_set_num_threads"));
  if (kind && set && kind() == kOwnPool) set(1);
  return library;
}

}  // namespace

void add_lapack_candidate(std::string path) {
  const std::lock_guard lock(lapack_candidates_mutex);
  lapack_candidates().push_back(std::move(path));
}

void* find_lapack_routine(const std::string& name) {
  static void* const library = on_one_thread(open_lapack());
  void* const routine = lapack_symbol(library, name + "_");
  if (!routine) fail("linalg: the LAPACK library that was loaded has no routine ", name);
  return routine;
}

}  // namespace steppe::detail::cpu
