// Finds where a stretch of rx lies in a longer stretch of tx.
#pragma once

#include "kernel/sync/match.h"
#include <cstdint>

namespace gr::fdsic::kernel {

// A path's echoes lie from this many samples before it to this many after.
constexpr int ECHO_LEAD = 64, ECHO_TAIL = 512;
// The radio's own filters spread one path over this many samples on each side.
constexpr int MAIN_LOBE = 32;

// tx has ECHO_TAIL more samples than rx before, and ECHO_LEAD after.
struct aligned_example {
    signal tx, rx;
};

struct search_result {
    enum { found, silent_tx, silent_rx, unrelated } outcome;
    int64_t delay = 0;
    double gain = 0;
    double coherence = 0;    // the share of rx's power, DC aside, that this path explains
    double significance = 0; // over the mean of all delays; chance gives about 12
    double rival = 0;        // the highest peak elsewhere, over this one

    // Chance passes this with a probability of e^-30 at each delay.
    static constexpr double SIGNIFICANT = 30;

    bool ambiguous() const { return rival > 0.5; }
};

// Which of several peaks is taken.
enum class prefer {
    causal, // one at a delay of 0 or more, even if it is weaker
    nearest // the strongest; of those that tie, the nearest to 0
};

// tx[0] lines up with rx[0] at the delay `highest`, tx[1] at one less, and so on while rx
// fits. NaN and Inf count as zeros.
search_result search_delay(signal tx, signal rx, int64_t highest, prefer choice);

} // namespace gr::fdsic::kernel
