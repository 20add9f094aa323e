#pragma once

#include <cublasLt.h>

#include "core/installation.hpp"
#include "doppio/error.hpp"

namespace doppio::cuda {

/// The address of one of cuBLASLt's functions, for which the library is loaded. It is not linked,
/// since many nets never use it, and loading it takes 50 ms, or ten times that from the disk.
inline void* cublas_symbol(const char* name) {
  return plugin_symbol(text("libcublasLt.so.", CUBLAS_VER_MAJOR).c_str(), name);
}

/// The function `cublasLt##name`, looked up once.
#define DOPPIO_CUBLAS(name)                                       \
  [] {                                                            \
    static void* const address = cublas_symbol("cublasLt" #name); \
    return reinterpret_cast<decltype(&cublasLt##name)>(address);  \
  }()

}  // namespace doppio::cuda
