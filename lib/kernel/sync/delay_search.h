// Finds where a stretch of rx lies in a longer stretch of tx.
#pragma once

#include "kernel/simd.h"

namespace gr::fdsic::kernel {

struct search_result {
    enum { found, silent_tx, silent_rx, unrelated } outcome;
    int shift = 0; // to add to the delay that the search was centred on
    double coherence = 0;
    double significance =
        0;            // the peak over the mean of all delays; chance gives about 12
    double rival = 0; // the highest peak elsewhere, over this one
};

// `tx` holds `reach` more samples than `rx` at each end. With `trust_centre`, a shift of
// 0 is kept unless another is clearly better. NaN and Inf count as zeros.
search_result search_delay(std::vector<sample> tx,
                           std::vector<sample> rx,
                           int reach,
                           bool trust_centre);

// The share of rx's power, DC aside, that a multiple of tx explains; -1 if tx is silent.
double coherence(const sample* tx, const sample* rx, int count);

} // namespace gr::fdsic::kernel
