// One tx stream as the subtractor reads it: with its history, and zero past its end.
#pragma once

#include "kernel/subtract/tx_tags.h"

namespace gr::fdsic::kernel {

class tx_input
{
public:
    void open(const input_port& in)
    {
        d_samples = in.samples - BEFORE;
        d_available = in.count + BEFORE, d_ended = in.is_last;
    }
    int count() const { return std::max(d_available - BEFORE, 0); }
    // Whether a frame that ends here has all that it will get.
    bool reaches(int end) const { return d_ended || end + AFTER <= count(); }

    // It runs on past the `jump` that comes next, if there is one.
    const sample* frame(int first, int length, const tx_tag* jump)
    {
        const sample* tx = d_samples + first;
        const int span = BEFORE + length + AFTER;
        const int real = std::clamp<int64_t>(d_available - first - d_deficit, 0, span);
        const int at =
            jump ? std::min<int64_t>(BEFORE + jump->index - first, span) : span;
        if (real == span && at == span)
            return tx;
        std::fill(std::copy_n(real ? tx + d_deficit : tx, real, d_padded.begin()),
                  d_padded.end(),
                  0);
        if (at < span)
            std::copy_n(jump->around() + JUMP_PAST + JUMP_NEXT,
                        std::min(JUMP_NEXT, span - at),
                        &d_padded[at]);
        return d_padded.data();
    }

    // If tx ends first, its last samples are history until they have slid out.
    void close(int done) { d_deficit += done - std::min(count(), done); }

private:
    const sample* d_samples = nullptr;
    int d_available = 0;
    bool d_ended = false;
    int64_t d_deficit = 0;
    std::array<sample, BINS> d_padded;
};

} // namespace gr::fdsic::kernel
