// A linear model of the path from aligned tx to rx. Each burst is timed against it, so
// that echoes do not count as noise and every burst is aligned as the first one was.
#pragma once

#include "kernel/sync/delay_search.h"
#include "kernel/sync/transform.h"
#include <deque>

namespace gr::fdsic::kernel {

// From the moments of a signal and itself a sample later: those are this alike only if it
// takes under half of the band.
inline bool is_narrow(const moments& m) { return std::norm(m.yx) > 0.5 * m.xx * m.yy; }

class reference_path
{
public:
    bool empty() const { return d_examples.empty() && d_response.empty(); }
    bool has_examples() const { return !d_examples.empty(); }
    // Keeps the model, as a first guess for other examples.
    void forget_examples();

    // False while an example would be forgotten before it was learnt from.
    bool wants_example() const;
    void skip_example(int length);
    // Here and below, tx has ECHO_TAIL more samples than rx before, and ECHO_LEAD after.
    void add_example(const signal& tx, const signal& rx);
    // What rx would hold. While the model is empty, that is tx itself.
    signal predict(const signal& tx);
    // The lag of its last echo.
    int reach() const { return d_reach; }

private:
    struct block {
        signal tx, rx;
        spectrum tx_bins; // made when first needed
    };

    void learn();
    void find_short_taps();

    std::deque<block> d_examples; // the latest
    spectrum d_response;
    int d_reach = 0;
    signal d_short_taps; // from that lag back, if they are few enough to need no FFT
    int64_t d_seen = 0, d_next_lesson = 0; // in samples of examples
};

} // namespace gr::fdsic::kernel
