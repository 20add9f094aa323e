#include "detect/uploader.hpp"

#include <cstring>

#include "core/parallel.hpp"

namespace doppio {

void Uploader::grow(Room& room, size_t bytes, Memory (Queue::*allocate)(size_t)) {
  if (bytes <= room.bytes) return;
  // With a margin, since the batches that follow differ in size.
  bytes += bytes / 2;
  room = {std::invoke(allocate, queue_, bytes), bytes};
}

Memory Uploader::borrow_staging(size_t bytes) {
  Room room;
  if (const std::scoped_lock lock(mutex_); !spare_.empty()) {
    room = std::move(spare_.back());
    spare_.pop_back();
  }
  grow(room, bytes, &Queue::allocate_staging);
  const auto give_back = [this, room](std::byte* /*start*/) {
    const std::scoped_lock lock(mutex_);
    spare_.push_back(room);
  };
  return {room.memory.get(), give_back};
}

Uploader::Parcel Uploader::gather(std::span<const PixelView> images) {
  Parcel parcel;
  for (const PixelView& image : images) {
    parcel.starts.push_back(parcel.starts.back() + image.pixels.size());
  }
  parcel.pixels = borrow_staging(parcel.starts.back());
  parallel_for(std::ssize(images), 1, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const std::span pixels = images[i].pixels;
      std::memcpy(parcel.pixels.get() + parcel.starts[i], pixels.data(), pixels.size());
    }
  });
  return parcel;
}

std::vector<const uint8_t*> Uploader::send(const Parcel& parcel) {
  grow(on_device_, parcel.starts.back(), &Queue::allocate);
  queue_->copy(on_device_.memory.get(), parcel.pixels.get(), parcel.starts.back());
  std::vector<const uint8_t*> addresses;
  for (const size_t start : std::span(parcel.starts).first(parcel.starts.size() - 1)) {
    addresses.push_back(reinterpret_cast<const uint8_t*>(on_device_.memory.get() + start));
  }
  return addresses;
}

}  // namespace doppio
