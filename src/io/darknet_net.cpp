#include "io/darknet_net.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

namespace doppio::io {
namespace {

using proto::LayerParameter;

/// A blob with the shape of one of its items.
struct FeatureMap {
  std::string blob;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
};

/// Options that leave a forward pass as it is: they steer training, scheduling or NMS.
bool is_inert(const std::string& key) {
  static const std::set<std::string> kInert = [] {
    const auto keys = split(
        "absolute assisted_excitation beta_nms bias_match burnin_update class_scale clip "
        "cls_normalizer coord_scale counters_per_class delta_normalizer dont_update dontsave "
        "dropblock dropblock_size_abs dropblock_size_rel focal_loss grad_centr ignore_thresh "
        "iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps learning_rate "
        "mask_scale max max_delta nms_kind noloss noobject_scale obj_normalizer object_scale "
        "objectness_smooth onlyforward random rescore resize show_details stopbackward stream "
        "thresh train_only_bn truth_thresh uc_normalizer wait_stream",
        ' ');
    return std::set<std::string>(keys.begin(), keys.end());
  }();
  return kInert.contains(key);
}

class Translator {
 public:
  Model translate(std::vector<Section>& sections) {
    for (Section& section : sections) {
      section_ = &section;
      at_place(text(section.place, ": [", section.type, "]"), [&] {
        if (&section == &sections.front()) return start();
        outputs_.push_back(translate_section());
        refuse_other_options();
      });
    }
    silence_unused_blobs();
    return std::move(model_);
  }

 private:
  FeatureMap translate_section() {
    static const std::map<std::string, FeatureMap (Translator::*)()> kSections = {
        {"avg", &Translator::avgpool},
        {"avgpool", &Translator::avgpool},
        {"conn", &Translator::connected},
        {"connected", &Translator::connected},
        {"conv", &Translator::convolutional},
        {"convolutional", &Translator::convolutional},
        {"cost", &Translator::cost},
        {"dropout", &Translator::dropout},
        {"max", &Translator::maxpool},
        {"maxpool", &Translator::maxpool},
        {"region", &Translator::region},
        {"reorg", &Translator::reorg},
        {"route", &Translator::route},
        {"sam", &Translator::sam},
        {"scale_channels", &Translator::scale_channels},
        {"shortcut", &Translator::shortcut},
        {"soft", &Translator::softmax},
        {"softmax", &Translator::softmax},
        {"upsample", &Translator::upsample},
        {"yolo", &Translator::yolo}};
    const auto found = kSections.find(section_->type);
    if (found != kSections.end()) return (this->*found->second)();
    std::vector<std::string> known;
    known.reserve(kSections.size());
    for (const auto& entry : kSections) known.push_back(entry.first);
    fail("this section is not supported; the nearest that is: [",
         nearest_name(section_->type, known), "]");
  }

  // Sections.

  /// Apart from the input, [net] only describes training.
  void start() {
    require(section_->type == "net" || section_->type == "network", "a cfg must start with [net]");
    input_ = {"data", positive("channels"), positive("height"), positive("width")};
    LayerParameter& layer = add("Input", "data", {});
    auto& shape = *layer.mutable_input_param()->add_shape();
    for (const int64_t dim : {int64_t{1}, input_.channels, input_.height, input_.width}) {
      shape.add_dim(dim);
    }
    if (flag("letter_box")) {
      model_.net.mutable_detector_param()->set_resize(proto::DetectorParameter::LETTERBOX);
    }
  }

  FeatureMap convolutional() {
    const FeatureMap x = output(-1);
    const int size = positive("size", 1);
    const int dilation = positive("dilation", 1);
    const int padding = at_least(0, "padding", 0);
    const int pad = flag("pad") ? size / 2 : padding;
    const bool normalized = std::max(flag("batch_normalize"), flag("cbn"));

    LayerParameter& layer = add("Convolution", numbered("conv"), {x.blob});
    auto& spec = *layer.mutable_convolution_param();
    spec.set_num_output(positive("filters", 1));
    spec.add_kernel_size(size);
    if (pad > 0) spec.add_pad(static_cast<int64_t>(pad) * dilation);
    if (dilation > 1) spec.add_dilation(dilation);
    if (const int groups = positive("groups", 1); groups > 1) spec.set_group(groups);
    const auto [stride, stride_y, stride_x] = strides();
    spec.add_stride(stride_y);
    if (stride_x != stride_y) spec.add_stride(stride_x);
    spec.set_bias_term(!normalized);
    spec.mutable_weight_filler()->set_type("msra");

    if (normalized) normalize(layer.top(0));
    const int64_t growth = (int64_t{2} * pad - size + 1) * dilation - 1;
    return activate({layer.top(0), spec.num_output(), (x.height + growth) / stride_y + 1,
                     (x.width + growth) / stride_x + 1},
                    "logistic");
  }

  FeatureMap connected() {
    const bool normalized = flag("batch_normalize");
    LayerParameter& layer = add("InnerProduct", numbered("fc"), {output(-1).blob});
    auto& spec = *layer.mutable_inner_product_param();
    spec.set_num_output(positive("output", 1));
    spec.set_bias_term(!normalized);
    spec.mutable_weight_filler()->set_type("msra");
    if (normalized) normalize(layer.top(0));
    return activate({layer.top(0), spec.num_output(), 1, 1}, "logistic");
  }

  FeatureMap maxpool() {
    const FeatureMap x = output(-1);
    const auto [stride, stride_y, stride_x] = strides();
    const int size = positive("size", stride);
    // `padding` is the sum of both sides, of which the far one has any odd pixel.
    const int padding = at_least(0, "padding", size - 1);
    const int before = padding / 2;
    const int after = padding - before;

    LayerParameter& layer = add("Pooling", numbered("pool"), {x.blob});
    auto& spec = *layer.mutable_pooling_param();
    spec.set_pool(proto::PoolingParameter::MAX);
    spec.set_kernel_size(size);
    if (before > 0) spec.set_pad(before);
    if (stride_x == stride_y) {
      spec.set_stride(stride_x);
    } else {
      spec.set_stride_h(stride_y);
      spec.set_stride_w(stride_x);
    }
    // Caffe's rounding up amounts to stride - 1 more padding at the end, which often is the same.
    if (stride_x != stride_y || after - before != stride_x - 1) {
      spec.set_round_mode(proto::PoolingParameter::FLOOR);
      if (after != before) spec.set_pad_end(after);
    }
    return {layer.top(0), x.channels, (x.height + padding - size) / stride_y + 1,
            (x.width + padding - size) / stride_x + 1};
  }

  FeatureMap avgpool() {
    const FeatureMap x = output(-1);
    LayerParameter& layer = add("Pooling", numbered("pool"), {x.blob});
    layer.mutable_pooling_param()->set_pool(proto::PoolingParameter::AVE);
    layer.mutable_pooling_param()->set_global_pooling(true);
    return {layer.top(0), x.channels, 1, 1};
  }

  FeatureMap upsample() {
    const FeatureMap x = output(-1);
    const int stride = positive("stride", 2);
    only("scale", 1);
    LayerParameter& layer = add("Upsample", numbered("upsample"), {x.blob});
    layer.mutable_upsample_param()->set_scale(stride);
    return {layer.top(0), x.channels, x.height * stride, x.width * stride};
  }

  FeatureMap reorg() {
    const FeatureMap x = output(-1);
    const int stride = positive("stride", 1);
    LayerParameter& layer = add("Reorg", numbered("reorg"), {x.blob});
    layer.mutable_reorg_param()->set_stride(stride);
    return {layer.top(0), x.channels * stride * stride, x.height / stride, x.width / stride};
  }

  /// Joins earlier outputs, or the same one of `groups` equal parts of each.
  FeatureMap route() {
    const int groups = positive("groups", 1);
    const int group = at_least(0, "group_id", 0);
    require(group < groups, "group_id (", group, ") must be below groups (", groups, ")");
    std::vector<FeatureMap> parts = references("layers");
    for (FeatureMap& part : parts) {
      require(part.channels % groups == 0, "groups (", groups, ") must divide the ", part.channels,
              " channels of ", part.blob);
      const int64_t share = part.channels / groups;
      part = channels(part, group * share, (group + 1) * share);
    }
    return concat(parts);
  }

  /// Adds earlier outputs to the last. Where the channel counts differ, the last one's stays and
  /// the channels that both have are added.
  FeatureMap shortcut() {
    only("alpha", 1);
    only("beta", 1);
    FeatureMap sum = output(-1);
    for (const FeatureMap& term : references("from")) {
      const int64_t common = std::min(sum.channels, term.channels);
      std::vector<FeatureMap> parts = cut(sum, {common});
      parts[0] = eltwise(parts[0], channels(sampled(term, sum), 0, common));
      sum = concat(parts);
    }
    return activate(sum, "linear");
  }

  FeatureMap sam() {
    const FeatureMap product = eltwise(output(-1), references("from").front());
    last_layer().mutable_eltwise_param()->set_operation(proto::EltwiseParameter::PROD);
    return activate(product, "linear");
  }

  /// Multiplies each channel of an earlier output by the last one's single value for it.
  FeatureMap scale_channels() {
    FeatureMap x = references("from").front();
    const std::string factors = add("Flatten", numbered("factors"), {output(-1).blob}).top(0);
    LayerParameter& layer = add("Scale", numbered("scale_channels"), {x.blob, factors});
    layer.mutable_scale_param()->set_axis(0);
    x.blob = layer.top(0);
    return activate(x, "linear");
  }

  FeatureMap dropout() {
    FeatureMap x = output(-1);
    LayerParameter& layer = add("Dropout", numbered("dropout"), {x.blob});
    layer.mutable_dropout_param()->set_dropout_ratio(section_->take("probability", 0.2f));
    x.blob = layer.top(0);
    return x;
  }

  FeatureMap softmax() {
    only("groups", 1);
    only("temperature", 1);
    FeatureMap x = output(-1);
    if (x.height * x.width > 1) x.blob = add("Flatten", numbered("flatten"), {x.blob}).top(0);
    return {add("Softmax", numbered("softmax"), {x.blob}).top(0), x.channels * x.height * x.width,
            1, 1};
  }

  FeatureMap cost() {
    section_->options.clear();
    return output(-1);
  }

  FeatureMap region() {
    only("coords", 4);
    proto::YoloParameter& spec = head("region");
    spec.set_anchor_unit(proto::YoloParameter::CELLS);
    // Without it Darknet leaves class scores raw, which no head of ours does.
    require(flag("softmax"), "only softmax=1 is supported");
    spec.set_softmax(true);
    return {};
  }

  FeatureMap yolo() {
    proto::YoloParameter& spec = head("yolo");
    if (const float scale = section_->take("scale_x_y", 1.f); scale != 1) spec.set_scale_x_y(scale);
    if (flag("new_coords")) spec.set_new_coords(true);
    return {};
  }

  // Layers that several sections need.

  proto::YoloParameter& head(const std::string& kind) {
    LayerParameter& layer = add("Yolo", numbered(kind), {output(-1).blob});
    layer.clear_top();
    proto::YoloParameter& spec = *layer.mutable_yolo_param();
    spec.set_num_classes(positive("classes", 20));
    const std::vector<float> sizes = section_->take_list<float>("anchors");
    const auto add_anchor = [&](int index) {
      require(index >= 0 && index < std::ssize(sizes) / 2, "needs anchor ", index,
              " (counting from 0), but \"anchors\" has ", sizes.size() / 2, " pairs");
      spec.mutable_anchor()->Add(sizes.begin() + 2L * index, sizes.begin() + 2L * index + 2);
    };
    const int count = positive("num", 1);
    const std::vector<int> mask = section_->take_list<int>("mask");
    std::ranges::for_each(mask, add_anchor);
    for (int index = 0; mask.empty() && index < count; ++index) add_anchor(index);
    return spec;
  }

  /// Darknet trains with an epsilon of 1e-5 under the root, which is Caffe's default.
  void normalize(const std::string& blob) {
    add_in_place("BatchNorm", "bn", blob);
    add_in_place("Scale", "scale", blob).mutable_scale_param()->set_bias_term(true);
  }

  FeatureMap activate(const FeatureMap& x, const std::string& fallback) {
    static const std::map<std::string, std::string> kTypes = {
        {"elu", "ELU"},     {"leaky", "ReLU"}, {"logistic", "Sigmoid"}, {"mish", "Mish"},
        {"relie", "ReLU"},  {"relu", "ReLU"},  {"relu6", "ReLU"},       {"silu", "Swish"},
        {"swish", "Swish"}, {"tanh", "TanH"}};
    const std::string name = section_->take("activation").value_or(fallback);
    if (name == "linear") return x;
    require(kTypes.contains(name), "the activation \"", name, "\" is not supported");
    LayerParameter& layer = add_in_place(kTypes.at(name), name, x.blob);
    if (name == "leaky") layer.mutable_relu_param()->set_negative_slope(0.1f);
    if (name == "relie") layer.mutable_relu_param()->set_negative_slope(0.01f);
    if (name == "relu6") layer.mutable_relu_param()->set_upper_bound(6);
    return x;
  }

  /// The pieces of `x` between `points`, of which those at either end do not count.
  std::vector<FeatureMap> cut(const FeatureMap& x, std::set<int64_t> points) {
    points.erase(0);
    points.insert(x.channels);
    if (points.size() == 1) return {x};
    LayerParameter& layer = add("Slice", numbered("slice"), {x.blob});
    layer.clear_top();
    std::vector<FeatureMap> pieces;
    int64_t first = 0;
    for (const int64_t last : points) {
      if (first > 0) layer.mutable_slice_param()->add_slice_point(first);
      layer.add_top(text(layer.name(), "_from_", first));
      pieces.push_back({*layer.top().rbegin(), last - first, x.height, x.width});
      first = last;
    }
    return pieces;
  }

  FeatureMap channels(const FeatureMap& x, int64_t first, int64_t last) {
    return cut(x, {first, last})[first > 0 ? 1 : 0];
  }

  /// Every nth pixel of `x`, if it is n times as wide and high as `like`.
  FeatureMap sampled(const FeatureMap& x, const FeatureMap& like) {
    const int64_t stride = x.width / like.width;
    if (stride < 2 || x.width != stride * like.width || x.height != stride * like.height) return x;
    LayerParameter& layer = add("Pooling", numbered("sample"), {x.blob});
    auto& spec = *layer.mutable_pooling_param();
    spec.set_kernel_size(1);
    spec.set_stride(stride);
    spec.set_round_mode(proto::PoolingParameter::FLOOR);
    return {layer.top(0), x.channels, like.height, like.width};
  }

  FeatureMap concat(const std::vector<FeatureMap>& parts) {
    if (parts.size() == 1) return parts[0];
    LayerParameter& layer = add("Concat", numbered("concat"), {});
    FeatureMap whole{layer.top(0), 0, parts[0].height, parts[0].width};
    for (const FeatureMap& part : parts) {
      require_same_size(parts[0], part);
      layer.add_bottom(part.blob);
      whole.channels += part.channels;
    }
    return whole;
  }

  FeatureMap eltwise(FeatureMap a, const FeatureMap& b) {
    require_same_size(a, b);
    a.blob = add("Eltwise", numbered(section_->type), {a.blob, b.blob}).top(0);
    return a;
  }

  static void require_same_size(const FeatureMap& a, const FeatureMap& b) {
    require(a.height == b.height && a.width == b.width, a.blob, " is ", a.width, "x", a.height,
            " but ", b.blob, " is ", b.width, "x", b.height,
            "; they must be equal, for which YOLO nets need a width and height that are multiples "
            "of 32");
  }

  /// Caffe would make outputs of them. Only the last section's belongs there.
  void silence_unused_blobs() {
    std::set<std::string> unused;
    for (const LayerParameter& layer : model_.net.layer()) {
      for (const std::string& bottom : layer.bottom()) unused.erase(bottom);
      unused.insert(layer.top().begin(), layer.top().end());
    }
    unused.erase(outputs_.empty() ? input_.blob : outputs_.back().blob);
    if (!unused.empty()) add("Silence", "unused", {unused.begin(), unused.end()}).clear_top();
  }

  // Building the net.

  /// Adds a layer whose one top has the layer's name.
  LayerParameter& add(const std::string& type, const std::string& name,
                      const std::vector<std::string>& bottoms) {
    model_.places.push_back(section_->place);
    LayerParameter& layer = *model_.net.add_layer();
    layer.set_name(name);
    layer.set_type(type);
    for (const std::string& bottom : bottoms) layer.add_bottom(bottom);
    layer.add_top(name);
    return layer;
  }

  LayerParameter& add_in_place(const std::string& type, const std::string& stem,
                               const std::string& blob) {
    LayerParameter& layer = add(type, numbered(stem), {blob});
    layer.set_top(0, blob);
    return layer;
  }

  LayerParameter& last_layer() { return *model_.net.mutable_layer()->rbegin(); }

  /// A new name with Darknet's number for this section: "conv_4", or "slice_4_1" for a second one.
  std::string numbered(const std::string& stem) {
    const std::string name = text(stem, "_", outputs_.size());
    const int earlier = uses_[name]++;
    return earlier == 0 ? name : text(name, "_", earlier);
  }

  /// The output of a section, counted from the first or, if negative, back from this one.
  FeatureMap output(int reference) const {
    const int64_t index = reference < 0 ? std::ssize(outputs_) + reference : reference;
    if (index == -1) return input_;
    require(index >= 0 && index < std::ssize(outputs_), "refers to layer ", reference,
            ", but only ", outputs_.size(), " layers come before it");
    const FeatureMap& x = outputs_[index];
    require(!x.blob.empty(), "reads layer ", index, ", which is a detection head");
    require(std::min(x.height, x.width) > 0, "the window of ", x.blob, " is larger than its input");
    require(std::max({x.channels, x.height, x.width}) <= kLargest, "its input is too large");
    return x;
  }

  // Reading options.

  std::vector<FeatureMap> references(const std::string& key) {
    std::vector<FeatureMap> maps;
    for (const int reference : section_->take_list<int>(key)) maps.push_back(output(reference));
    require(!maps.empty(), "needs \"", key, '"');
    return maps;
  }

  int at_least(int least, const std::string& key, std::optional<int> fallback) {
    require(fallback || section_->options.contains(key), "needs \"", key, '"');
    const int value = section_->take(key, fallback.value_or(0));
    require(value >= least && value <= kLargest, key, " (", value, ") must be between ", least,
            " and ", kLargest);
    return value;
  }

  int positive(const std::string& key, std::optional<int> fallback = {}) {
    return at_least(1, key, fallback);
  }

  bool flag(const std::string& key) { return section_->take(key, 0) != 0; }

  struct Strides {
    int both, y, x;
  };

  Strides strides() {
    const int both = positive("stride", 1);
    return {both, positive("stride_y", both), positive("stride_x", both)};
  }

  void only(const std::string& key, float supported) {
    require(section_->take(key, supported) == supported, "only ", key, "=", supported,
            " is supported");
  }

  /// Darknet's remaining features are all off at 0 or "none".
  void refuse_other_options() const {
    for (const auto& [key, value] : section_->options) {
      require(is_inert(key) || value == "0" || value == "none", key, "=", value,
              " is misspelt or not supported");
    }
  }

  /// Keeps the product of any three sizes inside 64 bits.
  static constexpr int kLargest = 1 << 20;

  Model model_;
  Section* section_ = nullptr;
  FeatureMap input_;
  std::vector<FeatureMap> outputs_;  ///< Of the sections after [net]. A head's has no blob.
  std::map<std::string, int> uses_;
};

}  // namespace

Model darknet_net(std::vector<Section> sections, const std::string& name) {
  Model model = Translator().translate(sections);
  model.net.set_name(std::filesystem::path(name).stem());
  return model;
}

}  // namespace doppio::io
