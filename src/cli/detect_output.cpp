#include "cli/detect_output.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/table.hpp"
#include "io/drawing.hpp"
#include "io/strings.hpp"

namespace doppio::cli {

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

}  // namespace doppio::cli
