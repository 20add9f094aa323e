#include "io/array.hpp"
#include "layers/catalogue.hpp"

namespace doppio {
namespace {

using LossSpec = proto::LossParameter;

/// The least probability whose logarithm the multinomial and infogain losses take.
constexpr float kLeastProbability = 1e-20f;

template <class WithIgnoreLabel>
float ignored_by(const WithIgnoreLabel& spec) {
  return spec.has_ignore_label() ? static_cast<float>(spec.ignore_label()) : kNoLabel;
}

float per_item(Value x) { return 1 / static_cast<float>(x.dim(0)); }

Value row_for_each_item(Value x) { return reshape(x, {x.dim(0), x.shape().count_from(1)}); }

/// The second bottom, checked, as one label for each list of classes along `axis` of `scores`.
Value labels_for(LayerContext& layer, Value scores, int axis, float ignored = kNoLabel) {
  const Shape shape = scores.shape().with(axis, 1);
  require(layer.input(1).count() == shape.count(), "the predictions of ", scores.shape(), " need ",
          shape.count(), " labels, not the shape ", layer.input(1).shape());
  layer.check_indices(layer.input(1), scores.dim(axis), "label", ignored);
  return detach(reshape(layer.input(1), shape));
}

/// The score of each labelled class.
Value labelled(Value scores, Value labels, int axis) {
  return reduce(map(WhereSame{}, scores, numbers_along(scores, axis), labels), labels.shape());
}

/// A later bottom in the shape of the first.
Value targets_for(LayerContext& layer, size_t bottom = 1) {
  const Value x = layer.input(0), targets = layer.input(bottom);
  require(x.dim(0) == targets.dim(0) && x.count() == targets.count(), "the bottoms ", x.shape(),
          " and ", targets.shape(), " must have the same number of items, of the same size");
  return reshape(targets, x.shape());
}

/// The sum of `terms`, divided as loss_param says.
Value normalized(const LossSpec& spec, LossSpec::NormalizationMode mode, Value terms, Value labels,
                 int64_t batch) {
  if (spec.has_normalize()) mode = spec.normalize() ? LossSpec::VALID : LossSpec::BATCH_SIZE;
  if (spec.has_normalization()) mode = spec.normalization();
  if (mode == LossSpec::VALID && spec.has_ignore_label()) {
    return map(Ratio{}, sum(terms), sum(map(Counts{ignored_by(spec)}, labels)));
  }
  const int64_t divisor = mode == LossSpec::NONE         ? 1
                          : mode == LossSpec::BATCH_SIZE ? batch
                                                         : labels.count();
  return sum(terms, 1 / static_cast<float>(std::max<int64_t>(divisor, 1)));
}

Values softmax_loss(LayerContext& layer) {
  const LossSpec& spec = layer.spec().loss_param();
  const Value x = layer.input();
  const int axis = x.shape().canonical(layer.spec().softmax_param().axis());
  const Value labels = labels_for(layer, x, axis, ignored_by(spec));
  const Value p = softmax(x, axis);
  const Value terms = map(SoftmaxLoss{ignored_by(spec)}, x, p, numbers_along(x, axis), labels);
  return {normalized(spec, LossSpec::VALID, terms, labels, x.shape().count(0, axis)), p};
}

/// Within each item, positives weigh the share of negatives, and negatives that of positives.
Value class_weights(Value targets, float ignored) {
  const Shape items = Shape::ones(targets.rank()).with(0, targets.dim(0));
  const Value counted = map(Counts{ignored}, targets);
  const Value positives = map(Ratio{}, reduce(targets * counted, items), reduce(counted, items));
  return targets * affine(positives, -2, 1) + positives;
}

Values sigmoid_loss(LayerContext& layer) {
  const LossSpec& spec = layer.spec().loss_param();
  const Value targets = targets_for(layer);
  Value terms = map(LogisticLoss{ignored_by(spec)}, layer.input(), targets);
  if (spec.class_balanced()) terms = terms * class_weights(detach(targets), ignored_by(spec));
  return {normalized(spec, LossSpec::BATCH_SIZE, terms, targets, targets.dim(0))};
}

Values euclidean_loss(LayerContext& layer) {
  const Value error = layer.input() - targets_for(layer);
  return {reduce(error, {}, {op::Reduce::Kind::square_sum, per_item(error) / 2})};
}

/// The third bottom weighs the errors, and the fourth their losses.
Values smooth_l1_loss(LayerContext& layer) {
  const float sigma = layer.spec().smooth_l1_loss_param().sigma();
  require(sigma > 0, "sigma (", sigma, ") must be positive");
  const auto weighted = [&](Value x, size_t bottom) {
    return bottom < layer.inputs().size() ? x * detach(targets_for(layer, bottom)) : x;
  };
  const Value error = weighted(layer.input() - targets_for(layer), 2);
  return {sum(weighted(map(SmoothL1{1 / (sigma * sigma)}, error), 3), per_item(error))};
}

Values hinge_loss(LayerContext& layer) {
  const Value x = row_for_each_item(layer.input());
  const Value own = map(WhereSame{}, x, numbers_along(x, 1), labels_for(layer, x, 1));
  const Value shortfall = map(Rectifier{0}, map(Add{1, -2}, x, own) + 1);
  const bool squared = layer.spec().hinge_loss_param().norm() == proto::HingeLossParameter::L2;
  return {reduce(shortfall, {},
                 {squared ? op::Reduce::Kind::square_sum : op::Reduce::Kind::sum, per_item(x)})};
}

Values multinomial_loss(LayerContext& layer) {
  const Value p = row_for_each_item(layer.input());
  return {sum(map(Log{kLeastProbability}, labelled(p, labels_for(layer, p, 1), 1)), -per_item(p))};
}

Value infogain_matrix(LayerContext& layer, int64_t classes) {
  Value matrix;
  if (layer.inputs().size() == 3) {
    matrix = detach(layer.input(2));
  } else {
    const auto& spec = layer.spec().infogain_loss_param();
    require(spec.has_source(), "the matrix must be a third bottom, or the file named by source");
    io::Array array = io::read_binaryproto(spec.source());
    matrix = constant(layer.graph(), array.shape, std::move(array.values));
  }
  return reshape(matrix, {classes, classes});
}

Values infogain_loss(LayerContext& layer) {
  const LossSpec& spec = layer.spec().loss_param();
  const Shape& shape = layer.input().shape();
  const int axis = shape.canonical(layer.spec().infogain_loss_param().axis());
  const int64_t outer = shape.count(0, axis), inner = shape.count_from(axis + 1);
  const Value x = reshape(layer.input(), {outer, shape[axis], inner});
  const Value labels = labels_for(layer, x, 1, ignored_by(spec));
  const Value rows = gather(infogain_matrix(layer, shape[axis]), reshape(labels, {outer, inner}));
  const Value gains = permute(rows, {0, 2, 1}) * map(Counts{ignored_by(spec)}, labels);
  const Value p = softmax(x, 1);
  const Value terms = map(Log{kLeastProbability}, p) * gains * -1;
  return {normalized(spec, LossSpec::VALID, terms, labels, outer), reshape(p, shape)};
}

Values contrastive_loss(LayerContext& layer) {
  const auto& spec = layer.spec().contrastive_loss_param();
  const Value gap = row_for_each_item(layer.input() - targets_for(layer));
  const Value squared = reduce(gap, {gap.dim(0), 1}, {op::Reduce::Kind::square_sum});
  const Value similar = reshape(layer.input(2), squared.shape());
  return {sum(map(ContrastiveLoss{spec.margin(), spec.legacy_version()}, squared, similar),
              per_item(gap) / 2)};
}

/// A label is right if fewer than top_k other classes score as much or more.
Values accuracy(LayerContext& layer) {
  const auto& spec = layer.spec().accuracy_param();
  const Value x = detach(layer.input());
  const int axis = x.shape().canonical(spec.axis());
  const int64_t classes = x.dim(axis);
  require(spec.top_k() <= classes, "top_k (", spec.top_k(), ") exceeds the ", classes, " classes");
  const Value labels = labels_for(layer, x, axis, ignored_by(spec));
  const Value beaten = reduce(map(Greater{}, labelled(x, labels, axis), x), labels.shape());
  const Value bar = filled(layer.graph(), {}, static_cast<float>(classes - spec.top_k()) - 0.5f);
  const Value counted = map(Counts{ignored_by(spec)}, labels);
  const Value right = map(Greater{}, beaten, bar) * counted;

  const Value numbers = numbers_along(x, axis);
  const auto by_class = [&](Value flags) {
    return reshape(reduce(map(WhereSame{}, flags, numbers, labels), numbers.shape()), {classes});
  };
  return {map(Ratio{}, sum(right), sum(counted)), map(Ratio{}, by_class(right), by_class(counted))};
}

}  // namespace

LayerTypes loss_layers() {
  constexpr auto kLoss = LayerType::Role::loss;
  return {
      {"Accuracy", accuracy, {2, 2}, {1, 2}},
      {"ContrastiveLoss", contrastive_loss, {3, 3}, {0, 1}, kLoss},
      {"EuclideanLoss", euclidean_loss, {2, 2}, {0, 1}, kLoss},
      {"HingeLoss", hinge_loss, {2, 2}, {0, 1}, kLoss},
      {"InfogainLoss", infogain_loss, {2, 3}, {0, 2}, kLoss},
      {"MultinomialLogisticLoss", multinomial_loss, {2, 2}, {0, 1}, kLoss},
      {"SigmoidCrossEntropyLoss", sigmoid_loss, {2, 2}, {0, 1}, kLoss},
      {"SmoothL1Loss", smooth_l1_loss, {2, 4}, {0, 1}, kLoss},
      {"SoftmaxWithLoss", softmax_loss, {2, 2}, {0, 2}, kLoss},
  };
}

}  // namespace doppio
