#include "backends/cpu/conv/routines.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "doppio/error.hpp"

namespace doppio::cpu {

// clang-format off
namespace baseline { extern const Routines kRoutines; }
namespace avx2 { extern const Routines kRoutines; }
namespace avx512 { extern const Routines kRoutines; }
namespace avx512_bf16 { extern const Bf16Routines kRoutines; }
namespace amx { extern const AmxRoutines kRoutines; }
// clang-format on

namespace {

Routines choose() {
  const char* variable = std::getenv("DOPPIO_ISA");
  const std::string_view cap = variable && *variable ? variable : "avx512";
  require(cap == "baseline" || cap == "avx2" || cap == "avx512", "DOPPIO_ISA is \"", cap,
          "\", but must be baseline, avx2 or avx512");
#ifdef __x86_64__
  if (cap == "avx512" && __builtin_cpu_supports("avx512f")) {
    Routines best = avx512::kRoutines;
    if (__builtin_cpu_supports("avx512bf16")) best.bf16 = &avx512_bf16::kRoutines;
    return best;
  }
  if (cap != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi")) {
    return avx2::kRoutines;
  }
#endif
  return baseline::kRoutines;
}

}  // namespace

const Routines& routines() {
  static const Routines chosen = choose();
  return chosen;
}

const AmxRoutines* amx_routines() {
#ifdef __x86_64__
  // ARCH_REQ_XCOMP_PERM, which Linux's headers have only from 5.16 on, and the registers' state.
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static const bool granted = routines().bf16 && __builtin_cpu_supports("amx-bf16") &&
                              syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  if (granted) return &amx::kRoutines;
#endif
  return nullptr;
}

}  // namespace doppio::cpu
