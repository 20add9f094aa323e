#pragma once

#include <bit>
#include <cstdint>

namespace doppio::cuda::conv {

/// Divides non-negative ints by a number that the host knows, with a multiplication and a shift.
class Divider {
 public:
  explicit Divider(int divisor = 1)
      : divisor_(divisor),
        shift_(std::bit_width(divisor - 1U)),
        multiplier_((((uint64_t{1} << shift_) - divisor) << 32) / divisor + 1) {}

  __device__ int divisor() const { return divisor_; }

  /// Replaces `index` with the quotient and returns the remainder.
  __device__ int peel(int& index) const {
    const int whole = index;
    index = static_cast<int>((__umulhi(whole, multiplier_) + whole) >> shift_);
    return whole - index * divisor_;
  }

 private:
  int divisor_;
  uint32_t shift_;
  uint32_t multiplier_;
};

}  // namespace doppio::cuda::conv
