#pragma once

#include "doppio/profile.hpp"
#include "plan/storage.hpp"
#include "plan/tuner.hpp"

namespace doppio {

/// When a job runs. A run goes through the stages in this order.
enum class Stage : uint8_t {
  prepare,         ///< After weights have changed: folding and packing.
  convert_inputs,  ///< After a user has edited an input.
  main,
  convert_outputs,
};

/// A kernel whose operands have places, but no addresses yet.
struct Job {
  /// A line of a profile.
  struct Part {
    Profile::Entry entry;
    Routine routine;  ///< Does this part alone, on the job's operands. Empty if it is the only one.
  };

  Stage stage = Stage::main;
  Task task;
  int64_t slices = 1;  ///< See slices.hpp.
  Profile::Entry entry;
  Routine routine;
  LineRoutine run_lines;  ///< See Kernel.
  std::string kin;        ///< Likewise.
  std::vector<Place> inputs, outputs;
  Place workspace;
  std::vector<int> after;   ///< Jobs of the same stage, by their index within it.
  std::vector<Part> parts;  ///< If it was joined from several.
};

std::vector<Place> all_places(const Job& job);

/// A job for each node that computes something, as yet without a kernel.
std::vector<Job> list_jobs(Graph& graph, const Storage& storage, bool allow_tf32);

/// Adds the packing and the blocks that the chosen kernels need, and sorts the jobs by stage.
std::vector<Job> choose_kernels(std::vector<Job> drafts, Storage& storage, Tuner& tuner);

/// For each block, the indices of the jobs that use it, in their order.
std::vector<std::vector<int>> users_by_block(const std::vector<Job>& jobs, const Storage& storage);

struct MemoryMap {
  size_t bytes = 0;
  std::vector<size_t> offsets;                 ///< Of the blocks that have no buffer.
  std::vector<std::vector<int>> predecessors;  ///< For each block, those whose memory it takes.
};

/// On a GPU, a block below this size keeps its memory, and costs less to move than a launch does.
inline constexpr size_t kSmallBlock = size_t{2} << 20;

/// Which blocks pass their memory on, and to which.
struct Recycling {
  /// Smaller blocks keep theirs: passing it on makes jobs wait that could overlap.
  size_t from = 0;
  /// Blocks that fit a cache pass it only to others of their size. Threads divide those alike, so
  /// each writes where it has been before, and need not take cache lines from another core.
  bool by_size = false;
};

MemoryMap map_memory(const std::vector<Job>& jobs, const Storage& storage, Recycling recycling);

}  // namespace doppio
