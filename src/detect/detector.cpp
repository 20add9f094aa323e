#include "doppio/detector.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <ranges>

#include "detect/detection_graph.hpp"
#include "detect/models.hpp"
#include "detect/uploader.hpp"
#include "io/download.hpp"
#include "io/files.hpp"
#include "io/images.hpp"
#include "net/weights.hpp"

namespace doppio {
namespace {

constexpr const char* kOnlyRgb = "a detector takes RGB images of width x height x 3 bytes";

io::Model with_preprocessing(io::Model model, const DetectorOptions& options) {
  using Spec = proto::DetectorParameter;
  const auto spec = [&] { return model.net.mutable_detector_param(); };
  for (const float value : options.mean) require(std::isfinite(value), "the mean must be finite");
  if (!options.mean.empty())
    *spec()->mutable_mean_value() = {options.mean.begin(), options.mean.end()};
  if (options.scale) {
    require(std::isnormal(*options.scale), "the scale must be finite and not 0");
    spec()->set_scale(*options.scale);
  }
  if (options.bgr) spec()->set_channel_order(*options.bgr ? Spec::BGR : Spec::RGB);
  return model;
}

/// A list for an SSD net may leave out the `background` class.
std::vector<std::string> class_names_of(const DetectorOptions& options, const std::string& model,
                                        const proto::DetectorParameter& spec, int classes,
                                        int background) {
  std::vector<std::string> names(spec.class_name().begin(), spec.class_name().end());
  if (!options.names.empty()) {
    names = io::read_names(options.names);
  } else if (names.empty()) {
    for (int label = 0; label < classes; ++label) names.push_back(text("class ", label));
  }
  if (std::ssize(names) == classes - 1 && background >= 0 && background < classes) {
    names.insert(names.begin() + background, "background");
  }
  require(std::ssize(names) == classes, options.names.empty() ? model : options.names,
          ": there are ", names.size(), " class names for the net's ", classes, " classes");
  return names;
}

std::string weights_for(const DetectorOptions& options, const std::filesystem::path& model,
                        const proto::DetectorParameter& spec) {
  if (!options.weights.empty()) return options.weights;
  if (spec.has_weights_source()) return io::fetch_weights(spec.weights_source());
  const std::filesystem::path beside = model.parent_path() / "weights.caffemodel";
  return model.filename() == "deploy.prototxt" && exists(beside) ? beside : "";
}

void check_trained(Network& net, Network& trained) {
  for (const Layer& layer : net.layers()) {
    require(layer.slots.empty() || trained.find_layer(layer.name()), layer.place,
            ": the training net has no such layer");
  }
}

Placement place(const PixelView& image, const Shape& input, Resize resize) {
  require(image.width > 0 && image.height > 0 &&
              std::ssize(image.pixels) == int64_t{3} * image.width * image.height,
          kOnlyRgb);
  const int64_t rows = input[2], cols = input[3];
  int64_t width = cols, height = rows;
  if (resize == Resize::letterbox && cols * image.height < rows * image.width) {
    height = std::max<int64_t>(1, image.height * cols / image.width);
  } else if (resize == Resize::letterbox) {
    width = std::max<int64_t>(1, image.width * rows / image.height);
  }
  return {image.pixels.data(),
          image.width,
          image.height,
          static_cast<int>(cols - width) / 2,
          static_cast<int>(rows - height) / 2,
          static_cast<int>(width),
          static_cast<int>(height)};
}

}  // namespace

class Detector::Pipeline {
 public:
  Pipeline(const DetectorOptions& options, Network* trained)
      : limits_{options.threshold, options.nms.value_or(0.45f)},
        batch_(options.batch),
        may_widen_(!options.precision && options.device.is_gpu()) {
    require(options.threshold >= 0 && options.threshold <= 1, "the threshold (", options.threshold,
            ") must be between 0 and 1");
    require(limits_.overlap >= 0 && limits_.overlap <= 1, "the NMS overlap (", limits_.overlap,
            ") must be between 0 and 1");
    require(options.batch > 0, "the batch size (", options.batch, ") must be positive");
    const std::string model = find_model(options.model);
    net_ = std::make_unique<Network>(
        with_preprocessing(io::read_model(model), options),
        NetOptions{.device = options.device,
                   .precision = options.precision.value_or(Precision::fp16)},
        trained);
    const proto::DetectorParameter& spec = net_->header().detector_param();
    const int classes = at_place(model, [&] { return check_detector(*net_); });
    if (const Layer* head = ssd_head(*net_)) follow(head->spec.detection_output_param(), options);
    class_names = class_names_of(options, model, spec, classes, limits_.background);
    const bool letterbox = spec.resize() == proto::DetectorParameter::LETTERBOX;
    resize_ = options.resize.value_or(letterbox ? Resize::letterbox : Resize::stretch);

    weights_ = trained ? model : weights_for(options, model, spec);
    if (trained) {
      check_trained(*net_, *trained);
    } else {
      if (!weights_.empty()) load_all_weights(*net_, weights_);
      require(unset_layers(*net_).empty(), model, ": the model needs a weights file");
    }
    input_ = net_->input(net_->input_names()[0]).shape();
    if (!net_->backend()->is_host()) uploader_.emplace(net_->backend());
    ports_.placements = make_buffer(batch_ * sizeof(Placement));
    make_room(int64_t{256} * batch_);
  }

  /// Appends the results for at most one batch.
  void detect(std::span<const PixelView> images, std::vector<Detections>& results) {
    std::vector<Found> found = find(images);
    std::ranges::sort(found, {}, [](const Found& box) {
      return std::tuple(-box.score, box.label, box.candidate);
    });
    const size_t first = results.size();
    results.resize(first + images.size());
    for (const auto& [image, label, candidate, score, box] : found) {
      Detections& own = results[first + image];
      if (own.size() < most_boxes_) own.push_back({label, score, box.x1, box.y1, box.x2, box.y2});
    }
  }

  int batch() const { return batch_; }

  std::vector<std::string> class_names;

 private:
  void follow(const proto::DetectionOutputParameter& ssd, const DetectorOptions& options) {
    limits_.overlap = options.nms.value_or(ssd.nms_param().nms_threshold());
    limits_.background = ssd.background_label_id();
    if (ssd.keep_top_k() > 0) most_boxes_ = ssd.keep_top_k();
    LOG_IF(WARNING, !net_->header().has_detector_param())
        << options.model << " does not say how it was trained, so it gets RGB pixels from 0 to "
        << "255. Most SSD nets need a mean, a scale or BGR.";
  }

  void make_room(int64_t boxes) {
    capacity_ = boxes;
    ports_.found = make_buffer(sizeof(FoundHeader) + boxes * sizeof(Found));
    plan_ = nullptr;
  }

  /// Callers take turns at the device, but gather their pixels for a GPU side by side.
  std::vector<Found> find(std::span<const PixelView> images) {
    std::vector<Placement> placements(batch_);
    for (size_t i = 0; i < images.size(); ++i) placements[i] = place(images[i], input_, resize_);
    std::optional<Uploader::Parcel> parcel;
    if (uploader_) parcel = uploader_->gather(images);

    const std::scoped_lock turn(mutex_);
    if (parcel) {
      for (auto&& [placement, pixels] : std::views::zip(placements, uploader_->send(*parcel))) {
        placement.pixels = pixels;
      }
    }
    std::ranges::copy(placements, ports_.placements->edit<Placement>());
    return run();
  }

  /// Runs again, with a new plan, if the numbers or the list turn out too small.
  std::vector<Found> run() {
    while (true) {
      if (!plan_) plan_ = compile_detection(*net_, ports_, limits_);
      plan_->run();
      const auto* header = ports_.found->read<FoundHeader>();
      if (header->not_finite > 0) {
        widen();
      } else if (header->count > capacity_) {
        make_room(int64_t{2} * header->count);
      } else {
        const auto* list = reinterpret_cast<const Found*>(header + 1);
        return {list, list + header->count};
      }
    }
  }

  void widen() {
    require(
        std::exchange(may_widen_, false), weights_,
        ": the net's output is not finite, so the weights are damaged or overflow the precision");
    LOG(WARNING) << "The model overflows fp16: using fp32";
    net_->options().precision = Precision::fp32;
    plan_ = nullptr;
  }

  op::Suppress limits_;
  size_t most_boxes_ = SIZE_MAX;  // Of one image.
  int batch_;
  bool may_widen_;
  Resize resize_ = Resize::stretch;
  std::string weights_;
  std::unique_ptr<Network> net_;
  Shape input_;
  std::optional<Uploader> uploader_;

  std::mutex mutex_;
  DetectionPorts ports_;
  int64_t capacity_ = 0;
  std::unique_ptr<Plan> plan_;
};

Detector::Detector(const DetectorOptions& options)
    : pipeline_(std::make_unique<Pipeline>(options, nullptr)) {}
Detector::Detector(const DetectorOptions& options, Network& trained)
    : pipeline_(std::make_unique<Pipeline>(options, &trained)) {}
Detector::Detector(Detector&&) noexcept = default;
Detector& Detector::operator=(Detector&&) noexcept = default;
Detector::~Detector() = default;

const std::vector<std::string>& Detector::class_names() const { return pipeline_->class_names; }

Detections Detector::detect(const Image& image) {
  if (image.channels == 1) return detect(io::with_channels(image, 3));
  return detect({&image, 1}).front();
}

std::vector<Detections> Detector::detect(std::span<const Image> images) {
  std::vector<PixelView> views;
  for (const Image& image : images) {
    require(image.channels == 3, kOnlyRgb);
    views.push_back({image.width, image.height, image.pixels});
  }
  return detect(views);
}

std::vector<Detections> Detector::detect(std::span<const PixelView> images) {
  std::vector<Detections> results;
  while (!images.empty()) {
    const size_t count = std::min<size_t>(images.size(), pipeline_->batch());
    pipeline_->detect(images.first(count), results);
    images = images.subspan(count);
  }
  return results;
}

}  // namespace doppio
