#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <iostream>

#include "cli/commands.hpp"
#include "cli/detect_output.hpp"
#include "cli/photos.hpp"
#include "cli/workers.hpp"
#include "core/parallel.hpp"
#include "doppio/detector.hpp"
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

template <class T, class Flag>
std::optional<T> if_given(const char* name, Flag value) {
  if (!is_given(name)) return std::nullopt;
  return static_cast<T>(value);
}

template <class T>
bool is_ready(const std::future<T>& future, std::chrono::milliseconds patience = {}) {
  return future.wait_for(patience) == std::future_status::ready;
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
      if (!options.device.is_gpu()) stock_limit_ = 0;
      return Detector(options);
    });
    while (!is_ready(starting, std::chrono::milliseconds(1))) decode_ahead(1);
    Detector detector = starting.get();

    // One thread barely gathers photos for a GPU as fast as sixteen decode them.
    const size_t feeder_count = options.device.is_gpu() ? std::clamp(thread_count() / 8, 1, 4) : 1;
    Workers feeders(feeder_count);
    while (taken_ < photos_.size()) {
      detecting_.push_back(feeders.start([&, batch = take(options.batch)] mutable {
        // On a GPU's host the other cores are busy decoding.
        std::optional<OneThread> alone;
        if (options.device.is_gpu()) alone.emplace();
        batch.results = detector.detect(batch.images);
        return std::move(batch);
      }));
      deliver_batches(feeder_count, detector.class_names());
    }
    deliver_batches(0, detector.class_names());
    finish_drawings(0);
    return all_well_;
  }

 private:
  struct Batch {
    std::vector<const Photo*> photos;
    std::vector<Image> images;
    std::vector<Detections> results;
  };

  template <class Action>
  void attempt(const Action& action) {
    try {
      action();
    } catch (const Error& error) {
      report(error);
      all_well_ = false;
    }
  }

  bool decoders_want_work() const {
    const size_t enough = 2 * static_cast<size_t>(thread_count());
    return stock_ < stock_limit_ &&
           (decoding_.size() < enough || is_ready(decoding_[decoding_.size() - enough]));
  }

  /// Has at least `count` photos decoded or under way.
  void decode_ahead(size_t count) {
    while (taken_ + decoding_.size() < photos_.size() &&
           (decoding_.size() < count || decoders_want_work())) {
      const Photo& photo = photos_[taken_ + decoding_.size()];
      decoding_.push_back(workers_.start([this, &photo] {
        Image image = read_image(photo.path, 3);
        stock_ += image.pixels.size();
        return image;
      }));
    }
  }

  /// The next `count` photos that can be read, or as many as are left.
  Batch take(size_t count) {
    Batch batch;
    for (; taken_ < photos_.size() && batch.images.size() < count; ++taken_) {
      decode_ahead(count + thread_count());
      attempt([&] {
        batch.images.push_back(decoding_.front().get());
        stock_ -= batch.images.back().pixels.size();
        batch.photos.push_back(&photos_[taken_]);
      });
      decoding_.pop_front();
    }
    return batch;
  }

  void deliver_batches(size_t all_but, const Names& names) {
    for (; detecting_.size() > all_but; detecting_.pop_front()) {
      auto [photos, images, results] = detecting_.front().get();
      for (size_t i = 0; i < images.size(); ++i)
        deliver(*photos[i], std::move(images[i]), results[i], names);
      std::cout.flush();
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
  std::atomic<size_t> stock_ = 0;  ///< The bytes of photos that are decoded but not yet taken.
  /// A GPU takes as long to start as a thousand photos take to decode, and then catches up.
  std::atomic<size_t> stock_limit_ = size_t{512} << 20;
  std::deque<std::future<Image>> decoding_;
  std::deque<std::future<Batch>> detecting_;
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
  // Mapping and unmapping each photo's memory would stall all the threads.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  return Run(list_photos(arguments, FLAGS_output)).go() ? 0 : 1;
}

}  // namespace doppio::cli
