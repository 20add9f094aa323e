#include "plan/chain.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <ranges>

#include "core/parallel.hpp"

namespace doppio {
namespace {

/// A thread's scrolls should leave room for the filters in its level 2 cache.
constexpr size_t kMostOwnBytes = size_t{384} << 10;
/// A scroll has room for so many times the lines that it keeps, so that it seldom has to move them.
constexpr int kSlack = 2;

}  // namespace

/// The latest lines of a tensor. They go back to the start of its memory when they reach the end.
class Chain::Scroll {
 public:
  Scroll(std::span<std::byte> memory, size_t line_bytes)
      : memory_(memory), line_bytes_(static_cast<int64_t>(line_bytes)) {}

  /// Moves to `wanted`, and returns those of them that it did not hold yet.
  Lines move_to(Lines wanted) {
    const bool continues = wanted.first >= held_.first && wanted.first < held_.last;
    const int64_t kept = continues ? std::min(held_.last, wanted.last) - wanted.first : 0;
    if (!continues) top_ = wanted.first;
    if ((wanted.last - top_) * line_bytes_ > std::ssize(memory_)) {
      std::memmove(memory_.data(), origin() + wanted.first * line_bytes_, kept * line_bytes_);
      top_ = wanted.first;
    }
    held_ = wanted;
    return {wanted.first + kept, wanted.last};
  }

  /// Where line 0 would be.
  std::byte* origin() const { return memory_.data() - top_ * line_bytes_; }

 private:
  std::span<std::byte> memory_;
  int64_t line_bytes_;
  int64_t top_ = 0;  // The line at the start of the memory.
  Lines held_;
};

/// One thread's share of a run.
class Chain::Worker {
 public:
  Worker(const Chain& chain, const Launch& launch, size_t index)
      : chain_(chain), inputs_(std::from_range, launch.inputs), result_(launch.outputs[0]) {
    auto* memory = static_cast<std::byte*>(launch.workspace) + index * chain.band_bytes();
    for (size_t link = 0; link + 1 < chain.links_.size(); ++link) {
      const size_t bytes = chain.scroll_bytes(link, chain.step_);
      scrolls_.emplace_back(std::span(memory, bytes), chain.links_[link].line_bytes);
      memory += bytes;
    }
  }

  void take(Lines step, std::optional<size_t> only) {
    std::span<void*> inputs = inputs_;
    for (size_t index = 0; index < chain_.links_.size(); ++index) {
      const Link& link = chain_.links_[index];
      const bool is_last = index == scrolls_.size();
      const Lines fresh = is_last ? step : scrolls_[index].move_to(chain_.under(step, index));
      void* const output = is_last ? result_ : scrolls_[index].origin();
      if (fresh.count() > 0 && only.value_or(index) == index) {
        link.routine({inputs.first(link.inputs), {&output, 1}}, fresh);
      }
      inputs = inputs.subspan(link.inputs);
      if (!is_last) inputs[0] = output;
    }
  }

 private:
  const Chain& chain_;
  std::vector<void*> inputs_;
  void* result_;
  std::vector<Scroll> scrolls_;
};

Chain::Chain(std::vector<Link> links, int64_t batch, int threads) : links_(std::move(links)) {
  const int64_t rows = links_.back().rows.out, lines = batch * rows;
  const int64_t bands = std::min<int64_t>(threads, lines);
  const int longest = static_cast<int>(std::min(ceil_div(lines, bands), rows));
  while (step_ < longest && own_bytes(step_ + 1) <= kMostOwnBytes) ++step_;
  step_ = ceil_div(longest, ceil_div(longest, step_));

  for (int64_t band = 0; band < bands; ++band) {
    std::vector<Lines>& steps = bands_.emplace_back();
    const int64_t end = lines * (band + 1) / bands;
    for (int64_t line = lines * band / bands; line < end; line = steps.back().last) {
      steps.push_back({line, std::min({line + step_, end, round_up(line + 1, rows)})});
    }
  }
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

Chain::Demand Chain::demand(size_t link, int step) const {
  int held = step, fresh = step;
  for (const Link& reader : links_ | std::views::drop(link + 1) | std::views::reverse) {
    held = std::min(reader.rows.in, reader.rows.span(held));
    fresh = std::min(held, fresh * reader.rows.stride);
  }
  return {held, held - fresh};
}

size_t Chain::scroll_bytes(size_t link, int step) const {
  constexpr size_t kCacheLine = 64;
  const auto [held, kept] = demand(link, step);
  const int room = std::min(held + kSlack * kept, links_[link + 1].rows.in);
  return round_up(room * links_[link].line_bytes, kCacheLine);
}

size_t Chain::own_bytes(int step) const {
  size_t bytes = 0;
  for (size_t link = 0; link + 1 < links_.size(); ++link) bytes += scroll_bytes(link, step);
  return bytes;
}

// Equal sizes let all chains share one workspace, whose parts then stay in their threads' caches.
size_t Chain::band_bytes() const { return std::max(own_bytes(step_), kMostOwnBytes); }

size_t Chain::kept_bytes() const {
  size_t bytes = 0;
  for (size_t link = 0; link + 1 < links_.size(); ++link) {
    bytes += demand(link, step_).kept * links_[link].line_bytes;
  }
  return bytes;
}

int64_t Chain::most_lines(size_t link) const {
  int64_t most = 0;
  for (const std::vector<Lines>& steps : bands_) {
    most = std::max(most, under({steps.front().first, steps.back().last}, link).count());
  }
  return most;
}

void Chain::run(const Launch& launch, std::optional<size_t> only) const {
  struct alignas(128) Progress {
    std::atomic<size_t> next_step;
  };
  std::vector<Progress> progress(bands_.size());
  parallel_for(std::ssize(bands_), 1, [&](size_t own, size_t /*last*/) {
    Worker worker(*this, launch, own);
    // A thread that is through with its own band helps with the others.
    for (size_t turn = 0; turn < bands_.size(); ++turn) {
      const size_t band = (own + turn) % bands_.size();
      std::atomic<size_t>& next = progress[band].next_step;
      for (size_t step = next++; step < bands_[band].size(); step = next++) {
        worker.take(bands_[band][step], only);
      }
    }
  });
}

}  // namespace doppio
