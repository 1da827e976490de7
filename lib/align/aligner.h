// The work of the align block, without the scheduler: two tagged streams in, two out.
#pragma once

#include "kernel/sync/burst_follower.h"
#include "kernel/sync/loss_detector.h"
#include "stream_tags.h"
#include <gnuradio/gr_complex.h>

namespace gr::fdsic {

class aligner
{
public:
    aligner(std::optional<int64_t> delay,
            int max_delay,
            double samp_rate,
            bool watch,
            bool recorded);

    // Offsets are indices in the stream. All tags of a view come before the view is run.
    void add_tx_tag(const tag_t& t);
    void add_rx_tag(const tag_t& t);

    // Writes up to `space` samples to each output, and returns how many. `streams` then
    // says what it is waiting for.
    int run(gr_complex* tx_out, gr_complex* rx_out, int space);
    // After need::nothing: the MARGIN aligned tx samples that follow rx's last one.
    void read_tail(gr_complex* out) const { read_tx(kernel::MARGIN, out); }

    // About this many samples of each stream were dropped, after the last ones taken.
    void resume(int64_t tx_lost, int64_t rx_lost);

    kernel::stream_pair streams;

    // For the caller to take. Offsets are output indices.
    std::vector<tag_t> tx_out_tags, rx_out_tags;

private:
    // Each of these returns false if it must wait for input.
    bool take_stamp();
    bool follow_bursts();
    bool track_delay();
    int64_t write(gr_complex* tx_out, gr_complex* rx_out, int64_t space);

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

    stream_tags d_reader;
    std::deque<tag_t> d_tx_tags, d_rx_tags; // yet to be passed on
    pmt::pmt_t d_announced = pmt::PMT_NIL;
    bool d_announced_ambiguous = false;
};

} // namespace gr::fdsic
