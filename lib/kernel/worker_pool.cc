#include "kernel/worker_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>
#ifdef __linux__
#include <sched.h>
#endif

namespace gr::fdsic::kernel {

int usable_cores()
{
#ifdef __linux__
    if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0)
        return CPU_COUNT(&cores);
#endif
    return std::thread::hardware_concurrency();
}

namespace {
// Waking a thread takes about as long as a task, so a short wait is spent awake.
template <typename Condition>
void linger_until(Condition condition)
{
    using clock = std::chrono::steady_clock;
    const auto limit = clock::now() + std::chrono::microseconds(40);
    while (!condition() && clock::now() < limit)
        std::this_thread::yield();
}

void acquire(std::unique_lock<std::mutex>& lock)
{
    for (int attempt = 0; attempt < 64; attempt++)
        if (lock.try_lock())
            return;
    lock.lock();
}
} // namespace

worker_pool::worker_pool(int most_tasks)
{
    const auto serve = [this] {
        std::unique_lock lock(d_mutex);
        while (!d_closing) {
            work(lock, true);
            lock.unlock();
            linger_until([this] { return d_first < d_end; });
            acquire(lock);
            d_posted.wait(lock, [this] { return d_closing || d_first < d_end; });
        }
    };
    try {
        for (int more = std::min(most_tasks, usable_cores()) - 1; more > 0; more--)
            d_threads.emplace_back(serve);
    } catch (const std::system_error&) { // fewer threads give the same result
    }
}

worker_pool::~worker_pool()
{
    {
        const std::lock_guard lock(d_mutex);
        d_closing = true;
    }
    d_posted.notify_all();
    for (std::thread& thread : d_threads)
        thread.join();
}

// The caller and the others begin at opposite ends, so a channel tends to keep its cache.
void worker_pool::work(std::unique_lock<std::mutex>& lock, bool from_the_end)
{
    while (d_first < d_end) {
        const int index = from_the_end ? --d_end : d_first++;
        d_running++;
        lock.unlock();
        std::exception_ptr error;
        try {
            (*d_task)(index);
        } catch (...) {
            error = std::current_exception();
        }
        acquire(lock);
        d_error = d_error ? d_error : error;
        if (--d_running == 0)
            d_finished.notify_one();
    }
}

void worker_pool::run(int count, const std::function<void(int)>& task)
{
    if (count == 1)
        return task(0);
    std::unique_lock lock(d_mutex, std::defer_lock);
    acquire(lock);
    d_task = &task, d_first = 0, d_end = count;
    d_posted.notify_all();
    work(lock, false);
    lock.unlock();
    linger_until([this] { return d_running == 0; });
    acquire(lock);
    d_finished.wait(lock, [this] { return d_running == 0; });
    if (d_error)
        std::rethrow_exception(std::exchange(d_error, {}));
}

} // namespace gr::fdsic::kernel
