// What was on the air at each sample time: tx's samples, with zeros between its bursts.
#pragma once

#include "kernel/sync/resampler.h"
#include "kernel/sync/sample_queue.h"
#include <limits>
#include <memory>

namespace gr::fdsic::kernel {

// Turns x into gain·x + image·conj(x).
struct rotation {
    sample gain = 1, image = 0;

    bool operator==(const rotation& other) const
    {
        return gain == other.gain && image == other.image;
    }
    bool is_none() const { return *this == rotation{}; }
};

// An "index" counts tx samples; a "time" counts sample periods.
class tx_timeline
{
public:
    static constexpr int64_t ENDLESS = std::numeric_limits<int64_t>::max() / 4;

    sample_queue samples;

    // The samples from `index` on air from `time`, rotated by `turn`. That overrules
    // whatever was placed after either. `resampler` replaces the plain one for that
    // fraction.
    void place(int64_t index,
               sample_time time,
               rotation turn,
               std::shared_ptr<const complex_taps> resampler = {});
    // The samples from `index` on are not on the air until they are placed again.
    void withhold(int64_t index);
    // Forgets the runs that begin after `time`, and delays the last one that is left.
    // Returns the first index that has thereby lost its place.
    int64_t reopen(int64_t time, double delay);
    bool withholding() const { return d_runs.empty() || d_runs.back().end != ENDLESS; }

    // Where a sample would be if it followed on from the last run that begins before it.
    sample_time time_of(int64_t index) const;
    bool is_placed(int64_t index) const;
    // The sample on the air at `time`; in a gap, the next one.
    int64_t index_at(int64_t time) const;
    // The first sample of the run that holds `index`.
    int64_t run_start(int64_t index) const;
    rotation last_turn() const { return d_turn; }

    // Zeros wherever no sample is held.
    void read(int64_t time, int64_t count, sample* out) const;
    // The samples [first, first + count), with zeros outside [lowest, end).
    std::vector<sample> excerpt(int64_t first,
                                int64_t count,
                                int64_t lowest = 0,
                                int64_t end = ENDLESS) const;

    void drop_before(int64_t index);

private:
    // Samples that air back to back.
    struct run {
        int64_t first, end;
        sample_time time;
        rotation turn;
        std::shared_ptr<const complex_taps> resampler;

        int64_t shift() const { return time.whole - first; }
    };

    const run* run_of(int64_t index) const;
    void add_run(const run& r, int64_t time, int64_t count, sample* out) const;

    std::deque<run> d_runs{ { 0, ENDLESS, {}, {}, {} } };
    rotation d_turn;
};

} // namespace gr::fdsic::kernel
