// Shares the channels of a frame among the cores.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace gr::fdsic::kernel {

// Those that this thread may run on.
int usable_cores();

// The caller works too, and waits only for tasks that have begun. So on a machine with no
// core to spare it does them all itself.
class worker_pool
{
public:
    // No more threads run than there are tasks, or cores that this thread may use.
    explicit worker_pool(int most_tasks);
    ~worker_pool();

    // Calls task(0) to task(count - 1), and returns when all have. Rethrows an exception.
    void run(int count, const std::function<void(int)>& task);

private:
    void work(std::unique_lock<std::mutex>& lock, bool from_the_end);

    std::mutex d_mutex;
    std::condition_variable d_posted, d_finished;
    const std::function<void(int)>* d_task = nullptr;
    // The tasks not begun, and those under way. They change only under the mutex.
    std::atomic<int> d_first = 0, d_end = 0, d_running = 0;
    std::exception_ptr d_error;
    bool d_closing = false;
    std::vector<std::thread> d_threads;
};

} // namespace gr::fdsic::kernel
