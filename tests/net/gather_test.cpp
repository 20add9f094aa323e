// Which of a GPU's small jobs share a launch, and where they go.

#include "plan/gather.hpp"

#include "net/support.hpp"

namespace doppio {
namespace {

using testing::ElementsAre;

class Gather : public testing::Test {
 protected:
  Place block(size_t bytes = 4) { return storage_.add_block(bytes); }

  /// The job's routine notes its name, and checks that it got its own operands.
  Place job(const std::string& name, const std::string& kin, std::vector<Place> inputs,
            Place output) {
    const auto routine = [=, this](const Launch& launch) {
      EXPECT_THAT(launch.inputs, testing::ElementsAreArray(addresses(inputs))) << name;
      EXPECT_THAT(launch.outputs, testing::ElementsAreArray(addresses({output}))) << name;
      launches_.back() += launch.gathering ? "+" + name : name;
    };
    jobs_.push_back(
        {.routine = routine, .kin = kin, .inputs = std::move(inputs), .outputs = {output}});
    return output;
  }

  /// Runs the jobs, and tells which of them each launch did.
  std::vector<std::string> launches() {
    for (const Job& job : gather_small_jobs(std::move(jobs_), storage_)) {
      launches_.emplace_back();
      job.routine({addresses(job.inputs), addresses(job.outputs)});
    }
    return launches_;
  }

 private:
  std::vector<void*> addresses(const std::vector<Place>& places) {
    std::vector<void*> all;
    for (const Place place : places)
      all.push_back(place.block < 0 ? nullptr : &storage_.blocks[place.block]);
    return all;
  }

  Storage storage_;
  std::vector<Job> jobs_;
  std::vector<std::string> launches_;
};

TEST_F(Gather, PacksAtTheStartAndUpdatesAtTheEnd) {
  Place x = block();
  for (const std::string name : {"a", "b", "c", "d"}) {
    const Place weights = block();
    x = job(name, "", {x, job("p" + name, "pack", {weights}, block())}, block());
    job("u" + name, "update", {weights, {}, x}, weights);
  }
  EXPECT_THAT(launches(), ElementsAre("+pa+pb+pc+pd", "a", "b", "c", "d", "+ud+uc+ub+ua"));
}

TEST_F(Gather, LeavesLargeJobsAndRareKinsAlone) {
  const Place x = job("x", "", {}, block());
  for (const char* name : {"a", "b", "c"}) job(name, "add", {x}, block());
  job("large", "add", {x}, block(kSmallBlock));
  job("other", "copy", {x}, block());
  EXPECT_THAT(launches(), ElementsAre("x", "a", "b", "c", "large", "other"));
}

TEST_F(Gather, MovesNoJobPastAnotherUseOfItsOperands) {
  const Place x = job("x", "", {}, block()), state = job("state", "", {}, block());
  const Place early = block();
  job("reader", "", {early}, block());
  for (const char* name : {"a", "b", "c", "d"}) job(name, "add", {x}, block());
  const Place needed = job("needed", "add", {x}, block());
  job("outdated", "add", {state}, block());
  job("overwriting", "add", {}, early);
  job("last", "", {needed, early}, state);
  EXPECT_THAT(launches(), ElementsAre("x", "state", "reader", "needed", "outdated", "overwriting",
                                      "last", "+d+c+b+a"));
}

}  // namespace
}  // namespace doppio
