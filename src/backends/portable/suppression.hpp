#pragma once

#include "backends/portable/operands.hpp"
#include "math/boxes.hpp"

namespace doppio::portable {

/// Exact greedy suppression among one image's boxes of one class, by one team.
///
/// The candidates are sorted by score and taken 64 at a time. A bitmask of the overlaps within a
/// round settles its survivors, and these then strike out all later candidates in parallel.
struct Suppression {
  static constexpr int kRound = 64;

  struct alignas(8) Entry {
    float score;
    int box;  ///< Negative once the candidate is struck out.

    DOPPIO_INLINE bool beats(const Entry& other) const {
      return score > other.score || (score == other.score && box < other.box);
    }
  };

  /// What the team's members share. The entries follow it in memory.
  struct Scratch {
    uint64_t overlaps[kRound];  ///< Bit j of row i: the round's candidate i suppresses j > i.
    Corners survivors[kRound];
    int survivor_count;
    int count;
    int not_finite;  ///< How many scores are infinite or NaN.
  };

  static size_t scratch_bytes(int64_t boxes) { return sizeof(Scratch) + boxes * sizeof(Entry); }

  op::Suppress limits;
  const Corners* boxes;
  Scratch& scratch;
  Entry* entries = reinterpret_cast<Entry*>(&scratch + 1);

  template <class Team>
  DOPPIO_INLINE void collect(const Team& team, const float* scores, int count) const {
    team.for_each(1, [&](int /*only*/) { scratch.count = scratch.not_finite = 0; });
    team.for_each(count, [&](int box) {
      const float score = scores[box];
      if (score > limits.threshold) entries[team.increment(scratch.count)] = {score, box};
      if (!(score < kInfinity)) team.increment(scratch.not_finite);
    });
  }

  /// A bitonic network whose comparisons all point one way, so that any length will do.
  template <class Team>
  DOPPIO_INLINE void sort(const Team& team) const {
    const int count = scratch.count;
    for (int run = 2; run < 2 * count; run *= 2) {
      for (int gap = run / 2; gap > 0; gap /= 2) {
        team.for_each(count, [&](int i) {
          const int j = i ^ (gap == run / 2 ? run - 1 : gap);
          if (j < i || j >= count) return;
          const Entry a = entries[i], b = entries[j];
          if (b.beats(a)) {
            entries[i] = b;
            entries[j] = a;
          }
        });
      }
    }
  }

  /// Lists the best candidates in order.
  template <class Team>
  DOPPIO_INLINE void shortlist(const Team& team, const float* scores, int count) const {
    collect(team, scores, count);
    sort(team);
  }

  DOPPIO_INLINE int listed() const {
    return scratch.count < limits.most_candidates ? scratch.count : limits.most_candidates;
  }

  /// Calls `keep(entry)` for each survivor, best first.
  template <class Team, class Keep>
  DOPPIO_INLINE void select(const Team& team, const Keep& keep) const {
    if (limits.decay < 1) return team.for_each(1, [&](int /*only*/) { select_one_by_one(keep); });
    const int count = listed();
    for (int first = 0, kept = 0; first < count && kept < limits.enough; first += kRound) {
      const Entry* round = entries + first;
      const int size = count - first < kRound ? count - first : kRound;
      team.for_each(size, [&](int i) { scratch.overlaps[i] = overlaps_in(round, size, i); });
      team.for_each(1, [&](int /*only*/) {
        uint64_t struck = 0;
        int survivors = 0;
        for (int i = 0; i < size; ++i) {
          if (round[i].box < 0 || (struck >> i & 1) != 0) continue;
          struck |= scratch.overlaps[i];
          scratch.survivors[survivors++] = boxes[round[i].box];
          keep(round[i]);
        }
        scratch.survivor_count = survivors;
      });
      kept += scratch.survivor_count;
      team.for_each(count - first - size, [&](int i) { strike(entries[first + size + i]); });
    }
  }

  /// A limit that decays is not known until all earlier candidates are settled.
  template <class Keep>
  DOPPIO_INLINE void select_one_by_one(const Keep& keep) const {
    float limit = limits.overlap;
    for (int i = 0, kept = 0; i < listed(); ++i) {
      int j = 0;
      while (j < kept && !boxes[entries[j].box].overlaps(boxes[entries[i].box], limit)) ++j;
      if (j < kept) continue;
      keep(entries[kept++] = entries[i]);
      if (limit > 0.5f) limit *= limits.decay;
    }
  }

  DOPPIO_INLINE uint64_t overlaps_in(const Entry* round, int size, int i) const {
    uint64_t mask = 0;
    for (int j = i + 1; round[i].box >= 0 && j < size; ++j) {
      if (round[j].box >= 0 && boxes[round[i].box].overlaps(boxes[round[j].box], limits.overlap)) {
        mask |= uint64_t{1} << j;
      }
    }
    return mask;
  }

  DOPPIO_INLINE void strike(Entry& entry) const {
    if (entry.box < 0) return;
    const Corners box = boxes[entry.box];
    bool struck = false;
    for (int i = 0; i < scratch.survivor_count; ++i) {
      struck |= scratch.survivors[i].overlaps(box, limits.overlap);
    }
    if (struck) entry.box = -1;
  }
};

}  // namespace doppio::portable
