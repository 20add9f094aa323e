#pragma once

#include "backends/cpu/conv/pass.hpp"

namespace doppio::cpu {

/// The offsets of a pass's output pixels, each pooling window's four in a row.
Offsets pixels(const Pass& pass, const Strides& strides);
/// The offsets of the pixels that it writes, which is after pooling.
Offsets output_pixels(const Pass& pass);

/// The input as a matrix, a patch to a row. Where windows overhang it, this views a padded copy.
class Patches {
 public:
  explicit Patches(const Pass& pass);

  size_t workspace() const { return copied_ ? pass_.batch * strides_.image * sizeof(float) : 0; }

  Offsets corners() const;
  /// From a patch's corner to its elements, in the filter's order.
  Offsets elements() const;
  /// Returns the address that the offsets count from.
  const float* prepare(const float* x, float* workspace) const;
  /// The same for some lines of one image's output, on this thread. It copies to `scratch_for`
  /// them.
  const float* prepare(const float* x, Lines lines, float* scratch) const;
  /// In floats.
  int64_t scratch_for(Lines lines) const;

 private:
  Lines copied_under(Lines lines) const;
  void copy_line(const float* x, int64_t line, float* copy) const;

  Pass pass_;
  Strides strides_;
  bool copied_;
};

}  // namespace doppio::cpu
