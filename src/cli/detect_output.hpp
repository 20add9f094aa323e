#pragma once

#include "cli/photos.hpp"
#include "doppio/detector.hpp"

// The forms in which `detect` gives the objects of one photo.
namespace doppio::cli {

using Names = std::vector<std::string>;

void print_json(const Photo& photo, const Image& image, const Detections& detections,
                const Names& names);
void print_table(const Photo& photo, const Image& image, const Detections& detections,
                 const Names& names);
/// Writes the photo's annotated copy.
void annotate(const Photo& photo, Image image, const Detections& detections, const Names& names);

}  // namespace doppio::cli
