#include "backends/cpu/conv/partition.hpp"

#include "backends/cpu/conv/routines.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {

Partition Partition::by_count(int64_t total, int64_t count, int64_t unit) {
  Partition parts;
  parts.total = total;
  parts.unit_ = unit;
  parts.units_ = ceil_div(total, unit);
  parts.count = std::max<int64_t>(std::min(count, parts.units_), 1);
  parts.size = std::min(total, ceil_div(parts.units_, parts.count) * unit);
  parts.is_even_ = parts.units_ % parts.count == 0;
  return parts;
}

Partition Partition::by_size(int64_t total, int64_t limit, int64_t unit) {
  return by_count(total, ceil_div(total, round_up(limit, unit)), unit);
}

Partition Partition::panels(int64_t columns) {
  return by_size(columns, routines().panel, routines().lanes);
}

Partition Partition::panels(int64_t columns, int64_t tasks) {
  const Partition widest = panels(columns);
  const int threads = thread_count(), lanes = routines().lanes;
  if (tasks * widest.count >= 8 * threads) return widest;
  // Panels of a single vector would be bound by their loads.
  const int64_t most = std::max(widest.count, ceil_div(columns, lanes) / 2);
  int64_t count = widest.count;
  while (count < most && tasks * count % threads != 0) ++count;
  return tasks * count % threads == 0 || tasks * count < threads ? by_count(columns, count, lanes)
                                                                 : widest;
}

int64_t padded(int64_t columns) {
  const int lanes = routines().lanes;  // A power of two.
  return (columns + lanes - 1) & -lanes;
}

}  // namespace doppio::cpu
