// Chooses tiles and schedules for the implicit matrix product, and launches it.

#include "backends/cuda/conv/gemm.cuh"

#include <algorithm>

#include "backends/cuda/conv/cost.hpp"
#include "backends/cuda/conv/gemm_walk.hpp"
#include "backends/cuda/conv/tensor_map.hpp"

namespace doppio::cuda::conv {
namespace {

/// The extent of a tile: `groups` warpgroups with `blocks` blocks of 64 x `columns` each.
struct Tile {
  int groups, blocks, columns;
  Walk walk;

  int rows() const { return groups * blocks * kBlockRows; }
  int windows() const { return rows() / walk.halves; }
  bool shifted() const { return walk.reach > 0; }
  int copied_windows() const { return shifted() ? round_up(rows() + walk.reach, 8) : windows(); }
  int patch_bytes() const { return shifted() ? copied_windows() * kSlabRowBytes : 0; }
  int stage_bytes() const { return (columns + (shifted() ? 0 : rows())) * kSlabRowBytes; }
  int inbox_bytes(int splits) const {
    const int parcels = groups * 4 * columns / kParcelColumns;
    return splits == 1 ? 0 : round_up(parcels, splits) * parcel_bytes(blocks);
  }
};

/// How a product is spread over the GPU.
struct Schedule {
  Tile tile;
  FilterShape filter;
  int taps;
  int tiles;  ///< Of pixels.
  int splits;
  int walkers = 0;  ///< The blocks that share the tiles of pixels.
  int stages = 0;
  int shared_bytes = 0;

  int rounds() const { return ceil_div(tiles, walkers); }
  int split_slabs() const { return ceil_div(filter.slabs, splits); }

  std::string name() const {
    return text("gemm ", tile.groups, "x", tile.blocks * kBlockRows, "x", tile.columns, " split ",
                splits, " stages ", stages, tile.shifted() ? " shifted" : "");
  }

  Workload workload() const {
    return {.blocks = splits * filter.tiles * walkers,
            .cluster = splits,
            .tiles = rounds(),
            .tile_bytes = split_slabs() * tile.stage_bytes() +
                          ceil_div(split_slabs(), taps) * tile.patch_bytes(),
            .products = 1.0 * rounds() * tile.groups * tile.blocks,
            .chained_products = 1.0 * rounds() * tile.blocks,
            .columns = tile.columns,
            .steps = split_slabs() * kSlabSteps,
            .looped = tile.shifted(),
            .inbox_bytes = tile.inbox_bytes(splits)};
  }
};

/// Completes `schedule` with a multiprocessor's whole shared memory, or with half of it. That
/// leaves room for a second block of the same kernel, or for the next kernel to start early.
std::optional<Schedule> fitted(Schedule schedule, int processors, int header_bytes, bool halved) {
  const Tile& tile = schedule.tile;
  const bool paired = halved && 2 * tile.groups <= max_groups(tile.blocks, tile.columns);
  const int resident = (paired ? 2 : 1) * processors / schedule.filter.tiles;
  schedule.walkers = schedule.splits > 1 ? schedule.tiles : std::clamp(resident, 1, schedule.tiles);
  if (halved && !paired && schedule.rounds() > 1) return std::nullopt;

  const int fixed =
      header_bytes + kPatches * tile.patch_bytes() + tile.inbox_bytes(schedule.splits);
  const int room = ((halved ? kHalfSharedMemory : kWholeSharedMemory) - fixed) / tile.stage_bytes();
  const int slabs = schedule.rounds() * schedule.split_slabs();
  // With more stages, a patch could arrive while the one in its place is still being read.
  const int lead = tile.shifted() ? (kPatches - 1) * schedule.taps + 1 : kMaxStages;
  schedule.stages = std::min({kMaxStages, lead, room, slabs});
  if (schedule.stages < std::min(3, slabs)) return std::nullopt;
  schedule.shared_bytes = fixed + schedule.stages * tile.stage_bytes();
  return schedule;
}

/// The schedules that are worth ranking for one extent of tile.
std::vector<Schedule> schedules(const Convolution& conv, const Tile& tile, int header_bytes) {
  const FilterShape filter = TapOrder(conv, kSlabTerms).shape(tile.columns);
  const int tiles = ceil_div(tile.walk.windows, tile.windows());
  std::vector<Schedule> found;
  for (const int splits : {1, 2, 3, 4, 5, 6, 8}) {
    const int64_t blocks = int64_t{tiles} * filter.tiles * splits;
    if (splits > 1 && (blocks > conv.processors * 3 / 2 || splits * 2 > filter.slabs)) break;
    const Schedule draft{tile, filter, conv.window.taps(), tiles, splits};
    const auto whole = fitted(draft, conv.processors, header_bytes, false);
    const auto halved = fitted(draft, conv.processors, header_bytes, true);
    if (whole) found.push_back(*whole);
    if (halved && halved->stages != whole->stages) found.push_back(*halved);
  }
  return found;
}

template <class T, int kBlocks, int kColumns, bool kShifted>
Kernel build(const Convolution& conv, const Schedule& schedule) {
  const TapOrder order(conv, kSlabTerms);
  const FilterShape filter = schedule.filter;
  const Tile tile = schedule.tile;
  const Walk walk = tile.walk;
  const Sweep rows = half_rows(conv);
  const Sweep cols = conv.window.cols;
  const Launcher launcher(gemm_convolution<T, kBlocks, kColumns, kShifted>,
                          dim3(schedule.splits, filter.tiles, schedule.walkers),
                          tile.groups * kGroupThreads + 32, schedule.shared_bytes, schedule.splits);
  const auto run = [=](const Launch& launch) {
    const Pixels x{conv.in_channels, cols.in, rows.in, conv.batch, conv.in_pitch};
    const int copied = tile.copied_windows();
    launcher(launch, {.x = im2col_map(launch.in<T>(0), x, walk.rows, walk.cols, copied),
                      .filter = launch.in<char>(1),
                      .output = Output::of(conv, launch),
                      .rows = rows,
                      .cols = cols,
                      .by_rows = Divider(walk.rows.out),
                      .by_cols = Divider(walk.cols.out),
                      .by_tap_rows = Divider(rows.size),
                      .by_tap_cols = Divider(cols.size),
                      .last_down = rows.span(1) - 1,
                      .last_right = cols.span(1) - 1,
                      .windows = walk.windows,
                      .patch_bytes = tile.patch_bytes(),
                      .tiles = schedule.tiles,
                      .slabs = filter.slabs,
                      .stages = schedule.stages,
                      .by_splits = Divider(schedule.splits),
                      .pooled = conv.pooled,
                      .constant_filter = conv.constant_filter});
  };
  return {.run = run, .packing = filter_packing<T>(filter, order)};
}

template <int kBlocks, int kColumns, bool kShifted = false>
void offer_tile(const Convolution& conv, const Walk& walk, Offers& offers) {
  if (!suits_channels(kColumns, conv) || (conv.pooled && kBlocks != 2) ||
      (conv.reads_beside() && kBlocks * kColumns > kMaxResidualColumns)) {
    return;
  }
  for (int groups = 1; groups <= std::min(3, max_groups(kBlocks, kColumns)); ++groups) {
    const Tile tile{groups, kBlocks, kColumns, walk};
    for (const Schedule& schedule : schedules(conv, tile, sizeof(GemmHeader<kColumns>))) {
      const auto typed = [=]<class T>(T) {
        return build<T, kBlocks, kColumns, kShifted>(conv, schedule);
      };
      offers.push_back({{schedule.name(), [=] { return with_element(conv.type, typed); }},
                        estimate_cycles(conv, schedule.workload())});
    }
  }
}

}  // namespace

void offer_gemm(const Convolution& conv, Offers& offers) {
  if (conv.in_pitch % 8 != 0) return;
  if (const auto walk = plain_walk(conv)) {
    offer_tile<1, 32>(conv, *walk, offers);
    offer_tile<1, 64>(conv, *walk, offers);
    offer_tile<1, 96>(conv, *walk, offers);
    offer_tile<1, 128>(conv, *walk, offers);
    offer_tile<1, 160>(conv, *walk, offers);
    offer_tile<1, 192>(conv, *walk, offers);
    offer_tile<1, 256>(conv, *walk, offers);
    offer_tile<2, 32>(conv, *walk, offers);
    offer_tile<2, 64>(conv, *walk, offers);
    offer_tile<2, 96>(conv, *walk, offers);
    offer_tile<2, 128>(conv, *walk, offers);
  }
  if (const auto walk = shifted_walk(conv)) {
    offer_tile<1, 32, true>(conv, *walk, offers);
    offer_tile<1, 64, true>(conv, *walk, offers);
    offer_tile<1, 96, true>(conv, *walk, offers);
    offer_tile<1, 128, true>(conv, *walk, offers);
    offer_tile<2, 128, true>(conv, *walk, offers);
  }
}

}  // namespace doppio::cuda::conv
