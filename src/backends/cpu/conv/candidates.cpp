#include "backends/cpu/conv/candidates.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "backends/cpu/conv/amx.hpp"
#include "backends/cpu/conv/bf16.hpp"
#include "backends/cpu/conv/depthwise.hpp"
#include "backends/cpu/conv/direct.hpp"
#include "backends/cpu/conv/tiling.hpp"
#include "backends/cpu/conv/wide_gradient.hpp"
#include "backends/cpu/conv/winograd.hpp"

namespace doppio::cpu {
namespace {

/// A transformed filter larger than this is not on offer, however fast it would be.
constexpr double kMaxPackedBytes = 64 << 20;
/// One larger than this waits for the tuner: mapping and filling its memory takes as long as it
/// saves in dozens of runs, and a net that is not tuned may run only once.
constexpr double kMaxUntunedBytes = 16 << 20;

/// Estimates of the work, in cycles of a core that does two vector multiply-adds in each. They only
/// have to put the candidates in order.
class Estimates {
 public:
  explicit Estimates(const Pass& pass)
      : pass_(pass),
        inputs_(pass.group_inputs()),
        in_vectors_(ceil_div(pass.group_inputs(), routines().lanes)),
        out_vectors_(ceil_div(pass.group_outputs(), routines().lanes)) {}

  double direct() const {
    const double per_pixel = out_vectors_ * (0.53 * inputs_ * pass_.window.taps() + 4);
    return pass_.batch * pass_.window.out_pixels() * per_pixel;
  }

  double bf16() const {
    return bf16_share() * direct() + 3 * in_vectors_ * pass_.batch * pass_.window.in_pixels();
  }

  double amx() const {
    const Sweep& cols = pass_.window.cols;
    const int joined = pass_.groups == 1 && cols.dilation == 1 ? cols.size : 1;
    const double runs = std::ceil(joined * inputs_ / 16) * pass_.window.taps() / joined;
    const double per_pixel = std::ceil(runs / 2) * (3 + 1.5 * out_vectors_) + 6 * out_vectors_;
    return round_up(pass_.batch * pass_.window.out_pixels(), kAmxSide) * per_pixel;
  }

  double winograd(const Winograd& algorithm, WinogradOptions options) const {
    const double tiles = Tiling(pass_, algorithm).count(),
                 blocks = std::ceil(tiles / options.block);
    const double arithmetic = tile_work(algorithm, options.bf16 ? bf16_share() : 1);
    const double vectors = filter_vectors(algorithm) / (options.bf16 ? 2 : 1);
    if (!options.packed) return arithmetic + 5 * blocks * vectors;
    const double fetching = (packed_bytes(algorithm) > 1 << 20 ? 9 : 1) * blocks * vectors;
    return std::max(arithmetic, fetching) + 0.1 * std::min(arithmetic, fetching) +
           (pass_.constant_filter ? 0 : 14 * vectors);
  }

  double winograd_gradient(const Winograd& algorithm) const {
    return 1.15 * tile_work(algorithm) + 8 * filter_vectors(algorithm);
  }

  double packed_bytes(const Winograd& algorithm) const {
    return pass_.groups * filter_vectors(algorithm) * routines().lanes * sizeof(float);
  }

 private:
  /// AMD's cores multiply a pair as fast as a float. Intel's take at least twice as long.
  static double bf16_share() {
#ifdef __x86_64__
    if (__builtin_cpu_is("amd")) return 0.55;
#endif
    return 1.2;
  }

  double filter_vectors(const Winograd& algorithm) const {
    return pass_.window.depth.size * algorithm.points() * inputs_ * out_vectors_;
  }
  double tile_work(const Winograd& algorithm, double share = 1) const {
    const double per_point =
        0.52 * share * inputs_ * out_vectors_ + 5 * in_vectors_ + 4 * out_vectors_ + 4;
    const double sheets = pass_.window.depth.size;
    return Tiling(pass_, algorithm).count() * sheets * algorithm.points() * per_point;
  }

  const Pass& pass_;
  const double inputs_, in_vectors_, out_vectors_;
};

/// Collects candidates, and lists those that have a chance, the most promising first.
class Ranking {
 public:
  void add(Candidate candidate, double estimate, bool may_run_untuned = true) {
    entries_.push_back({std::move(candidate), estimate, may_run_untuned});
  }

  Candidates list() {
    std::ranges::stable_sort(entries_, {}, &Entry::estimate);
    const auto first = std::ranges::find(entries_, true, &Entry::may_run_untuned);
    const double cutoff = 1.3 * first->estimate;
    std::rotate(entries_.begin(), first, first + 1);
    Candidates candidates;
    for (Entry& entry : entries_) {
      if (entry.estimate <= cutoff) candidates.push_back(std::move(entry.candidate));
    }
    return candidates;
  }

 private:
  struct Entry {
    Candidate candidate;
    double estimate;
    bool may_run_untuned;
  };
  std::vector<Entry> entries_;
};

std::vector<const Winograd*> winograds_for(const Pass& pass) {
  std::vector<const Winograd*> suitable;
  for (const Winograd& algorithm : std::span(routines().winograds, kWinogradCount)) {
    if (suits_winograd(pass, algorithm)) suitable.push_back(&algorithm);
  }
  return suitable;
}

std::string name_of(const Winograd& algorithm, const char* suffix = "") {
  std::ostringstream name;
  name << "winograd" << algorithm.tile << 'x' << algorithm.tile << suffix;
  return name.str();
}

Division division_for(const Pass& pass) {
  return likely_division(pass.batch * pass.window.out_pixels(), pass.group_outputs());
}

void add_direct(const std::vector<Pass>& passes, Ranking& ranking) {
  const Pass& pass = passes.front();
  const Division likely = division_for(pass);
  // Dividing few channels among many pixels may win a timing on its own, where every core holds
  // the input. In a net, each would have to fetch it from the others.
  const bool has_choice = pass.out_channels > routines().panel &&
                          pass.batch * pass.window.out_pixels() < 2 * pass.out_channels;
  for (const Division division : {Division::rows, Division::cols}) {
    if (division != likely && !has_choice) continue;
    const auto build = [=] {
      std::vector<Kernel> kernels;
      for (const Pass& each : passes) kernels.push_back(direct_convolution(each, division));
      return in_sequence(std::move(kernels));
    };
    ranking.add({division == Division::rows ? "direct" : "direct_by_channels", build},
                Estimates(pass).direct() * (division == likely ? 1 : 1.01));
  }
}

void add_winograd(const Pass& pass, Ranking& ranking) {
  const Estimates estimates(pass);
  for (const Winograd* algorithm : winograds_for(pass)) {
    const auto add = [&](const char* suffix, bool packed, bool bf16) {
      const double bytes = packed ? estimates.packed_bytes(*algorithm) / (bf16 ? 2 : 1) : 0;
      if (bytes > kMaxPackedBytes) return;
      // Small blocks stay in the cache, but a large filter is best read, or transformed, seldom.
      const WinogradOptions options{!packed ? 128 : bytes < 400 << 10 ? 24 : 64, packed, bf16};
      ranking.add({name_of(*algorithm, suffix),
                   [=] { return winograd_convolution(pass, *algorithm, options); }},
                  estimates.winograd(*algorithm, options), bytes <= kMaxUntunedBytes);
    };
    add("", true, false);
    add("_streamed", false, false);
    // The transforms of larger tiles would magnify the rounding too much.
    if (suits_bf16(pass) && algorithm->points() == 16) add("_bf16", true, true);
  }
}

Candidates offer(const std::vector<Pass>& passes) {
  if (std::ranges::all_of(passes, suits_depthwise)) {
    return {{"depthwise", [=] { return depthwise_convolution(passes); }}};
  }
  Ranking ranking;
  add_direct(passes, ranking);
  if (const Pass& pass = passes.front(); suits_bf16(pass)) {
    ranking.add({"direct_bf16", [=] { return bf16_convolution(pass, division_for(pass)); }},
                Estimates(pass).bf16());
  }
  if (const Pass& pass = passes.front(); suits_amx(pass)) {
    ranking.add({"amx", [=] { return amx_convolution(pass); }}, Estimates(pass).amx());
  }
  if (passes.size() == 1) add_winograd(passes.front(), ranking);
  return ranking.list();
}

}  // namespace

Candidates convolutions(const ConvProblem& problem) { return offer({forward_pass(problem)}); }

Candidates data_gradients(const ConvProblem& problem) {
  return offer(data_gradient_passes(problem));
}

Candidates filter_gradients(const ConvProblem& problem) {
  const Pass pass = forward_pass(problem);
  if (suits_depthwise(pass))
    return {{"depthwise", [=] { return depthwise_filter_gradient(pass); }}};
  const Estimates estimates(pass);
  Ranking ranking;
  ranking.add({"direct", [=] { return direct_filter_gradient(pass); }}, 1.1 * estimates.direct());
  if (is_wide(pass)) {
    ranking.add({"wide", [=] { return wide_filter_gradient(pass); }}, 1.05 * estimates.direct());
  }
  for (const Winograd* algorithm : winograds_for(pass)) {
    ranking.add({name_of(*algorithm), [=] { return winograd_filter_gradient(pass, *algorithm); }},
                estimates.winograd_gradient(*algorithm));
  }
  return ranking.list();
}

}  // namespace doppio::cpu
