#pragma once

#include <cstdint>
#include <vector>

namespace doppio::cpu {

/// The offsets that a nest of strided loops visits, in order. Two of them make a matrix out of any
/// tensor without copying it: element (i, j) lies at rows[i] + cols[j].
class Offsets {
 public:
  struct Loop {
    int64_t extent, stride;
  };

  Offsets() = default;
  /// The outermost loop comes first.
  explicit Offsets(const std::vector<Loop>& loops);
  Offsets(int64_t extent, int64_t stride) : Offsets(std::vector<Loop>{{extent, stride}}) {}

  int64_t size() const { return static_cast<int64_t>(outer_.size() * inner_.size()); }

  /// Whether they are 0, 1, 2 and so on.
  bool is_dense() const { return dense_; }

  /// Whether they are 0, `stride`, twice that and so on, and many.
  bool is_spaced_by(int64_t stride) const { return !ramp_.empty() && ramp_[1] == stride; }

  /// Returns `count` offsets from `first` on, in `buffer` unless they are stored already.
  const int64_t* list(int64_t first, int64_t count, int64_t* buffer) const;
  /// The same for at most kRamp offsets, which count from `base`. That may move, so that evenly
  /// spaced offsets can all come from one table.
  template <class T>
  const int64_t* list(int64_t first, int64_t count, int64_t* buffer, T*& base) const {
    if (ramp_.empty()) return list(first, count, buffer);
    base += first * ramp_[1];
    return ramp_.data();
  }

  static constexpr int kRamp = 288;

 private:
  // Offset i is outer_[i / n] + inner_[i % n], so a million pixels need two short tables.
  std::vector<int64_t> outer_{0}, inner_{0};
  std::vector<int64_t> ramp_;  // Empty unless it is of use.
  bool dense_ = true;
};

/// 0, stride, 2 * stride and so on.
std::vector<int64_t> progression(int64_t count, int64_t stride);

}  // namespace doppio::cpu
