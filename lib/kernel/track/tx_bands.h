// Where one transmitter has been in the band, and whether it stays there.
#pragma once

#include "kernel/track/evidence.h"

namespace gr::fdsic::kernel {

// Outside tx's band the taps are seen only through its image and distortion, which are
// uncertain themselves. So what those taught in a band is forgotten when tx comes to it,
// and after tx has left they are ignored there while tx moves on or far more is known.
struct band_verdict {
    per_band<float> kept, heeded; // of the old information and of the new: 0 or 1
    bool forgets = false;
    bool moved = false; // tx has hopped or swept on
};

class tx_bands
{
public:
    // From an epoch's main branch, what it was whitened by, and the information so far.
    band_verdict take(const spectrum& sent,
                      const per_band<float>& whitening,
                      const per_band<float>& held);

    // For a state that is returned to: it takes what `now` has seen of tx lately.
    void catch_up(const tx_bands& now)
    {
        d_recent = now.d_recent, d_usual = now.d_usual;
        d_restless = now.d_restless, d_epochs = now.d_epochs,
        d_has_moved |= now.d_has_moved;
    }

    // Motion in one band says nothing of the next, so only then is any followed.
    bool stays() const { return d_restless == 0; }
    tx_course course() const
    {
        return !stays()      ? tx_course::moving
               : d_has_moved ? tx_course::staying
                             : tx_course::fixed;
    }
    // 1 in the bands that tx has ever filled, and 0 in the others.
    const per_band<float>& visited() const { return d_visited; }
    // How far those lie from DC, in radians a sample.
    double reach() const { return d_reach; }
    // The share of this spectrum's power that lies where tx has been.
    double familiar_share(const spectrum& sent) const;

private:
    // tx's power against its best band: at its highest lately, and its recent mean.
    per_band<float> d_loudest{}, d_recent{};
    per_band<float> d_visited{};
    float d_reach = 0;
    float d_usual = 0;  // the best band's power
    int d_restless = 0; // epochs
    int d_epochs = 0;
    bool d_has_moved = false;
};

} // namespace gr::fdsic::kernel
