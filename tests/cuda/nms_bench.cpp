// usage: nms_bench BOXES.npy SCORES.npy OVERLAP
// Times the suppression of one class's boxes on GPU 0. Prints milliseconds and the survivors'
// count.

#include <iostream>

#include "doppio/error.hpp"
#include "graph/build.hpp"
#include "io/array.hpp"
#include "math/boxes.hpp"
#include "plan/backends.hpp"
#include "plan/plan.hpp"

namespace doppio {
namespace {

void time_suppression(io::Array boxes, io::Array scores, float overlap) {
  constexpr auto kAlways = op::Read::Changes::always;
  const int64_t count = scores.shape.count();
  const SharedBuffer photo = make_buffer(sizeof(Placement));
  const uint8_t unread = 0;
  *photo->edit<Placement>() = {.pixels = &unread};
  const SharedBuffer found = make_buffer(sizeof(FoundHeader) + count * sizeof(Found));

  Graph graph;
  const Values operands{read(graph, make_buffer(std::move(boxes.values)), {1, count, 4}, kAlways),
                        read(graph, make_buffer(std::move(scores.values)), {1, 1, count}, kAlways),
                        read(graph, photo, {sizeof(Placement)}, kAlways, Type::u8)};
  const Tensor list{{static_cast<int64_t>(found->bytes())}, Type::u8};
  write(graph.add(op::Suppress{-1, overlap}, operands, {list}).front(), found);
  const double ms = Plan(graph, open_backend(Device::gpu()), {}).profile(100).ms;
  std::cout << ms << ' ' << found->read<FoundHeader>()->count << '\n';
}

}  // namespace
}  // namespace doppio

int main(int count, char** words) try {
  using namespace doppio;
  require(count == 4, "usage: nms_bench BOXES.npy SCORES.npy OVERLAP");
  time_suppression(io::read_npy(words[1]), io::read_npy(words[2]), std::stof(words[3]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
