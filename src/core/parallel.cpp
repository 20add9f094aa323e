#include "core/parallel.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>

#include "core/resources.hpp"

namespace doppio {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxThreads = 512;
constexpr int kChunksPerThread = 8;

thread_local int one_thread_scopes = 0;

std::atomic<int>& chosen_count() {
  static std::atomic<int> count = std::min(available_processors(), kMaxThreads);
  return count;
}

/// Polls until `ready()` or for about `patience`, and says whether it got ready. After a moment it
/// offers the core to others, in case the thread that it waits for needs one.
bool poll(std::chrono::microseconds patience, auto ready) {
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > patience) return false;
    if (waited > 100us) std::this_thread::yield();
  }
}

struct Loop {
  const std::function<void(int64_t, int64_t)>* body;
  int64_t count, step;

  int chunks() const { return static_cast<int>((count + step - 1) / step); }
  void run(int chunk) const {
    const int64_t first = chunk * step;
    (*body)(first, std::min(count, first + step));
  }
};

/// A thread's consecutive chunks of a loop. The owner takes them from the front, so it meets the
/// same part of a tensor in one layer after another; idle threads take them from the back.
class alignas(128) Share {
 public:
  void assign(const Loop& loop, uint32_t front, uint32_t back) {
    loop_ = loop;
    bounds_ = back << 16 | front;
    bounds_.notify_one();
  }

  /// Runs chunks until none is left, and returns how many.
  int drain(bool owner) {
    int done = 0;
    for (uint32_t bounds; !is_empty(bounds = bounds_);) {
      if (!bounds_.compare_exchange_weak(bounds, owner ? bounds + 1 : bounds - (1 << 16))) continue;
      loop_.run(owner ? bounds & 0xffff : (bounds >> 16) - 1);
      ++done;
    }
    return done;
  }

  /// Stays awake over the gaps between layers, and sleeps through longer ones.
  void await_work() const {
    uint32_t bounds;
    if (!poll(1ms, [&] { return !is_empty(bounds = bounds_); })) bounds_.wait(bounds);
  }

 private:
  static bool is_empty(uint32_t bounds) { return bounds >> 16 == (bounds & 0xffff); }

  std::atomic<uint32_t> bounds_ = 0;
  Loop loop_{};
};

/// The caller waits only for chunks that have been started, never for a worker to turn up. So a
/// worker that is asleep, has no core or was lost in a fork costs no more than its help.
class Pool {
 public:
  /// Does nothing and returns false while the pool serves another loop.
  bool try_run(const Loop& loop, int threads) {
    if (busy_.exchange(true)) return false;
    hire(threads);
    const int chunks = loop.chunks();
    threads = std::min(threads, chunks);
    threads_ = threads;
    unfinished_ = chunks;
    for (int i = threads - 1; i >= 0; --i) {
      shares_[i].assign(loop, (chunks * i + threads - 1) / threads,
                        (chunks * (i + 1) + threads - 1) / threads);
    }
    work(0);
    while (!poll(1s, [&] { return unfinished_ == 0; })) continue;
    busy_ = false;
    return true;
  }

 private:
  void hire(int threads) {
    for (; hired_ < threads; ++hired_) {
      try {
        std::thread([this, self = hired_] {
          for (;; work(self)) shares_[self].await_work();
        }).detach();
      } catch (const std::system_error&) {
        // The process is out of threads. The others will take this one's share.
      }
    }
  }

  void work(int self) {
    int done = shares_[self].drain(true);
    const int threads = threads_;
    for (int i = 1; i < threads; ++i) done += shares_[(self + i) % threads].drain(false);
    if (done > 0) unfinished_ -= done;
  }

  std::array<Share, kMaxThreads> shares_;
  alignas(128) std::atomic<int> unfinished_ = 0;
  std::atomic<int> threads_ = 0;
  alignas(128) std::atomic<bool> busy_ = false;
  int hired_ = 1;
};

// Its workers outlive main, so it must have no destructor.
static_assert(std::is_trivially_destructible_v<Pool>);
constinit Pool pool;

}  // namespace

OneThread::OneThread() { ++one_thread_scopes; }
OneThread::~OneThread() { --one_thread_scopes; }

int thread_count() { return one_thread_scopes > 0 ? 1 : chosen_count().load(); }

void set_thread_count(int count) {
  chosen_count() = std::min(count > 0 ? count : available_processors(), kMaxThreads);
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  const int threads = thread_count();
  if (threads == 1 || count <= grain) return body(0, count);
  const Loop loop{&body, count, std::max(grain, (count - 1) / (kChunksPerThread * threads) + 1)};
  if (pool.try_run(loop, threads)) return;
  for (int chunk = 0; chunk < loop.chunks(); ++chunk) loop.run(chunk);
}

}  // namespace doppio
