#pragma once

#include <vector>

#include "doppio/shape.hpp"
#include "math/portable.hpp"

namespace doppio {

/// The order of a tensor's axes in memory: as in its shape, or with axis 1 moved to the end.
enum class Layout : uint8_t { plain, channels_last };

/// Tensor cores want every pixel to start on 16 bytes, which is this many 16-bit channels.
inline constexpr int64_t kChannelVector = 8;

/// What is known of a value before it is computed. Ops set the shape; the planner sets the rest.
struct Tensor {
  Shape shape;
  Type type = Type::f32;
  Layout layout = Layout::plain;
  /// Channels-last only: elements from pixel to pixel, if that is more than the channel count.
  int64_t wider_pitch = 0;
  /// Depends on weights and constants alone.
  bool steady = false;

  int64_t pitch() const { return wider_pitch != 0 ? wider_pitch : shape[1]; }
  size_t bytes() const { return shape.count() * size_of(type); }
  /// Whether the elements lie as they would in `wanted`. Some shapes have both layouts at once.
  bool lies_as(Layout wanted) const;
  /// In elements, for each axis of the shape.
  std::vector<int64_t> strides() const;
};

/// Prints "1x16x208x208 f16 nhwc".
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace doppio
