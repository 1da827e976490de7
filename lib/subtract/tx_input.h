// One tx stream as the subtract block reads it: with its history, and zero past its end.
#pragma once

#include "kernel/frame.h"
#include <gnuradio/gr_complex.h>

namespace gr::fdsic {

class tx_input
{
public:
    // What one call of work() has, from BEFORE samples ahead of its first rx sample.
    void open(const void* samples, int available, bool ended)
    {
        d_samples = static_cast<const gr_complex*>(samples);
        d_available = available, d_ended = ended;
    }
    int count() const { return std::max(d_available - kernel::BEFORE, 0); }
    // Whether a frame that ends here has all that it will get.
    bool reaches(int end) const { return d_ended || end + kernel::AFTER <= count(); }

    const gr_complex* frame(int first, int length)
    {
        const gr_complex* tx = d_samples + first;
        const int span = kernel::BEFORE + length + kernel::AFTER;
        const int real = std::clamp<int64_t>(d_available - first - d_deficit, 0, span);
        if (real == span)
            return tx;
        std::fill(std::copy_n(real ? tx + d_deficit : tx, real, d_padded.begin()),
                  d_padded.end(),
                  0);
        return d_padded.data();
    }

    // Returns how many to consume. If tx ends first, its last samples are history until
    // they have slid out.
    int close(int done)
    {
        d_deficit += done - std::min(count(), done);
        return std::min(count(), done);
    }

private:
    const gr_complex* d_samples = nullptr;
    int d_available = 0;
    bool d_ended = false;
    int64_t d_deficit = 0;
    std::array<gr_complex, kernel::BINS> d_padded;
};

} // namespace gr::fdsic
