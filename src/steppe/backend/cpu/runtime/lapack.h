#pragma once

#include <string>

// LAPACK, which is loaded on first use and keeps to the thread that calls it.
namespace steppe::detail::cpu {

// A file to try after the one that STEPPE_LAPACK names, and before the system's libraries.
void add_lapack_candidate(std::string path);

// A routine with Fortran's conventions and 32-bit integers. Throws if there is no library.
void* find_lapack_routine(const std::string& name);

}  // namespace steppe::detail::cpu
