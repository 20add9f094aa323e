#include <atomic>
#include <cstdlib>
#include <deque>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/photos.hpp"
#include "cli/table.hpp"
#include "cli/workers.hpp"
#include "core/parallel.hpp"
#include "doppio/detector.hpp"
#include "io/drawing.hpp"
#include "io/strings.hpp"

DEFINE_string(names, "", "A file with the name of each class on a line");
DEFINE_double(threshold, 0.25, "The score that a detection must exceed");
DEFINE_double(nms, 0.45,
              "The overlap above which the weaker of two boxes of one class is dropped; by default "
              "an SSD net has its own");
DEFINE_string(mean, "",
              "What to subtract from the pixels: one value, or one for each channel in the net's "
              "order, separated by commas");
DEFINE_double(scale, 0, "What to multiply the pixels by after that; by default the model decides");
DEFINE_bool(bgr, false,
            "The net takes blue first, or with --nobgr red; by default the model decides");
DEFINE_string(resize, "", "stretch or letterbox; by default the model decides");
DEFINE_string(output, "", "Where to draw the boxes: an image file for one photo, or a folder");

namespace doppio::cli {
namespace {

using Names = std::vector<std::string>;

template <class T, class Flag>
std::optional<T> if_given(const char* name, Flag value) {
  if (!is_given(name)) return std::nullopt;
  return static_cast<T>(value);
}

void print_json(const Photo& photo, const Image& image, const Detections& detections,
                const Names& names) {
  using Json = nlohmann::ordered_json;
  const auto rounded = [](float value, double per_unit) {
    return std::round(value * per_unit) / per_unit;
  };
  Json list = Json::array();
  for (const auto& [label, score, x1, y1, x2, y2] : detections) {
    list.push_back(
        {{"label", names[label]},
         {"score", rounded(score, 1e6)},
         {"box", {rounded(x1, 100), rounded(y1, 100), rounded(x2, 100), rounded(y2, 100)}}});
  }
  const Json line{{"image", photo.path},
                  {"width", image.width},
                  {"height", image.height},
                  {"detections", list}};
  std::cout << line.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

void print_table(const Photo& photo, const Image& image, const Detections& detections,
                 const Names& names) {
  std::cout << printable(photo.path) << " (" << image.width << 'x' << image.height
            << "): " << detections.size() << (detections.size() == 1 ? " object\n" : " objects\n");
  if (detections.empty()) return;
  Table table{{"label", "score", "left", "top", "right", "bottom"}};
  for (const auto& [label, score, x1, y1, x2, y2] : detections) {
    table.push_back(
        {names[label], fixed(score, 2), fixed(x1, 0), fixed(y1, 0), fixed(x2, 0), fixed(y2, 0)});
  }
  print(table, "<>>>>>", "  ");
}

void annotate(const Photo& photo, Image image, const Detections& detections, const Names& names) {
  std::vector<io::LabelledBox> boxes;
  for (const auto& [label, score, x1, y1, x2, y2] : detections) {
    boxes.push_back({x1, y1, x2, y2, names[label] + ' ' + fixed(score, 2), label});
  }
  io::draw_boxes(image, boxes);
  write_image(photo.annotated_path, image);
}

/// Takes photos through decoding, detection and drawing. Other threads decode ahead of the detector
/// and draw behind it; the results come in order.
class Run {
 public:
  explicit Run(std::vector<Photo> photos) : photos_(std::move(photos)) {}

  /// Returns whether every photo went through.
  bool go() {
    DetectorOptions options;
    std::future<Detector> starting = std::async(std::launch::async, [&] {
      options = detector_options(photos_.size());
      return Detector(options);
    });
    decode_during(starting);
    Detector detector = starting.get();
    while (taken_ < photos_.size()) {
      std::vector<const Photo*> photos;
      std::vector<Image> images;
      while (taken_ < photos_.size() && std::ssize(images) < options.batch) {
        decode_ahead(2 * options.batch + thread_count());
        attempt([&] {
          images.push_back(decoding_.front().get());
          photos.push_back(&photos_[taken_]);
        });
        decoding_.pop_front();
        ++taken_;
      }
      const std::vector<Detections> results = detector.detect(images);
      for (size_t i = 0; i < images.size(); ++i)
        deliver(*photos[i], std::move(images[i]), results[i], detector.class_names());
      std::cout.flush();
    }
    finish_drawings(0);
    return all_well_;
  }

 private:
  template <class Action>
  void attempt(const Action& action) {
    try {
      action();
    } catch (const Error& error) {
      report(error);
      all_well_ = false;
    }
  }

  void decode_ahead(size_t count) {
    while (decoding_.size() < count && taken_ + decoding_.size() < photos_.size()) {
      const Photo& photo = photos_[taken_ + decoding_.size()];
      decoding_.push_back(workers_.start([this, &photo] {
        Image image = read_image(photo.path, 3);
        decoded_bytes_ += image.pixels.size();
        return image;
      }));
    }
  }

  /// A GPU takes as long to start as a thousand photos take to decode.
  void decode_during(const std::future<Detector>& starting) {
    constexpr size_t kMostBytes = size_t{256} << 20;
    for (size_t i = 0; i < photos_.size() && decoded_bytes_ < kMostBytes; ++i) {
      if (starting.wait_for(std::chrono::seconds(0)) == std::future_status::ready) return;
      decode_ahead(i + thread_count());
      decoding_[i].wait();
    }
  }

  void deliver(const Photo& photo, Image image, const Detections& detections, const Names& names) {
    (FLAGS_json ? print_json : print_table)(photo, image, detections, names);
    if (photo.annotated_path.empty()) return;
    finish_drawings(thread_count());
    drawing_.push_back(
        workers_.start([&photo, image = std::move(image), detections, names] mutable {
          annotate(photo, std::move(image), detections, names);
        }));
  }

  void finish_drawings(size_t all_but) {
    for (; drawing_.size() > all_but; drawing_.pop_front())
      attempt([&] { drawing_.front().get(); });
  }

  std::vector<Photo> photos_;
  size_t taken_ = 0;
  std::atomic<size_t> decoded_bytes_ = 0;
  std::deque<std::future<Image>> decoding_;
  std::deque<std::future<void>> drawing_;
  bool all_well_ = true;
  // Where there are many cores, feeding the detector takes one of them.
  Workers workers_{static_cast<size_t>(thread_count() - thread_count() / 16)};
};

}  // namespace

DetectorOptions detector_options(size_t photos) {
  constexpr size_t kGpuBatch = 16;
  DetectorOptions options{.weights = FLAGS_weights,
                          .names = FLAGS_names,
                          .threshold = static_cast<float>(FLAGS_threshold),
                          .nms = if_given<float>("nms", FLAGS_nms),
                          .scale = if_given<float>("scale", FLAGS_scale),
                          .bgr = if_given<bool>("bgr", FLAGS_bgr),
                          .precision = chosen_precision()};
  for (const std::string& item : items_of(FLAGS_mean)) {
    options.mean.push_back(at_place("--mean", [&] { return io::parse_number<float>(item); }));
  }
  if (!FLAGS_model.empty()) options.model = FLAGS_model;
  require(FLAGS_resize.empty() || FLAGS_resize == "stretch" || FLAGS_resize == "letterbox",
          "--resize is \"", FLAGS_resize, "\", but must be stretch or letterbox");
  if (!FLAGS_resize.empty())
    options.resize = FLAGS_resize == "stretch" ? Resize::stretch : Resize::letterbox;
  const std::optional<Device> device = chosen_device();
  options.device = device ? *device : gpu_count() > 0 ? Device::gpu() : Device::cpu();
  const size_t batch = options.device.is_gpu() ? std::min(photos, kGpuBatch) : 1;
  options.batch = FLAGS_batch != 0 ? FLAGS_batch : static_cast<int>(batch);
  return options;
}

int detect(const Arguments& arguments) {
  require(!arguments.empty(), "detect needs a photo or a folder of photos");
  // Each of CUDA's eight work queues takes 10 ms to open and close, and decoding is the limit here.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", /*replace=*/0);
  return Run(list_photos(arguments, FLAGS_output)).go() ? 0 : 1;
}

}  // namespace doppio::cli
