#pragma once

#include <cstdint>
#include <functional>

namespace doppio {

/// How many threads share parallel work. By default, as many as the process may run at once.
int thread_count();
/// Zero restores the default.
void set_thread_count(int count);

/// While one exists, its thread finds a thread count of 1, and runs its loops by itself.
class OneThread {
 public:
  OneThread();
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread();
};

/// Calls `body(first, last)` on ranges that together cover [0, count), from several threads.
/// Only the last range is shorter than `grain`. `body` must not throw. A nested call runs serially,
/// and so does one that finds the threads busy with another caller's loop. Ranges must not
/// wait for each other.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace doppio
