#include "kernel/basis/look_ahead.h"

#include <system_error>

namespace gr::fdsic::kernel {

namespace {
constexpr int DEPTH = 32; // frames that are held ready
constexpr int BATCH = 12; // frames that are worth waking the thread for
constexpr int STEADY = 4; // frames for which the setting must have stayed
} // namespace

look_ahead::~look_ahead()
{
    {
        const std::lock_guard lock(d_mutex);
        d_closing = true;
    }
    d_needed.notify_one();
    if (d_thread.joinable())
        d_thread.join();
}

std::shared_ptr<void> look_ahead::open(const input_port& tx, int64_t position)
{
    const auto close = [this](void*) {
        const std::lock_guard lock(d_mutex);
        d_end = d_first;
    };
    std::shared_ptr<void> access(nullptr, close);
    const std::lock_guard lock(d_mutex);
    d_tx = tx.samples, d_first = position, d_end = position + tx.count;
    return access;
}

int look_ahead::wanted() const
{
    if (d_steady < STEADY || d_next < d_first)
        return 0;
    return std::min<int64_t>((d_end - AFTER - d_next) / FRAME,
                             DEPTH - int(d_ready.size()));
}

bool look_ahead::complete(sent_signal& signal, const amplifier_setting& setting)
{
    std::unique_lock lock(d_mutex);
    if (setting.image.turn != 0)
        return d_steady = 0, false;
    d_steady = std::min(d_steady + 1, STEADY);
    if (!(d_setting == setting) || (d_next - d_begun) % FRAME != 0)
        d_setting = setting, d_guess++, d_steady = 0, d_next = d_begun;

    bool found = false;
    while (!d_ready.empty() &&
           (d_ready.front().position <= d_begun || d_ready.front().guess != d_guess)) {
        frame& f = d_ready.front();
        if (f.position == d_begun && f.guess == d_guess &&
            std::memcmp(f.signal.tx.data(), signal.tx.data(), BINS * sizeof(sample)) ==
                0) {
            // Not tx, which is in this core's cache as it is.
            signal.whole.swap(f.signal.whole), signal.half.swap(f.signal.half);
            signal.branches.swap(f.signal.branches), found = true;
        }
        d_spare.splice(d_spare.begin(), d_ready, d_ready.begin());
    }
    // A thread that has fallen behind could not finish the very next frame in time.
    d_next = std::max(d_next, d_begun + (found ? 1 : 2) * FRAME);
    if (wanted() < BATCH)
        return found;
    lock.unlock();
    d_needed.notify_one();
    try {
        if (!d_thread.joinable())
            d_thread = std::thread([this] { serve(); });
    } catch (const std::system_error&) { // the caller then forms every frame
    }
    return found;
}

void look_ahead::serve()
try {
    std::unique_lock lock(d_mutex);
    while (d_needed.wait(lock, [this] { return d_closing || wanted() > 0; }),
           !d_closing) {
        std::list<frame> own;
        if (d_spare.empty())
            own.emplace_back();
        else
            own.splice(own.begin(), d_spare, d_spare.begin());
        frame& f = own.front();
        f.position = std::exchange(d_next, d_next + FRAME), f.guess = d_guess;
        std::copy_n(d_tx + (f.position - d_first - BEFORE), BINS, f.signal.tx.begin());
        const amplifier_setting setting = *d_setting;
        lock.unlock();
        f.signal.amplify(setting), f.signal.transform();
        lock.lock();
        d_ready.splice(d_ready.end(), own);
    }
} catch (const std::bad_alloc&) { // likewise
}

} // namespace gr::fdsic::kernel
