#pragma once

#include <mutex>

#include "core/queue.hpp"
#include "doppio/detector.hpp"

namespace doppio {

/// Brings batches of images to a GPU, each in one copy.
class Uploader {
 public:
  /// Images side by side in staging memory, which goes back to the uploader with the parcel.
  struct Parcel {
    Memory pixels;
    std::vector<size_t> starts{0};  ///< Of each image, and the end of the last.
  };

  explicit Uploader(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}

  /// Any number of threads may gather at once.
  Parcel gather(std::span<const PixelView> images);
  /// Queues the copy, which the parcel must outlast. Returns where the images are on the GPU until
  /// the next call.
  std::vector<const uint8_t*> send(const Parcel& parcel);

 private:
  struct Room {
    Memory memory;
    size_t bytes = 0;
  };

  void grow(Room& room, size_t bytes, Memory (Queue::*allocate)(size_t));
  Memory borrow_staging(size_t bytes);

  std::shared_ptr<Queue> queue_;
  Room on_device_;
  std::mutex mutex_;  ///< For `spare_`.
  std::vector<Room> spare_;
};

}  // namespace doppio
