#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/device.hpp"
#include "doppio/image.hpp"

namespace doppio {

class Network;

struct Detection {
  int label;  ///< An index into Detector::class_names.
  float score;
  float x1, y1, x2, y2;  ///< In pixels of the image, clipped to it.
};

/// Best first.
using Detections = std::vector<Detection>;

/// RGB pixels that lie elsewhere, laid out as an Image's.
struct PixelView {
  int width = 0;
  int height = 0;
  std::span<const uint8_t> pixels;
};

enum class Resize : uint8_t { stretch, letterbox };

struct DetectorOptions {
  /// A prototxt, a Darknet cfg, or the name of one of Doppio's models.
  std::string model = "tiny-yolo-voc";
  /// Empty for those that the model names, or else the weights.caffemodel beside a deploy.prototxt.
  std::string weights;
  std::string names;  ///< A file of class names. Empty for the model's own, or else numbers.
  float threshold = 0.25f;
  /// The overlap (IoU) above which the weaker of two boxes of a class goes. By default an SSD
  /// net's own, or else 0.45.
  std::optional<float> nms;
  std::optional<Resize> resize;
  /// The net's input is (pixel - mean) * scale. These three replace the model's own settings.
  std::vector<float> mean;  ///< One value, or one for each channel in the net's order.
  std::optional<float> scale;
  std::optional<bool> bgr;

  Device device;
  /// By default a GPU uses fp16, and goes to fp32 if the model overflows it.
  std::optional<Precision> precision;
  int batch = 1;  ///< How many images go through the net at once.
};

/// A YOLO or SSD net with its resizing, decoding and non-maximum suppression, all on one device.
/// Several threads may call `detect` at once.
class Detector {
 public:
  explicit Detector(const DetectorOptions& options = {});
  /// Shares the weights of a net in training, and so follows them as they change.
  Detector(const DetectorOptions& options, Network& trained);
  Detector(Detector&&) noexcept;
  Detector& operator=(Detector&&) noexcept;
  ~Detector();

  const std::vector<std::string>& class_names() const;

  Detections detect(const Image& image);
  /// Any number of RGB images, of any sizes.
  std::vector<Detections> detect(std::span<const Image> images);
  std::vector<Detections> detect(std::span<const PixelView> images);

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace doppio
