#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace doppio::cli {

/// Threads that take up tasks in the order in which they come. Tasks that have not started when
/// the workers end are dropped.
class Workers {
 public:
  explicit Workers(size_t most) : most_(most) {}

  template <class Task>
  auto start(Task task) {
    std::packaged_task<std::invoke_result_t<Task>()> packaged(std::move(task));
    auto result = packaged.get_future();
    if (threads_.size() < most_) threads_.emplace_back(std::bind_front(&Workers::work, this));
    const std::scoped_lock lock(mutex_);
    tasks_.emplace_back(std::move(packaged));
    arrival_.notify_one();
    return result;
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (arrival_.wait(lock, stop, [&] { return !tasks_.empty(); }) && !stop.stop_requested()) {
      auto task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  size_t most_;
  std::mutex mutex_;
  std::condition_variable_any arrival_;
  std::deque<std::move_only_function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace doppio::cli
