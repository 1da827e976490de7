// Lines one tx up with the receivers.
#pragma once

#include "kernel/align/tag_reader.h"
#include "kernel/settings.h"
#include "kernel/sync/burst_follower.h"
#include "kernel/sync/loss_detector.h"

namespace gr::fdsic::kernel {

class lane
{
public:
    lane(const settings& given, int index, rx_streams& rx);

    // Indices are those of the stream. All tags of a view come before the view is run.
    void add_tx_tag(const stream_tag& t);
    void add_burst_tag(const stream_tag& t)
    {
        d_reader.read_tx(t, streams);
    } // another tx's
    void add_rx_tag(const stream_tag& t) { d_reader.read_rx(t, streams); }

    // Takes every look that is due at the position. False if that must wait for input,
    // and `streams` then says for which.
    bool prepare();
    // How many of the next `count` samples come before the next look.
    int64_t reach(int64_t count);
    void write(sample* out, int64_t count);
    // The position has reached the end of what rx has.
    void wait_for_rx();
    // After need::nothing: the MARGIN aligned tx samples that follow rx's last one.
    void read_tail(sample* out) const { read_tx(MARGIN, out); }
    // The first rx sample that a look may yet read.
    int64_t oldest_rx() const { return d_delay.oldest_rx(); }

    // How far tx's index trails rx's, once some receiver has heard it.
    std::optional<int64_t> heard_offset() const;
    // Until this tx is heard, it is taken to keep step with another. True if that is new.
    bool borrow(int64_t offset);

    // About this many samples of each stream were dropped, after the last ones taken.
    void resume(int64_t tx_lost, int64_t rx_lost);

    stream_pair streams;
    stream_tags out_tags; // for the caller to take; indices are those of the output

private:
    // Each of these returns false if it must wait for input.
    bool take_stamp();
    bool follow_bursts();
    bool track_delay();

    std::optional<bool> runs_on_to(int64_t end);
    int64_t tx_time() const;
    int64_t reach_tx(int64_t count);
    int64_t next_look() const;
    void read_tx(int64_t count, sample* out) const;
    void pass_tags(int64_t count);
    void keep_course();
    void announce_jump();
    void announce_delay();
    void announce(const std::string& key, value said);

    delay_tracker d_delay;
    burst_follower d_bursts;
    loss_detector d_losses;
    bool d_listens; // false if no rx sample may have any influence
    bool d_alone;   // there is no other tx

    struct course {
        int64_t time; // of tx, at the position
        std::array<sample, JUMP_NEXT> next;
    };
    std::optional<course> d_course; // as it was before the looks at this position

    tag_reader d_reader;
    std::deque<stream_tag> d_tx_tags; // yet to be passed on
    std::variant<std::monostate, int64_t, std::string>
        d_announced; // a delay, or a reason
    bool d_announced_ambiguous = false;
};

} // namespace gr::fdsic::kernel
