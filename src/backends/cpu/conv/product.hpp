#pragma once

#include <optional>

#include "backends/cpu/conv/offsets.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/routines.hpp"
#include "backends/cpu/conv/sparsity.hpp"

namespace doppio::cpu {

/// Matrix products c = epilogue(a b), one per group, whose operands may be any views of tensors.
struct Product {
  int groups = 1;
  int64_t cols = 1;
  Offsets a_rows, a_depth;
  Offsets b_depth;
  int64_t b_step = 1;  ///< From one column of b to the next.
  Offsets c_rows, residual_rows;
  /// From one group to the next. In c, the bias and the residual, the groups lie side by side.
  int64_t a_group = 0, b_group = 0;
};

/// Which operand the threads divide among them. Each of them reads all of the other.
enum class Division { rows, cols };

/// Divides the larger operand.
inline Division likely_division(int64_t rows, int64_t cols) {
  return rows > cols ? Division::rows : Division::cols;
}

/// Runs a Product on all threads, in blocks that suit the caches.
class Multiplier {
 public:
  struct Options {
    Division division = Division::rows;
    /// b comes from `pack`. Otherwise it is packed block by block as it is needed.
    bool packed = false;
    /// Cuts the depth into so many slices, whose sums go to consecutive copies of a dense c.
    int slices = 1;
    Multiply multiply = routines().multiply;
  };

  Multiplier(Product product, Options options);

  /// At most as many as the options asked for.
  int64_t slices() const { return slices_.count; }

  size_t packed_bytes() const;
  void pack(const float* b, float* packed) const;
  void run(const float* a, const float* b, float* c, const Epilogue& epilogue = {}) const;
  /// Computes `count` rows from `first` on, on this thread. a and c should be in its cache.
  void run_rows(const float* a, const float* b, float* c, const Epilogue& epilogue, int64_t first,
                int64_t count) const;

 private:
  struct Operands {
    const float *a, *b;
    float* c;
    Epilogue epilogue;
    Partition blocks;  ///< Of the rows from `first_row` on.
    int64_t first_row = 0;
    Distance distance = Distance::by_size;  ///< Of a and c.
    bool skips_zeros = false;
  };
  struct Step;

  int64_t packed_offset(int64_t group, int64_t panel, int64_t k) const;
  GatherJob packing(const float* b, int64_t group, int64_t panel, int64_t k, int depth,
                    int64_t* offsets, float* to) const;
  void prepare(const Operands& operands, int64_t task, int64_t index, Step& step) const;
  void plan_for_zeros();
  /// Switches to `multiply_sparse`, in these `blocks`, if that will be faster.
  void consider_zeros(Operands& operands, const Partition& blocks) const;
  const Partition& columns(const Operands& operands) const;
  int64_t count_tasks(const Operands& operands) const;
  void look_ahead(const Step& next, Distance distance, MultiplyJob& job) const;
  void run_tasks(const Operands& operands, int64_t first, int64_t last) const;

  Product product_;
  Options options_;
  Partition blocks_, panels_, slices_;
  std::vector<Partition> steps_;  ///< Of each slice.
  bool distant_a_, distant_b_, distant_c_;
  bool streams_a_ = false;  ///< Each step of a block fetches an equal share of the next block.
  std::vector<int64_t> b_cols_;
  std::optional<Sheaves> sheaves_;  ///< Only if zeros may be skipped.
  Partition sparse_blocks_;
  Division sparse_division_ = Division::rows;
};

}  // namespace doppio::cpu
