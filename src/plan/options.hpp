#pragma once

#include <string>

#include "doppio/device.hpp"
#include "math/portable.hpp"

namespace doppio {

struct PlanOptions {
  Precision precision = Precision::fp32;
  /// Without it every op runs its portable kernel, in memory of its own.
  bool optimize = true;
  /// Times the kernels of tasks that the cache does not know.
  bool tune = false;
  std::string cache_folder;  ///< Empty for none.
  /// Takes the first kernel that sums in a fixed order, whatever timings say.
  bool deterministic = false;
};

/// The type of a GPU's images.
inline Type narrow_type(Precision precision) {
  if (precision == Precision::fp16) return Type::f16;
  return precision == Precision::bf16 ? Type::bf16 : Type::f32;
}

}  // namespace doppio
