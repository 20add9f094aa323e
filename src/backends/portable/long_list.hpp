#pragma once

#include "backends/portable/suppression.hpp"

namespace doppio::portable {

/// The same result as Suppression's, for a few lists that are too long for one team.
///
/// Steps that are independent of each other sort the candidates, by counting the better ones, and
/// make a bitmask for each of the better ones that it overlaps. A team then only has to combine
/// those bitmasks.
class LongList {
 public:
  /// How many steps share the comparisons of one candidate.
  static constexpr int kShares = 32;

  struct Rank {
    int better = 0;
    DOPPIO_INLINE void merge(Rank other) { better += other.better; }
  };

  static bool suits(const op::Suppress& limits, int64_t lists, int64_t boxes) {
    constexpr int64_t kShortest = 2048, kMostComparisons = int64_t{1} << 30;
    return limits.decay >= 1 && std::min<int64_t>(boxes, limits.most_candidates) >= kShortest &&
           boxes <= kMostComparisons / boxes / lists;
  }
  static size_t scratch_bytes(const op::Suppress& limits, int64_t boxes) {
    const int64_t places = capacity(limits, static_cast<int>(boxes));
    return round_up(Suppression::scratch_bytes(boxes), alignof(Round)) + sizeof(Round) +
           places * (sizeof(Box) + sizeof(Entry)) + (places + 1) * (places / kBits) * sizeof(Word);
  }

  /// Its memory follows that of `list`, which has collected the candidates.
  DOPPIO_INLINE LongList(const Suppression& list, int boxes)
      : list_(list),
        places_(capacity(list.limits, boxes)),
        round_(*reinterpret_cast<Round*>(
            round_up(reinterpret_cast<uintptr_t>(list.entries + boxes), alignof(Round)))) {}

  DOPPIO_INLINE Rank count_better(int entry, int share) const {
    const int count = list_.scratch.count;
    if (entry >= count) return {};
    const Entry own = list_.entries[entry];
    Rank rank;
    for (int i = share; i < count; i += kShares) rank.better += list_.entries[i].beats(own) ? 1 : 0;
    return rank;
  }

  DOPPIO_INLINE void place(int entry, Rank rank) const {
    if (entry >= list_.scratch.count || rank.better >= list_.listed()) return;
    sorted_[rank.better] = list_.entries[entry];
    boxes_[rank.better] = {list_.boxes[list_.entries[entry].box]};
  }

  DOPPIO_INLINE void mark_overlaps(int rank, int share) const {
    if (rank >= list_.listed()) return;
    const Box own = boxes_[rank];
    for (int word = share; word <= rank / kBits; word += kShares) {
      Word mask = 0;
      DOPPIO_UNROLL
      for (int bit = 0; bit < kBits; ++bit) {
        const Box other = boxes_[word * kBits + bit < rank ? word * kBits + bit : rank];
        if (other.overlaps(own, list_.limits.overlap)) mask |= Word{1} << bit;
      }
      overlaps(rank, word) = word < rank / kBits ? mask : mask & ((Word{1} << rank % kBits) - 1);
    }
  }

  /// Calls `keep(entry)` for each survivor, in any order.
  template <class Team, class Keep>
  DOPPIO_INLINE void select(const Team& team, const Keep& keep) const {
    const int count = list_.listed();
    for (int first = 0; first < count; first += kRound) {
      settle(team, first, count - first < kRound ? count - first : kRound);
    }
    team.for_each(count, [&](int rank) {
      if ((survivors_[rank / kBits] >> rank % kBits & 1) != 0) keep(sorted_[rank]);
    });
  }

 private:
  using Entry = Suppression::Entry;
  using Word = uint32_t;
  struct alignas(16) Box : Corners {};

  static constexpr int kBits = 32;
  static constexpr int kRound = 512;

  struct alignas(16) Round {
    uint8_t is_free[kRound];   ///< No survivor of an earlier round overlaps it.
    uint8_t survives[kRound];  ///< The present guess.
    int changes;
  };

  DOPPIO_INLINE static int capacity(const op::Suppress& limits, int boxes) {
    return round_up(boxes < limits.most_candidates ? boxes : limits.most_candidates, 4 * kBits);
  }

  DOPPIO_INLINE Word& overlaps(int rank, int word) const {
    return masks_[int64_t{word} * places_ + rank];
  }

  DOPPIO_INLINE bool is_struck(int rank, int first_word, int end_word) const {
    Word hits = 0;
#ifdef __CUDACC__
#pragma unroll 16
#endif
    for (int word = first_word; word < end_word; ++word) {
      hits |= overlaps(rank, word) & survivors_[word];
    }
    return hits != 0;
  }

  /// Guesses the round's survivors from the last guess until nothing changes. Each guess is right
  /// for at least one more candidate, and usually for far more.
  template <class Team>
  DOPPIO_INLINE void settle(const Team& team, int first, int size) const {
    const int first_word = first / kBits;
    team.for_each(kRound, [&](int i) {
      round_.survives[i] = round_.is_free[i] = i < size && !is_struck(first + i, 0, first_word);
      if (i == 0) round_.changes = 0;
    });
    for (int seen = -1; round_.changes != seen;) {
      seen = round_.changes;
      team.for_each(ceil_div(size, kBits), [&](int word) {
        Word bits = 0;
        DOPPIO_UNROLL
        for (int bit = 0; bit < kBits; ++bit) {
          bits |= Word{round_.survives[word * kBits + bit]} << bit;
        }
        survivors_[first_word + word] = bits;
      });
      team.for_each(size, [&](int i) {
        const bool survives =
            round_.is_free[i] != 0 && !is_struck(first + i, first_word, (first + i) / kBits + 1);
        if (survives != (round_.survives[i] != 0)) team.increment(round_.changes);
        round_.survives[i] = survives;
      });
    }
    // Nobody may start the next round while another still looks at this one's changes.
    team.for_each(0, [](int /*none*/) {});
  }

  Suppression list_;
  int places_;
  Round& round_;
  Box* boxes_ = reinterpret_cast<Box*>(&round_ + 1);
  Entry* sorted_ = reinterpret_cast<Entry*>(boxes_ + places_);
  Word* survivors_ = reinterpret_cast<Word*>(sorted_ + places_);
  Word* masks_ = survivors_ + places_ / kBits;
};

}  // namespace doppio::portable
