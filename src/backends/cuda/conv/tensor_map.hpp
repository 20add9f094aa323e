// Descriptions of 16-bit tensors for the copy engine.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "math/window.hpp"

namespace doppio::cuda::conv {

/// A dense array of pixels, `pitch` elements apart. Its start and its pitch are multiples of 16
/// bytes.
struct Pixels {
  int channels, cols, rows, images;
  int pitch;
};

inline constexpr int kMaxBoxSide = 256;
inline constexpr int kMaxCopiedWindows = 1024;

/// For copy_box. `box` is innermost first. Swizzled boxes have 16, 32 or 64 channels.
CUtensorMap box_map(const void* data, const Pixels& pixels, std::array<int, 3> box, bool swizzled);

/// Whether im2col_map can describe this sweep, and copy_im2col reach `beyond` its last tap.
bool fits_im2col(const Sweep& sweep, int beyond = 0);

/// For copy_im2col, which will copy 64 swizzled channels from each of `windows` windows.
CUtensorMap im2col_map(const void* data, const Pixels& pixels, const Sweep& rows, const Sweep& cols,
                       int windows);

}  // namespace doppio::cuda::conv
