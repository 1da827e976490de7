// Places each burst where rx shows it, with its own fraction of a sample and its phase.
#pragma once

#include "kernel/sync/burst_search.h"
#include "kernel/sync/burst_timer.h"
#include "kernel/sync/delay_tracker.h"

namespace gr::fdsic::kernel {

class burst_follower
{
public:
    enum class event { waiting, none, joined_late };

    // The position at which it must next look.
    int64_t next_look(const stream_pair& s, const delay_tracker& tracker) const;
    event look(stream_pair& s, delay_tracker& tracker);

    // The rx sample from which the timeline is only a guess, if that is before `end`.
    int64_t horizon(stream_pair& s, int64_t delay, int64_t end) const;
    // The first tx sample that may yet have to be sought, if any.
    std::optional<int64_t> oldest_needed(const stream_pair& s) const;

    // rx is as loud as a burst would make it, and has long held none.
    bool is_lost(const stream_pair& s) const
    {
        return s.seeking && d_failed_recoveries > 4;
    }

    // The delay was found, or has slipped, or rx has lost samples.
    enum class upset { found, slip, loss };
    void realign(upset cause) { d_upset = cause; }
    // Bursts are heard in another receiver from now on.
    void change_receiver() { d_timer.forget_reference(), d_sought.reset(), d_missed = 0; }
    void slide(int step) { d_timer.slide(step); }
    // A continuous stream has no bursts to learn the path from, so the checks serve.
    void offer(aligned_example example, int64_t index);

private:
    using piece = burst_piece;

    static constexpr int PRECURSOR = stream_pair::PRECURSOR;
    static constexpr int SHORTEST = 16,
                         LONGEST = 4096;   // of the piece that is compared with rx
    static constexpr double SLIDES_AT = 2; // samples of drift, which the delay follows
    static constexpr int GLANCE = 256;
    static constexpr int EARLY =
        LARGEST_FIT; // it may begin this long before it is expected

    static int longest_piece(const stream_pair& s);
    // The rx samples that one scan for a piece of this length reads.
    static int scan_length(const stream_pair& s, int length);
    std::optional<int64_t> next_index(const stream_pair& s) const;
    double gain(const delay_tracker& tracker) const;
    void take_upset(stream_pair& s, int64_t delay);
    bool in_bursts() const { return d_back_to_back < 4; }
    std::optional<piece> cut(stream_pair& s, int64_t first, int longest);
    std::optional<int>
    find(piece& p, int length, const signal& rx, int places, double gain);
    bool skip_zeros(stream_pair& s, int64_t index);

    event look_where_planned(stream_pair& s, delay_tracker& tracker, int64_t index);
    event seek(stream_pair& s, delay_tracker& tracker);
    std::optional<event>
    recover(stream_pair& s, delay_tracker& tracker, const signal& rx, int loud_at);
    void start_seeking(stream_pair& s, int64_t index, int64_t from);
    void note_missed(stream_pair& s);

    event accept(stream_pair& s,
                 delay_tracker& tracker,
                 const piece& p,
                 const signal& rx,
                 int64_t rx_first,
                 int at);
    void place(stream_pair& s,
               const piece& p,
               heard_piece heard,
               std::optional<sample_time> planned);
    void judge_stamp(stream_pair& s, int64_t burst);

    int64_t d_next = 0;              // bursts before this index are settled
    std::optional<int64_t> d_resume; // a sample within a burst, to be timed anew
    std::optional<upset> d_upset;
    std::optional<piece> d_sought;
    int64_t d_scanned = 0;       // it does not begin in rx before this
    int64_t d_sought_since = 0;  // in sample periods, lost ones too
    int d_failed_recoveries = 0; // since a burst was found, while rx was loud enough
    back_off d_recoveries{ 1 << 12, 1 << 21 }, d_quiet_recoveries{ 1 << 15, 1 << 24 };

    burst_timer d_timer;
    int64_t d_taught_at = -ENDLESS; // the index of the last burst that it learnt from

    int d_back_to_back = 0; // bursts in a row
    bool d_gap_seen = false;
    int d_missed = 0; // timed bursts in a row
    int64_t d_missed_since = 0;
    double d_last_stamp_error = 0;
};

} // namespace gr::fdsic::kernel
