#include "plan/chain.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "core/parallel.hpp"

namespace doppio {
namespace {

/// The lines that a thread holds at once should leave room for the filters in its level 2 cache.
const size_t kMostOwnBytes = (getenv("OWN") ? atoi(getenv("OWN")) : 256) << 10;
constexpr size_t kLineAlignment = 64;

/// The latest lines of a tensor.
class Scroll {
 public:
  Scroll(std::byte* memory, size_t line_bytes)
      : memory_(memory), line_bytes_(static_cast<int64_t>(line_bytes)) {}

  /// Moves on to `wanted`, and returns those of them that it did not hold yet.
  Lines advance(Lines wanted) {
    const int64_t kept = std::max<int64_t>(held_.last - wanted.first, 0);
    if (kept > 0) std::memmove(memory_, origin() + wanted.first * line_bytes_, kept * line_bytes_);
    held_ = wanted;
    return {wanted.first + kept, wanted.last};
  }

  /// Where line 0 would be.
  std::byte* origin() const { return memory_ - held_.first * line_bytes_; }

 private:
  std::byte* memory_;
  int64_t line_bytes_;
  Lines held_;
};

}  // namespace

Chain::Chain(std::vector<Link> links, int64_t batch, int threads)
    : links_(std::move(links)),
      lines_(batch * links_.back().rows.out),
      bands_(std::min<int64_t>(threads, lines_)) {
  const int64_t longest = std::min<int64_t>(ceil_div(lines_, bands_), links_.back().rows.out);
  int64_t step = 1;
  while (step < longest && own_bytes(step + 1) <= kMostOwnBytes) ++step;
  step_ = ceil_div(longest, ceil_div(longest, step));
  own_bytes_ = own_bytes(step_);
}

Lines Chain::band(int64_t index) const {
  return {lines_ * index / bands_, lines_ * (index + 1) / bands_};
}

Lines Chain::under(Lines lines, size_t link) const {
  for (const Link& reader : links_ | std::views::drop(link + 1) | std::views::reverse) {
    const Sweep& rows = reader.rows;
    const auto source = [&](int64_t line, int tap) {
      const int row = rows.source(static_cast<int>(line % rows.out), tap);
      return line / rows.out * rows.in + std::clamp(row, 0, rows.in - 1);
    };
    lines = {source(lines.first, 0), source(lines.last - 1, rows.size - 1) + 1};
  }
  return lines;
}

int64_t Chain::capacity(size_t link, int64_t step) const {
  for (const Link& reader : links_ | std::views::drop(link + 1) | std::views::reverse) {
    step = std::min(reader.rows.in, reader.rows.span(static_cast<int>(step)));
  }
  return step;
}

size_t Chain::own_bytes(int64_t step) const {
  size_t bytes = 0;
  for (size_t link = 0; link + 1 < links_.size(); ++link) {
    bytes += round_up(capacity(link, step) * links_[link].line_bytes, kLineAlignment);
  }
  return bytes;
}

int64_t Chain::most_lines(size_t link) const {
  int64_t most = 0;
  for (int64_t index = 0; index < bands_; ++index) {
    most = std::max(most, under(band(index), link).count());
  }
  return most;
}

int64_t Chain::steps() const { return ceil_div(ceil_div(lines_, bands_), step_); }

void Chain::run(const Launch& launch, std::optional<size_t> only) const {
  parallel_for(bands_, 1, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) run_band(launch, index, only);
  });
}

void Chain::run_band(const Launch& launch, int64_t index, std::optional<size_t> only) const {
  std::vector<Scroll> scrolls;
  auto* memory = static_cast<std::byte*>(launch.workspace) + index * own_bytes_;
  for (size_t link = 0; link + 1 < links_.size(); ++link) {
    scrolls.emplace_back(memory, links_[link].line_bytes);
    memory += round_up(capacity(link, step_) * links_[link].line_bytes, kLineAlignment);
  }
  std::vector inputs(std::from_range, launch.inputs);
  const int64_t rows = links_.back().rows.out;
  for (Lines left = band(index); left.count() > 0;) {
    const int64_t image_end = (left.first / rows + 1) * rows;
    const Lines step{left.first, std::min({left.first + step_, left.last, image_end})};
    left.first = step.last;
    size_t operand = 0;
    for (size_t link = 0; link < links_.size(); ++link) {
      const bool is_last = link == scrolls.size();
      const Lines fresh = is_last ? step : scrolls[link].advance(under(step, link));
      void* const output = is_last ? launch.outputs[0] : scrolls[link].origin();
      if (fresh.count() > 0 && only.value_or(link) == link) {
        links_[link].routine(
            {std::span(inputs).subspan(operand, links_[link].inputs), {&output, 1}}, fresh);
      }
      operand += links_[link].inputs;
      if (!is_last) inputs[operand] = output;
    }
  }
}

}  // namespace doppio
