#pragma once

#include <climits>
#include <variant>
#include <vector>

#include "core/buffer.hpp"
#include "graph/kernel.hpp"
#include "graph/tensor.hpp"
#include "math/formula.hpp"
#include "math/random.hpp"
#include "math/regions.hpp"
#include "math/window.hpp"
#include "math/yolo.hpp"

// The ops that every net is made of. Their shape rules are in build.cpp, their gradients in
// gradient.cpp and their arithmetic in backends/portable. An operand marked ? may be absent.
namespace doppio::op {

/// The layout in which an op's kernels take and give their tensors.
enum class Takes : uint8_t { plain, channels_last, any_layout };

/// The type of an op's result under mixed precision.
enum class Gives : uint8_t {
  same,    ///< 16 bits if its operands have them.
  narrow,  ///< 16 bits, from 16-bit operands.
  wide,    ///< fp32.
};

/// What the planner needs to know of an op.
struct Traits {
  const char* name;
  Takes takes = Takes::plain;
  Gives gives = Gives::same;
  /// How many leading operands are converted to 16 bits, `filter` apart.
  int multiplies = 0;
  /// The operand that stays plain and fp32 whatever `takes` says.
  int filter = -1;
  /// The kernel needs scratch memory for partial sums.
  bool reduces = false;
  /// Results from this one on are computed only if something uses them.
  int optional_from = INT_MAX;
};

/// -> the buffer's content.
struct Read {
  static constexpr Traits kTraits{"read"};
  enum class Changes : uint8_t {
    rarely,   ///< Weights: what derives from them alone is kept between runs.
    by_user,  ///< A net's input: converted to the plan's layout when it has been edited.
    always,
  };
  SharedBuffer buffer;
  Changes changes;
};

/// x -> nothing. Takes effect after every Read of the buffer.
struct Write {
  static constexpr Traits kTraits{"write"};
  SharedBuffer buffer;
};

/// x -> x under another shape.
struct Reshape {
  static constexpr Traits kTraits{"reshape"};
  bool stops_gradient = false;
};

/// operands... -> formula(operands...), broadcast as NumPy does. If `gradient_of` names an operand,
/// dy follows the operands and the result is that operand's gradient.
struct Map {
  static constexpr Traits kTraits{"map", Takes::any_layout};
  Formula formula;
  int gradient_of = -1;
};

/// x -> `scale` times the reduction over the axes where the result has extent 1.
/// `exp_sum` sums e^(x - peak), and gives the peak as a second result.
struct Reduce {
  static constexpr Traits kTraits{
      .name = "reduce", .takes = Takes::any_layout, .gives = Gives::wide, .reduces = true};
  enum class Kind : uint8_t { sum, square_sum, max, exp_sum };
  Kind kind = Kind::sum;
  float scale = 1;
};

/// x -> y, whose axis i is x's axis order[i].
struct Permute {
  static constexpr Traits kTraits{"permute", Takes::any_layout};
  std::vector<int> order;
};

/// parts... -> whole.
struct Concat {
  static constexpr Traits kTraits{"concat", Takes::any_layout};
  int axis;
};

/// whole -> parts?...
struct Split {
  static constexpr Traits kTraits{.name = "split", .takes = Takes::any_layout, .optional_from = 0};
  int axis;
  std::vector<int64_t> extents;
};

/// x -> x, cut or filled up with zeros to the extents of the result's first two axes.
struct Fit {
  static constexpr Traits kTraits{"fit", Takes::any_layout};
};

/// table, indices -> the table's rows at those indices. An index out of range gives zeros.
/// The first `axis` axes of both are shared: each of their elements has a table of its own.
struct Gather {
  static constexpr Traits kTraits{"gather"};
  int axis = 0;
};

/// rows, indices -> a table in which each row is added at its index. `axis` is as in Gather.
struct Scatter {
  static constexpr Traits kTraits{"scatter", Takes::plain, Gives::wide};
  int axis = 0;
  bool overwrites = false;  ///< Of rows with the same index, only the last counts.
};

/// x -> the indices and the values of its greatest elements along `axis`, greatest first.
struct TopK {
  static constexpr Traits kTraits{.name = "top-k", .gives = Gives::wide, .optional_from = 1};
  int axis;
};

/// a, b -> their matrix product.
struct MatMul {
  static constexpr Traits kTraits{"matmul", Takes::plain, Gives::wide, 2};
  bool transpose_a = false;
  bool transpose_b = false;
  bool stays_wide = false;  ///< The operands are not converted to 16 bits.
};

/// x, filter, bias?, residual?, gate? -> y. See ConvProblem.
struct Convolution {
  static constexpr Traits kTraits{"convolution", Takes::channels_last, Gives::narrow, 5, 1};
  Window window;
  int groups = 1;
  Rectifier activation;
  bool pooled = false;
};

/// dy, filter, no bias, residual?, gate? -> dx, and if the gate is x perhaps the filter's gradient.
/// This is also Caffe's deconvolution.
struct DataGradient {
  static constexpr Traits kTraits{.name = "data gradient",
                                  .takes = Takes::channels_last,
                                  .gives = Gives::narrow,
                                  .multiplies = 5,
                                  .filter = 1,
                                  .reduces = true};
  Window window;
  int groups = 1;
  Rectifier activation;  ///< The gate's.
};

/// x, dy -> the filter's gradient, and for a pointwise window perhaps the bias's too.
struct FilterGradient {
  static constexpr Traits kTraits{.name = "filter gradient",
                                  .takes = Takes::channels_last,
                                  .gives = Gives::wide,
                                  .multiplies = 2,
                                  .reduces = true};
  Window window;
  int groups = 1;
};

/// x, uniform draws or the taps to pick? -> y, the chosen tap of each window?, Caffe's mask?
struct Pool {
  static constexpr Traits kTraits{
      .name = "pool", .takes = Takes::channels_last, .optional_from = 1};
  enum class Kind : uint8_t { max, average, stochastic, sum, pick };
  Window window;
  Kind kind = Kind::max;
  bool local_mask = false;  ///< The mask holds taps, not indices in the image.
};

/// dy, chosen taps? -> dx.
struct PoolGradient {
  static constexpr Traits kTraits{"pool gradient", Takes::channels_last, Gives::narrow, 1};
  Window window;
  bool of_sum = false;  ///< Without taps, it is otherwise that of an average.
};

/// x, the blends of rows, the blends of columns -> y. See graph/resize.hpp.
struct Resize {
  static constexpr Traits kTraits{"resize", Takes::channels_last};
  enum class Mode : uint8_t { nearest, linear, linear_corners, area };
  Mode mode;
};

/// x, regions [R, 5] -> their bins, and the index in the image of each bin's maximum?
struct RegionPool {
  static constexpr Traits kTraits{.name = "region pool",
                                  .takes = Takes::channels_last,
                                  .gives = Gives::wide,
                                  .filter = 1,
                                  .optional_from = 1};
  Binning binning;
};

/// dy, regions, the indices of the maxima? -> dx.
struct RegionPoolGradient {
  static constexpr Traits kTraits{
      .name = "region pool gradient", .takes = Takes::channels_last, .filter = 1};
  Binning binning;
};

/// x [N, D], lower triangles [D, D, K], centres [D, K], offsets [K]
/// -> offset - |triangle x - centre|^2 / 2 for each point and component.
struct LogGaussians {
  static constexpr Traits kTraits{.name = "log gaussians", .gives = Gives::wide, .filter = 0};
  static constexpr int kGroup = 8;  ///< K is a multiple of this.
};

/// x, gamma?, beta?, residual? -> y, mean, variance, factor, with the batch's own statistics:
/// y = activation((x - mean) * factor + beta + residual), factor = gamma / sqrt(variance + eps).
struct BatchNorm {
  static constexpr Traits kTraits{
      .name = "batch norm", .takes = Takes::channels_last, .reduces = true};
  float eps;
  Rectifier activation;
  /// 2x2 max pooling follows. There is then no residual or negative slope, and a fifth result has
  /// the winners: the element of x behind each of y.
  bool pooled = false;
};

/// dy, x, y?, mean, variance, factor, beta?, a second term of dy? -> dx, dgamma, dbeta, dresidual?
/// y is there only if a residual keeps the kernel from recomputing the activation's input. Under
/// pooling the winners take its place.
struct BatchNormGradient {
  static constexpr Traits kTraits{.name = "batch norm gradient",
                                  .takes = Takes::channels_last,
                                  .reduces = true,
                                  .optional_from = 3};
  BatchNorm forward;
};

/// x, filter [O, K], gamma?, beta?, the sum of x over its pixels, filter times the sum of x x'
/// -> filter, bias, mean, variance, factor: a pointwise convolution of x with the batch norm that
/// follows it folded in, and that batch norm's statistics. Of x itself only the shape is used.
struct FoldNorm {
  static constexpr Traits kTraits{
      .name = "fold norm", .takes = Takes::any_layout, .gives = Gives::wide, .reduces = true};
  float eps;
};

/// A FoldNorm's operands but for gamma and beta, in whose places are the gradients of its filter
/// and bias, then mean, variance, factor -> dfilter, dgamma, A [O, K], b [O].
/// The gradient of x is a pointwise convolution of x by A' filter, with the bias b' filter.
struct FoldNormGradient {
  static constexpr Traits kTraits{.name = "fold norm gradient",
                                  .takes = Takes::any_layout,
                                  .gives = Gives::wide,
                                  .reduces = true};
  float eps;
};

/// x -> x * (k + alpha * the sum of squares over `size` neighbouring channels)^-beta.
struct Lrn {
  static constexpr Traits kTraits{"lrn", Takes::channels_last};
  int size;
  float alpha, beta, k;
};

/// dy, x -> dx.
struct LrnGradient {
  static constexpr Traits kTraits{"lrn gradient", Takes::channels_last};
  Lrn forward;
};

/// a RandomClock -> draws.
struct Random {
  static constexpr Traits kTraits{"random", Takes::plain, Gives::wide};
  Distribution distribution;
  uint32_t stream;
};

/// an image, (row, column, mirrored) for each item -> the items' crops of that image.
struct Crops {
  static constexpr Traits kTraits{"crops", Takes::plain, Gives::wide};
};

/// weights, gradient, (rate, correction), gradient factor, history, second history?
/// -> weights, history, second history?, the step taken?
struct Update {
  static constexpr Traits kTraits{.name = "update", .gives = Gives::wide, .optional_from = 2};
  UpdateRule rule;
};

/// operands?... -> whatever `routine` writes: work that is the plan's to order, but not to know.
struct Call {
  static constexpr Traits kTraits{"call", Takes::plain, Gives::wide};
  Routine routine;
};

/// Placements -> a batch of images, resized bilinearly: (pixel - mean) * scale.
struct Resample {
  static constexpr Traits kTraits{"resample", Takes::channels_last, Gives::narrow};
  float scale;
  float mean[3];
  bool bgr;
};

/// Mosaics, the cached photos, the batch's other photos -> a batch of training images.
struct Augment {
  static constexpr Traits kTraits{"augment", Takes::channels_last, Gives::narrow};
  Resample normalization;
};

/// a YOLO head, rows of Truth [N, M, 5], the anchors of all heads in pixels
/// -> each prediction's loss [N, A, 1, H, W], its gradient [N, A, 5 + classes, H, W].
struct YoloLoss {
  static constexpr Traits kTraits{"yolo loss", Takes::plain, Gives::wide};
  YoloGrid grid;
  int first_anchor;
  // As in YoloLossParameter.
  bool ciou, rescore;
  float box_weight, object_weight, class_weight;
  float anchor_ratio, ignore_overlap;
};

/// a YOLO head, its anchors in pixels -> boxes [N, B, 4] in pixels, scores [N, classes, B].
struct DecodeYolo {
  static constexpr Traits kTraits{"decode", Takes::channels_last, Gives::wide};
  YoloGrid grid;
  float threshold;  ///< Scores that cannot exceed it are given as 0.
};

/// boxes, scores, Placements -> a FoundHeader and a list of Found: greedy suppression by class.
/// The boxes are [N, B, 4], or [N, classes, B, 4] if each class has its own. All is fp32.
struct Suppress {
  static constexpr Traits kTraits{.name = "nms", .gives = Gives::wide, .reduces = true};
  float threshold, overlap;
  int most_candidates = INT_MAX;  ///< Of each class.
  int background = -1;            ///< A class that is left out.
  int enough = INT_MAX;           ///< With so many survivors in a class, the search may stop.
  float decay = 1;                ///< Each survivor multiplies an `overlap` above 0.5 by this.
};

/// boxes, scores -> each image's best survivors of a Suppress, by class and then by score, as rows
/// [N, K, 7] of image, class, score and box. In rows that are left over, all but the image is -1.
struct BestBoxes {
  static constexpr Traits kTraits{.name = "best boxes", .gives = Gives::wide, .reduces = true};
  Suppress limits;
};

}  // namespace doppio::op

namespace doppio {

using Op =
    std::variant<op::Read, op::Write, op::Reshape, op::Map, op::Reduce, op::Permute, op::Concat,
                 op::Split, op::Fit, op::Gather, op::Scatter, op::TopK, op::MatMul, op::Convolution,
                 op::DataGradient, op::FilterGradient, op::Pool, op::PoolGradient, op::BatchNorm,
                 op::BatchNormGradient, op::FoldNorm, op::FoldNormGradient, op::Lrn,
                 op::LrnGradient, op::Random, op::Crops, op::Update, op::Resample, op::DecodeYolo,
                 op::Suppress, op::BestBoxes, op::Resize, op::RegionPool, op::RegionPoolGradient,
                 op::LogGaussians, op::Augment, op::YoloLoss, op::Call>;

inline op::Traits traits(const Op& op) {
  op::Traits found = std::visit([](const auto& alternative) { return alternative.kTraits; }, op);
  if (const auto* product = std::get_if<op::MatMul>(&op); product && product->stays_wide) {
    found.multiplies = 0;
  }
  return found;
}

/// Whether the op only says where a tensor lies, and so has no kernel.
template <class Alternative>
concept Notional =
    std::is_same_v<Alternative, op::Read> || std::is_same_v<Alternative, op::Write> ||
    std::is_same_v<Alternative, op::Reshape>;

/// The formula of a forward Map, if it is an `F`.
template <class F>
const F* formula_of(const Op& op) {
  const auto* map = std::get_if<op::Map>(&op);
  return map && map->gradient_of < 0 ? std::get_if<F>(&map->formula) : nullptr;
}

inline bool is_plain_sum(const Op& op) {
  const auto* add = formula_of<Add>(op);
  return add && add->first == 1 && add->second == 1;
}

}  // namespace doppio
