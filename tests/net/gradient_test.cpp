#include <numeric>

#include "net/network.hpp"
#include "net/support.hpp"

namespace doppio {
namespace {

/// Compares a net's backward pass with central differences of a random mix of its outputs.
///
/// An input's name says what it holds: "label" has the classes 0 to 2 and "flag" 0 or 1, and these
/// have no gradient. "positive" is positive, and any other has both signs.
class GradientCheck {
 public:
  explicit GradientCheck(Net net) : net_(std::move(net)) {
    for (const std::string& name : net_.input_names()) fill_input(name);
    for (const SharedParameter& parameter : net_.network().parameters()) {
      parameter->has_values = true;
      const float least = parameter->is_statistic ? 0.5f : -0.5f;
      set_data(parameter->blob, dice_.uniform(parameter->blob.count(), least, least + 1));
      if (parameter->is_statistic) continue;
      variables_.emplace_back(text(parameter->layer, '[', parameter->index, ']'), parameter->blob);
    }
    for (const std::string& name : net_.output_names()) {
      Blob& output = net_.blob(name);
      std::ranges::copy(dice_.uniform(output.count()), output.mutable_diff().begin());
    }
  }

  void run() {
    objective();
    net_.backward();
    for (auto& [name, blob] : variables_) {
      const Floats gradient = diff_of(blob);
      const auto [least, most] = std::ranges::minmax(gradient);
      const float tolerance = 2e-3f * std::max({-least, most, 0.1f});
      for (int64_t sample = 0; sample < std::min(blob.count(), kSamples); ++sample) {
        const int64_t i = sample * 7919 % blob.count();
        ASSERT_NEAR(gradient[i], slope(blob, i), tolerance) << "element " << i << " of " << name;
      }
    }
  }

 private:
  static constexpr int64_t kSamples = 40;
  static constexpr float kStep = 1.f / 256;

  void fill_input(const std::string& name) {
    Blob& blob = net_.input(name);
    const std::span<float> values = blob.mutable_data();
    const int count = static_cast<int>(blob.count());
    if (name == "label" || name == "flag") {
      for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i % (name == "flag" ? 2 : 3));
      return;
    }
    // Evenly spaced, so that no step crosses a kink at zero or makes another element the greatest.
    const int negatives = count / 2;
    const float spacing = 2 / static_cast<float>(count - negatives);
    const float offset = variables_.empty() ? 0.3f : 0.7f;
    for (int i = 0; i < count; ++i) {
      const float value = (static_cast<float>(i - negatives) + offset) * spacing;
      values[i] = name == "positive" ? value / 2 + 1.5f : value;
      std::swap(values[i], values[dice_(0, i)]);
    }
    variables_.emplace_back(name, blob);
  }

  double objective() {
    net_.network().restart(1, {});  // Random layers draw the same every time.
    double total = net_.forward();
    for (const std::string& name : net_.output_names()) {
      if (net_.loss_weight(name) != 0) continue;
      const std::span<const float> data = net_.blob(name).data(), diff = net_.blob(name).diff();
      for (size_t i = 0; i < data.size(); ++i) total += double{data[i]} * diff[i];
    }
    return total;
  }

  double slope(Blob& blob, int64_t index) {
    const float value = blob.data()[index];
    const auto objective_at = [&](float moved) {
      blob.mutable_data()[index] = moved;
      return objective();
    };
    const double rise = objective_at(value + kStep) - objective_at(value - kStep);
    blob.mutable_data()[index] = value;
    return rise / (2 * kStep);
  }

  Net net_;
  Dice dice_;
  std::vector<std::pair<std::string, Blob>> variables_;
};

class Gradient : public OnTarget {
 protected:
  using Inputs = std::vector<std::pair<std::string, Shape>>;

  static void check_net(const std::string& prototxt) {
    SCOPED_TRACE(prototxt);
    GradientCheck(make_net("force_backward: true\n" + prototxt, options(Phase::train))).run();
  }

  static void check(const std::string& type, const std::string& settings = "",
                    const Inputs& inputs = {{"x", {2, 3, 5, 3}}}, const std::string& tops = "y") {
    std::string prototxt, bottoms;
    for (const auto& [name, shape] : inputs) {
      prototxt += input(name, shape);
      bottoms += name + " ";
    }
    check_net(prototxt + layer(type, bottoms, tops, settings));
  }
};

TEST_P(Gradient, OfActivations) {
  for (const char* type : {"AbsVal", "BNLL", "Exp", "Mish", "PReLU", "ReLU", "Sigmoid", "TanH"}) {
    check(type);
  }
  check("ReLU", "relu_param { negative_slope: 0.1 upper_bound: 2 }");
  check("ReLU", "relu_param { negative_slope: -0.5 upper_bound: 0.8 }");
  check("PReLU", "prelu_param { channel_shared: true }");
  check("ELU", "elu_param { alpha: 0.7 }", {{"x", {2, 7}}});
  check("Swish", "swish_param { beta: 1.5 }");
  check("Clip", "clip_param { min: -0.8 max: 1.2 }");
  check("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }");
  check("Log", "log_param { base: 10 scale: 2 shift: 1 }", {{"positive", {3, 7}}});
  check("Power", "power_param { power: 2 scale: -0.5 shift: 1 }");
  check("Power", "power_param { power: -0.7 scale: 2 }", {{"positive", {3, 7}}});
  check("Threshold");
  check("Dropout", "dropout_param { dropout_ratio: 0.3 }");
  for (const int axis : {0, 1, 2, -1}) check("Softmax", text("softmax_param { axis: ", axis, " }"));
}

TEST_P(Gradient, OfConvolutions) {
  const auto both = [](const std::string& settings, const Shape& shape) {
    for (const char* type : {"Convolution", "Deconvolution"}) {
      check(type, text("convolution_param { ", settings, " }"), {{"x", shape}});
    }
  };
  both("num_output: 5 kernel_size: 3 pad: 1", {2, 3, 5, 7});
  both("num_output: 16 kernel_size: 1 bias_term: false", {1, 8, 3, 3});
  both("num_output: 6 kernel_size: 3 stride: 2 group: 2", {2, 4, 6, 5});
  both("num_output: 5 kernel_size: 3 pad: 1 group: 5", {2, 5, 4, 3});
  both("num_output: 2 kernel_size: 2 dilation: 2 pad: 1", {1, 3, 5, 5});
  both("num_output: 3 kernel_h: 1 kernel_w: 4 stride_h: 3 stride_w: 1 pad_w: 2", {1, 2, 5, 7});
  both("num_output: 3 kernel_size: 3 stride: 2", {2, 2, 9});
  both("num_output: 2 kernel_size: [2, 3, 2] pad: 1", {1, 2, 3, 4, 3});
  both("num_output: 2 kernel_size: 2 axis: 2", {2, 2, 3, 3, 3});
  check("Im2col", "convolution_param { kernel_size: 2 stride: 2 pad: 1 }");
}

TEST_P(Gradient, OfPooling) {
  for (const char* method : {"MAX", "AVE"}) {
    for (const char* window : {"kernel_size: 2 stride: 2", "kernel_size: 3 stride: 2 pad: 1",
                               "kernel_h: 3 kernel_w: 2", "global_pooling: true"}) {
      check("Pooling", text("pooling_param { pool: ", method, " ", window, " }"));
    }
  }
  check("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }",
        {{"positive", {1, 3, 3, 3}}});
  check("SPP", "spp_param { pyramid_height: 2 }");
}

TEST_P(Gradient, OfNormalizations) {
  check("BatchNorm");
  check("BatchNorm", "", {{"x", {7, 3}}});
  check("BatchNorm", "batch_norm_param { use_global_stats: true }");
  check("LRN", "lrn_param { local_size: 3 alpha: 0.5 k: 2 }", {{"x", {2, 7, 3, 1}}});
  check("LRN", "lrn_param { local_size: 5 beta: 0.6 }");
  check("LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }");
  check("MVN");
  check("MVN", "mvn_param { across_channels: true normalize_variance: false }");
}

TEST_P(Gradient, OfArithmetic) {
  const Inputs pair{{"x", {2, 3, 5}}, {"z", {2, 3, 5}}};
  check("InnerProduct", "inner_product_param { num_output: 7 }");
  check("InnerProduct", "inner_product_param { num_output: 1 axis: 2 transpose: true }");
  check("Embed", "embed_param { input_dim: 4 num_output: 5 }", {{"label", {7}}});
  check("Scale", "scale_param { bias_term: true }");
  check("Scale", "scale_param { axis: 2 num_axes: -1 }");
  check("Scale", "scale_param { axis: 0 }", {{"x", {2, 3, 5, 3}}, {"z", {2, 3}}});
  check("Bias", "bias_param { num_axes: 0 }");
  check("Bias", "", {{"x", {2, 3, 5, 3}}, {"z", {3, 5}}});
  check("Eltwise", "eltwise_param { coeff: [2, -0.5] }", pair);
  check("Eltwise", "eltwise_param { operation: PROD }", pair);
  check("Eltwise", "eltwise_param { operation: MAX }", pair);
  for (const char* operation : {"SUM", "ASUM", "SUMSQ", "MEAN"}) {
    check("Reduction", text("reduction_param { axis: 2 coeff: -0.5 operation: ", operation, " }"));
  }
}

TEST_P(Gradient, OfRearrangements) {
  check("Concat", "", {{"x", {2, 3, 2, 3}}, {"z", {2, 1, 2, 3}}});
  check("Concat", "concat_param { axis: -1 }", {{"x", {2, 3}}, {"z", {2, 4}}});
  check("Slice", "slice_param { axis: 2 slice_point: [1, 4] }", {{"x", {2, 3, 5}}}, "a b c");
  check("Split", "", {{"x", {2, 3, 5}}}, "a b c");
  check("Crop", "crop_param { offset: [2, 1] }", {{"x", {2, 3, 5, 3}}, {"flag", {2, 3, 2, 2}}});
  check("Flatten");
  check("Reshape", "reshape_param { shape { dim: [0, 5, -1] } }");
  check("Tile", "tile_param { axis: 2 tiles: 3 }");
  check("Upsample", "upsample_param { scale: 3 }");
  check("Reorg", "reorg_param { stride: 2 }", {{"x", {1, 4, 2, 6}}});
  check("BatchReindex", "", {{"x", {4, 5}}, {"label", {7}}});
  check("Filter", "", {{"x", {5, 3}}, {"flag", {5}}});
}

TEST_P(Gradient, OfLosses) {
  const Inputs scores{{"x", {5, 3}}, {"label", {5}}}, maps{{"x", {2, 3, 5}}, {"label", {2, 5}}};
  check("SoftmaxWithLoss", "loss_weight: 2", scores);
  check("SoftmaxWithLoss", "loss_param { ignore_label: 1 }", maps);
  check("SoftmaxWithLoss", "loss_param { normalization: BATCH_SIZE }", maps, "loss probabilities");
  check("SigmoidCrossEntropyLoss", "", {{"x", {3, 5}}, {"flag", {3, 5}}});
  check("SigmoidCrossEntropyLoss", "loss_param { ignore_label: 2 normalization: VALID }",
        {{"x", {3, 5}}, {"label", {3, 5}}});
  check("EuclideanLoss", "", {{"x", {3, 2}}, {"z", {3, 2}}});
  check("HingeLoss", "", scores);
  check("HingeLoss", "hinge_loss_param { norm: L2 }", scores);
  check("MultinomialLogisticLoss", "", {{"positive", {5, 3}}, {"label", {5}}});
  check("InfogainLoss", "", {{"x", {2, 3, 5}}, {"label", {2, 5}}, {"flag", {3, 3}}});
  for (const char* version : {"false", "true"}) {
    check("ContrastiveLoss",
          text("contrastive_loss_param { margin: 3 legacy_version: ", version, " }"),
          {{"x", {7, 2}}, {"z", {7, 2}}, {"flag", {7}}});
  }
}

TEST_P(Gradient, OfForkLayers) {
  check("Permute", "permute_param { order: [0, 2, 3, 1] }");
  check("ShuffleChannel", "shuffle_channel_param { group: 2 }", {{"x", {2, 6, 2, 1}}});
  check("Normalize");
  check("Normalize", "norm_param { across_spatial: false channel_shared: false }");
  check("BN");
  check("BN", "bn_param { momentum: 0.9 }");
  check("BatchNorm", "batch_norm_param { scale_bias: true }");
  check("Axpy", "", {{"a", {2, 3, 1, 1}}, {"x", {2, 3, 2, 2}}, {"z", {2, 3, 2, 2}}});
  check("Interp", "interp_param { height: 7 width: 2 }");
  check("Upsample", "", {{"x", {1, 2, 2, 2}}, {"label", {1, 2, 2, 2}}});
  check("SmoothL1Loss", "", {{"x", {3, 5}}, {"z", {3, 5}}, {"label", {3, 5}}, {"flag", {3, 5}}});
}

TEST_P(Gradient, OfResearchLayers) {
  const auto pooling = [](const std::string& settings, const Inputs& inputs) {
    check("Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 " + settings + " }", inputs);
  };
  const Shape image{2, 3, 5, 3}, pooled{2, 3, 3, 2};
  for (const char* method : {"SUM", "FIX fix_x: 2", "AVE count_pad: false"}) {
    pooling(text("pool: ", method), {{"x", image}});
  }
  pooling("pool: SWITCH", {{"x", image}, {"label", pooled}});
  pooling("pool: SWITCH mask_index_type: LOCAL", {{"x", image}, {"label", pooled}});
  pooling("pool: SOFT_SWITCH", {{"x", image}, {"z", pooled.with(1, 27)}});
  pooling("pool: MAX", {{"x", {1, 2, 3, 4, 3}}});
  check("RReLU");
  check("LayerNorm", "layer_norm_param { axis: 2 }");
  for (const char* mode : {"NEAREST", "BILINEAR", "AREA"}) {
    check("Resize", text("interpolate_param { height: 2 width: 7 mode: ", mode, " }"));
  }
  for (const char* operation : {"SQRT", "RECIPROCAL", "GAMMA", "LOG_GAMMA"}) {
    check("Unary", text("unary_param { operation: ", operation, " }"), {{"positive", {3, 7}}});
  }
  check("Eltwise", "eltwise_param { operation: DIV }", {{"x", {3, 7}}, {"positive", {3, 7}}});
  check("Eltwise", "eltwise_param { operation: POW }", {{"positive", {3, 7}}, {"x", {3, 7}}});
  for (const char* operation : {"MAX", "LOG_SUM_EXP"}) {
    check("Reduction", text("reduction_param { axis: 2 coeff: -0.5 operation: ", operation, " }"));
  }
  check("SigmoidCrossEntropyLoss", "loss_param { class_balanced: true }",
        {{"x", {3, 5}}, {"flag", {3, 5}}});
  check("GaussianMixture", "gaussian_mixture_param { components: 3 }", {{"x", {5, 4}}});
  check("Scatter", "", {{"x", {5, 2}}, {"label", {5}}, {"z", {4, 2}}});
}

TEST_P(Gradient, OfRecurrentLayers) {
  // With one stream its first flag is 0, so no pass depends on the one before.
  for (const char* type : {"RNN", "LSTM"}) {
    check(type, "recurrent_param { num_output: 3 }",
          {{"x", {4, 1, 5}}, {"flag", {4, 1}}, {"z", {1, 2}}});
  }
  check("LSTM", "recurrent_param { num_output: 2 expose_hidden: true }",
        {{"x", {2, 3, 5}}, {"flag", {2, 3}}, {"h", {1, 3, 2}}, {"c", {1, 3, 2}}}, "y h2 c2");
  check("LSTMUnit", "", {{"c", {1, 3, 2}}, {"x", {1, 3, 8}}, {"flag", {1, 3}}}, "c2 h");
}

TEST_P(Gradient, ThroughInPlaceChains) {
  check_net(input("x", {2, 3, 3, 3}) + layer("Sigmoid", "x", "y") +
            layer("Scale", "y", "y", "name: 'scale' scale_param { bias_term: true }") +
            layer("TanH", "y", "y", "name: 'tanh'") + layer("Dropout", "y", "y", "name: 'drop'") +
            layer("Power", "y", "y", "name: 'square' power_param { power: 2 }"));
}

TEST_P(Gradient, ThroughFanOutAndALossOnAHiddenBlob) {
  check_net(input("x", {2, 5}) + layer("TanH", "x", "a", "loss_weight: 0.5") +
            layer("Eltwise", "a a x", "b", "eltwise_param { operation: PROD }") +
            layer("Concat", "a b a", "y"));
}

TEST_P(Gradient, OfSharedParameters) {
  const std::string shared = "param { name: 'w' } inner_product_param { num_output: 5 }";
  check_net(input("x", {2, 5}) + layer("InnerProduct", "x", "a", shared) + layer("TanH", "a", "b") +
            layer("InnerProduct", "b", "y", shared));
}

TEST_P(Gradient, OfAFusedResidualBlock) {
  check_net(input("x", {1, 3, 3, 3}) + layer("BatchNorm", "x", "a") +
            layer("Scale", "a", "b", "scale_param { bias_term: true }") +
            layer("Eltwise", "b x", "c") + layer("ReLU", "c", "d") +
            layer("Convolution", "d", "e", "convolution_param { num_output: 3 kernel_size: 1 }") +
            layer("Eltwise", "e x", "f") +
            layer("ReLU", "f", "y", "relu_param { negative_slope: 0.1 }"));
}

DOPPIO_TEST_ON(Gradient, each_device());

}  // namespace
}  // namespace doppio
