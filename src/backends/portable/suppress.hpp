#pragma once

#include "backends/portable/long_list.hpp"

// The ops that suppress boxes.
namespace doppio::portable {

/// The operands of a Suppress or a BestBoxes. A job is one class in one image.
template <class Executor>
struct BoxLists {
  BoxLists(const op::Suppress& limits, const Operands& io)
      : limits(limits),
        classes(static_cast<int>(io.input(1).shape[1])),
        count(static_cast<int>(io.input(1).shape[2])),
        jobs(io.input(1).shape.count(0, 2)),
        jobs_per_list(io.input(0).shape.rank() == 4 ? 1 : classes),
        boxes(io.launch.in<Corners>(0)),
        scores(io.launch.in<float>(1)),
        scratch(static_cast<std::byte*>(io.launch.workspace)),
        scratch_bytes(job_bytes(limits, io.input(1).shape)),
        is_long(are_long(limits, io.input(1).shape)) {}

  static bool are_long(const op::Suppress& limits, const Shape& scores) {
    return Executor::kTeamsAreSlow && LongList::suits(limits, scores.count(0, 2), scores[2]);
  }
  static size_t job_bytes(const op::Suppress& limits, const Shape& scores) {
    return are_long(limits, scores) ? LongList::scratch_bytes(limits, scores[2])
                                    : Suppression::scratch_bytes(scores[2]);
  }

  DOPPIO_INLINE const Corners* boxes_of(int64_t job) const {
    return boxes + job / jobs_per_list * count;
  }
  DOPPIO_INLINE Suppression suppression(int64_t job) const {
    return {limits, boxes_of(job),
            *reinterpret_cast<Suppression::Scratch*>(scratch + job * scratch_bytes)};
  }

  DOPPIO_INLINE bool is_background(int64_t job) const { return job % classes == limits.background; }
  DOPPIO_INLINE LongList long_list(int64_t job) const { return {suppression(job), count}; }

  /// Calls `keep(entry)` for each of the job's survivors. Returns whether all scores were finite.
  template <class Team, class Keep>
  DOPPIO_INLINE bool suppress(const Team& team, int64_t job, const Keep& keep) const {
    if (is_background(job)) return true;
    const Suppression own = suppression(job);
    if (is_long) {
      long_list(job).select(team, keep);
    } else {
      own.shortlist(team, scores + job * count, count);
      own.select(team, keep);
    }
    return own.scratch.not_finite == 0;
  }

  op::Suppress limits;
  int classes, count;
  int64_t jobs, jobs_per_list;
  const Corners* boxes;
  const float* scores;
  std::byte* scratch;
  size_t scratch_bytes;
  bool is_long;
};

/// Does for long lists what needs no team.
template <class Executor>
void prepare(const Executor& executor, const BoxLists<Executor>& all) {
  if (!all.is_long) return;
  using Team = typename Executor::Team;
  executor.for_each_team(all.jobs, [=] DOPPIO_BODY(const Team& team, int64_t job) {
    all.suppression(job).collect(team, all.scores + job * all.count,
                                 all.is_background(job) ? 0 : all.count);
  });
  const Divisor by_count(all.count), by_jobs(all.jobs);
  executor.template reduce<LongList::Rank>(
      LongList::kShares, all.jobs * all.count, true,
      [=] DOPPIO_BODY(int64_t share, int64_t job) {
        const auto entry = static_cast<int>(by_count.take_from(job));
        return all.long_list(job).count_better(entry, static_cast<int>(share));
      },
      [=] DOPPIO_BODY(int64_t job, const LongList::Rank& rank) {
        const auto entry = static_cast<int>(by_count.take_from(job));
        all.long_list(job).place(entry, rank);
      });
  executor.for_each(LongList::kShares * all.jobs * all.count, [=] DOPPIO_BODY(int64_t step) {
    const auto rank = static_cast<int>(by_count.take_from(step));
    const int64_t job = by_jobs.take_from(step);
    all.long_list(job).mark_overlaps(rank, static_cast<int>(step));
  });
}

template <class Executor>
void run(const Executor& executor, const op::Suppress& limits, const Operands& io) {
  const BoxLists<Executor> all(limits, io);
  const auto* photos = io.launch.in<Placement>(2);
  auto* header = io.launch.out<FoundHeader>();
  auto* list = reinterpret_cast<Found*>(header + 1);
  const auto capacity =
      static_cast<int64_t>((io.output().bytes() - sizeof(FoundHeader)) / sizeof(Found));

  executor.for_each(1, [=] DOPPIO_BODY(int64_t /*only*/) { *header = {}; });
  prepare(executor, all);
  using Team = typename Executor::Team;
  executor.for_each_team(all.jobs, [=] DOPPIO_BODY(const Team& team, int64_t job) {
    const int image = static_cast<int>(job / all.classes),
              label = static_cast<int>(job % all.classes);
    if (!photos[image].pixels) return;
    const bool finite = all.suppress(team, job, [&](const Suppression::Entry& entry) {
      const int place = team.increment(header->count);
      if (place >= capacity) return;
      list[place] = {image, label, entry.box, entry.score,
                     photos[image].to_photo(all.boxes_of(job)[entry.box])};
    });
    if (!finite) team.increment(header->not_finite);
  });
}

/// The workspace has the jobs' scratch memory, and then the scores that survive. To rank an image's
/// survivors, one team takes over the scratch memory of all its classes.
template <class Executor>
void run(const Executor& executor, const op::BestBoxes& best, const Operands& io) {
  constexpr int kRow = 7;
  const BoxLists<Executor> all(best.limits, io);
  const int most = static_cast<int>(io.output().shape[1]), per_image = all.classes * all.count;
  auto* surviving = reinterpret_cast<float*>(all.scratch + all.jobs * all.scratch_bytes);
  auto* rows = io.launch.out<float>();

  prepare(executor, all);
  using Team = typename Executor::Team;
  executor.for_each_team(all.jobs, [=] DOPPIO_BODY(const Team& team, int64_t job) {
    float* scores = surviving + job * all.count;
    team.for_each(all.count, [&](int box) { scores[box] = -kInfinity; });
    all.suppress(team, job,
                 [&](const Suppression::Entry& entry) { scores[entry.box] = entry.score; });
  });
  executor.for_each_team(all.jobs / all.classes, [=] DOPPIO_BODY(const Team& team, int64_t image) {
    Suppression ranking = all.suppression(image * all.classes);
    ranking.limits.most_candidates = most;
    ranking.shortlist(team, surviving + image * per_image, per_image);
    const int found = ranking.listed();
    team.for_each(most, [&](int i) {
      int place = i;
      Lanes<kRow> row = Lanes<kRow>::all(-1);
      if (i < found) {
        const Suppression::Entry entry = ranking.entries[i];
        const int label = entry.box / all.count;
        place = 0;
        for (int j = 0; j < found; ++j)
          place += ranking.entries[j].box / all.count < label + (j < i);
        const Corners box = all.boxes_of(image * all.classes + label)[entry.box % all.count];
        row = {{0, static_cast<float>(label), entry.score, box.x1, box.y1, box.x2, box.y2}};
      }
      row[0] = static_cast<float>(image);
      for (int k = 0; k < kRow; ++k) rows[(image * most + place) * kRow + k] = row[k];
    });
  });
}

}  // namespace doppio::portable
