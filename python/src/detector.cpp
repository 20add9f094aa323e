#include "doppio/detector.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/variant.h>

#include "bindings.hpp"
#include "io/images.hpp"

namespace doppio::python {
namespace {

using Pixels = nb::ndarray<const uint8_t, nb::shape<-1, -1, 3>, nb::c_contig, nb::device::cpu>;
using Picture = std::variant<Pixels, Path>;

/// A file is read into `decoded`.
PixelView view_of(const Picture& picture, Image& decoded) {
  if (const auto* path = std::get_if<Path>(&picture)) {
    decoded = read_image(*path, 3);
    return {decoded.width, decoded.height, decoded.pixels};
  }
  const auto& pixels = std::get<Pixels>(picture);
  require(static_cast<int64_t>(pixels.size() / 3) <= io::kMaxImagePixels, "an image has at most ",
          io::kMaxImagePixels, " pixels");
  return {static_cast<int>(pixels.shape(1)),
          static_cast<int>(pixels.shape(0)),
          {pixels.data(), pixels.size()}};
}

std::vector<Detections> find_in(Detector& detector, const std::vector<Picture>& pictures) {
  const GilRelease release;
  std::vector<Image> decoded(pictures.size());
  std::vector<PixelView> views;
  for (size_t i = 0; i < pictures.size(); ++i) views.push_back(view_of(pictures[i], decoded[i]));
  return detector.detect(views);
}

/// For each picture, a list of (class, score, box).
nb::list detect(Detector& detector, const std::vector<Picture>& pictures) {
  nb::list lists;
  for (const Detections& detections : find_in(detector, pictures)) {
    nb::list found;
    for (const auto& [label, score, x1, y1, x2, y2] : detections) {
      found.append(nb::make_tuple(label, score, nb::make_tuple(x1, y1, x2, y2)));
    }
    lists.append(found);
  }
  return lists;
}

void open_detector(Detector* self, const Path& model, const Path& weights, const Path& names,
                   float threshold, std::optional<float> nms, std::optional<bool> letterbox,
                   const std::vector<float>& mean, std::optional<float> scale,
                   std::optional<bool> bgr, int gpu, const std::optional<std::string>& precision,
                   int batch) {
  DetectorOptions options{.model = model,
                          .weights = weights,
                          .names = names,
                          .threshold = threshold,
                          .nms = nms,
                          .mean = mean,
                          .scale = scale,
                          .bgr = bgr,
                          .device = device_of(gpu),
                          .batch = batch};
  if (letterbox) options.resize = *letterbox ? Resize::letterbox : Resize::stretch;
  if (precision) options.precision = precision_of(*precision);
  const GilRelease release;
  new (self) Detector(options);
}

}  // namespace

void bind_detector(nb::module_& module) {
  nb::class_<Detector>(module, "Detector")
      .def("__init__", &open_detector, "model"_a, "weights"_a, "names"_a, "threshold"_a,
           "nms"_a.none(), "letterbox"_a.none(), "mean"_a, "scale"_a.none(), "bgr"_a.none(),
           "gpu"_a, "precision"_a.none(), "batch"_a)
      .def_prop_ro("class_names", &Detector::class_names)
      .def("detect", &detect);
}

}  // namespace doppio::python
