// Where a plan's tensors lie, and what its jobs wait for.

#include <map>
#include <set>

#include "net/support.hpp"
#include "plan/arena.hpp"
#include "plan/waits.hpp"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Arena, ReusesTheSmallestGapThatFits) {
  Arena arena;
  const std::vector<size_t> sizes{1024, 256, 512, 256};
  for (int block = 0; block < 4; ++block) {
    EXPECT_THAT(arena.take(block, sizes[block]).predecessors, IsEmpty());
  }
  arena.give_back(0, 1024);
  arena.give_back(1280, 512);
  const Arena::Lot lot = arena.take(4, 300);
  EXPECT_EQ(lot.offset, 1280);
  EXPECT_THAT(lot.predecessors, ElementsAre(2));
  EXPECT_EQ(arena.size(), 2048);
}

TEST(Arena, JoinsGapsAndGrowsTheLastOne) {
  Arena arena;
  for (int block = 0; block < 3; ++block) arena.take(block, 1);
  for (const size_t offset : {0, 512, 256}) arena.give_back(offset, 1);
  const Arena::Lot lot = arena.take(3, 1024);
  EXPECT_EQ(lot.offset, 0);
  EXPECT_THAT(lot.predecessors, ElementsAre(0, 1, 2));
  EXPECT_EQ(arena.size(), 1024);
}

TEST(Arena, NeverLendsAByteTwiceAndNamesItsLastTenant) {
  constexpr size_t kUnit = 256;
  Arena arena;
  Dice dice;
  std::vector<int> last_tenant;
  std::map<int, std::pair<size_t, size_t>> live;
  for (int block = 0; block < 2000; ++block) {
    const size_t bytes = kUnit * dice(1, 9);
    const auto [offset, predecessors] = arena.take(block, bytes);
    last_tenant.resize(arena.size() / kUnit, -1);
    std::set<int> displaced;
    for (size_t unit = offset / kUnit; unit < (offset + bytes) / kUnit; ++unit) {
      ASSERT_FALSE(live.contains(last_tenant.at(unit)));
      displaced.insert(std::exchange(last_tenant[unit], block));
    }
    displaced.erase(-1);
    ASSERT_EQ(std::set(predecessors.begin(), predecessors.end()), displaced);
    live[block] = {offset, bytes};
    while (!live.empty() && dice.one_in(2)) {
      const auto leaving = live.lower_bound(dice(0, live.rbegin()->first));
      arena.give_back(leaving->second.first, leaving->second.second);
      live.erase(leaving);
    }
  }
}

class Waits : public testing::Test {
 protected:
  static constexpr size_t kSmall = 4, kLarge = size_t{1} << 30;

  /// Adds a job, and returns its result.
  Place job(const std::string& name, std::vector<Place> inputs, size_t bytes, Op op = op::Fit{}) {
    const Place result = storage_.add_block(bytes);
    jobs_.push_back({.task = {.op = std::move(op)},
                     .entry = {name},
                     .inputs = std::move(inputs),
                     .outputs = {result}});
    return result;
  }

  /// For each job, those that it waits for directly.
  std::map<std::string, std::set<std::string>> waits() {
    add_waits(jobs_, storage_, map_memory(jobs_, storage_, {.from = SIZE_MAX}));
    std::map<std::string, std::set<std::string>> names;
    for (const Job& job : jobs_) {
      std::set<std::string>& own = names[job.entry.layer];
      for (const int index : job.after) own.insert(jobs_[index].entry.layer);
    }
    return names;
  }

 private:
  Storage storage_;
  std::vector<Job> jobs_;
};

TEST_F(Waits, LeaveSmallBranchesSideBySide) {
  const Place x = job("x", {}, kSmall);
  const Place left = job("left", {x}, kSmall), right = job("right", {x}, kSmall);
  job("sum", {x, left, right}, kSmall);
  auto found = waits();
  EXPECT_THAT(found["right"], ElementsAre("x"));
  EXPECT_THAT(found["sum"], ElementsAre("left", "right"));
}

TEST_F(Waits, PutLargeBranchesInALine) {
  const Place x = job("first", {}, kLarge);
  job("second", {x}, kLarge);
  job("third", {}, kSmall);
  job("fourth", {x}, kLarge);
  auto found = waits();
  EXPECT_THAT(found["third"], ElementsAre("second"));
  EXPECT_THAT(found["fourth"], ElementsAre("third"));
}

TEST_F(Waits, LetAnExchangeRunBesideTheLine) {
  const Place x = job("first", {}, kLarge);
  job("exchange", {job("second", {x}, kSmall)}, kSmall, op::Call{});
  job("third", {x}, kLarge);
  auto found = waits();
  EXPECT_THAT(found["exchange"], ElementsAre("second"));
  EXPECT_THAT(found["third"], ElementsAre("second"));
}

}  // namespace
}  // namespace doppio
