// Only GPUs take the path for long lists of boxes, but its logic is portable.

#include <gtest/gtest.h>

#include "backends/cpu/executor.hpp"
#include "backends/portable/suppress.hpp"
#include "dice.hpp"

namespace doppio::cpu {
namespace {

struct GpuLike : Executor {
  static constexpr bool kTeamsAreSlow = true;
};

/// The rows that BestBoxes gives for two images with three classes each.
template <class Device>
std::vector<float> best_of_random_boxes(const op::Suppress& limits, float spread) {
  constexpr int kBoxes = 2500, kRows = 3000;
  Dice dice;
  const auto below = [&](int limit) { return static_cast<float>(dice(0, limit - 1)); };
  std::vector<Corners> boxes(2 * kBoxes);
  for (Corners& box : boxes) {
    const float x = spread * below(100), y = spread * below(100);
    box = {x, y, x + below(30), y + below(30)};
  }
  std::vector<float> scores(2 * 3 * kBoxes), rows(2 * kRows * 7);
  for (float& score : scores) score = below(50);

  const op::BestBoxes best{limits};
  const Task task{best,
                  {doppio::Tensor{{2, kBoxes, 4}}, doppio::Tensor{{2, 3, kBoxes}}},
                  {doppio::Tensor{{2, kRows, 7}}}};
  using Lists = portable::BoxLists<Device>;
  EXPECT_EQ(Lists::are_long(limits, task.inputs[1]->shape), Device::kTeamsAreSlow);
  std::vector<char> workspace(
      6 * Lists::job_bytes(limits, task.inputs[1]->shape) + task.inputs[1]->bytes(), -1);
  const std::array<void*, 2> inputs{boxes.data(), scores.data()};
  const std::array<void*, 1> outputs{rows.data()};
  portable::run(Device{}, best, {task, {inputs, outputs, workspace.data()}});
  return rows;
}

TEST(LongLists, KeepWhatOneTeamKeeps) {
  for (const op::Suppress limits : {op::Suppress{-1, 0.3f}, op::Suppress{40, 0},
                                    op::Suppress{1, 0.6f, 2100, 1}, op::Suppress{99, 0.5f}}) {
    for (const float spread : {0.1f, 1.f, 10.f}) {
      EXPECT_EQ(best_of_random_boxes<GpuLike>(limits, spread),
                best_of_random_boxes<Executor>(limits, spread));
    }
  }
}

}  // namespace
}  // namespace doppio::cpu
