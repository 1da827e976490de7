// Lines one tx up with the receivers.
#pragma once

#include "kernel/sync/burst_follower.h"
#include "kernel/sync/loss_detector.h"
#include "stream_tags.h"
#include <gnuradio/gr_complex.h>

namespace gr::fdsic {

struct align_settings {
    std::vector<std::optional<int64_t>> delays; // for each tx
    int rx_channels;
    int max_delay;
    double samp_rate;
    bool watch;
    bool recorded;
};

class lane
{
public:
    lane(const align_settings& settings, int index, kernel::rx_streams& rx);

    // Offsets are indices in the stream. All tags of a view come before the view is run.
    void add_tx_tag(const tag_t& t);
    void add_burst_tag(const tag_t& t) { d_reader.read_tx(t, streams); } // another tx's
    void add_rx_tag(const tag_t& t) { d_reader.read_rx(t, streams); }

    // Takes every look that is due at the position. False if that must wait for input,
    // and `streams` then says for which.
    bool prepare();
    // How many of the next `count` samples come before the next look.
    int64_t reach(int64_t count);
    void write(gr_complex* out, int64_t count);
    // The position has reached the end of what rx has.
    void wait_for_rx();
    // After need::nothing: the MARGIN aligned tx samples that follow rx's last one.
    void read_tail(gr_complex* out) const { read_tx(kernel::MARGIN, out); }
    // The first rx sample that a look may yet read.
    int64_t oldest_rx() const { return d_delay.oldest_rx(); }

    // How far tx's index trails rx's, once some receiver has heard it.
    std::optional<int64_t> heard_offset() const;
    // Until this tx is heard, it is taken to keep step with another. True if that is new.
    bool borrow(int64_t offset);

    // About this many samples of each stream were dropped, after the last ones taken.
    void resume(int64_t tx_lost, int64_t rx_lost);

    kernel::stream_pair streams;
    std::vector<tag_t> out_tags; // for the caller to take; offsets are output indices

private:
    // Each of these returns false if it must wait for input.
    bool take_stamp();
    bool follow_bursts();
    bool track_delay();

    std::optional<bool> runs_on_to(int64_t end);
    int64_t tx_time() const;
    int64_t reach_tx(int64_t count);
    int64_t next_look() const;
    void read_tx(int64_t count, gr_complex* out) const;
    void pass_tags(int64_t count);
    void announce_delay();
    void announce(const pmt::pmt_t& key, const pmt::pmt_t& value);

    kernel::delay_tracker d_delay;
    kernel::burst_follower d_bursts;
    kernel::loss_detector d_losses;
    bool d_listens; // false if no rx sample may have any influence
    bool d_alone;   // there is no other tx

    stream_tags d_reader;
    std::deque<tag_t> d_tx_tags; // yet to be passed on
    pmt::pmt_t d_announced = pmt::PMT_NIL;
    bool d_announced_ambiguous = false;
};

} // namespace gr::fdsic
