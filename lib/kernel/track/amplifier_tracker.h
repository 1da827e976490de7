// Learns one transmitter's distortion and I/Q image, and the receivers' own images, from
// the residuals of all the receivers: recursive least squares over a few weights.
#pragma once

#include "kernel/track/channel_tracker.h"
#include "kernel/track/image_search.h"

namespace gr::fdsic::kernel {

class amplifier_tracker
{
public:
    amplifier_tracker(int input, int receivers);

    // One pointer for each receiver: null where this frame was not learnt from. Call on
    // every frame that any was. With `may_update` false it only watches. True if it
    // updated.
    bool learn(transmitters& tx,
               const tx_spectrum& bands,
               const std::vector<channel_tracker*>& receivers,
               bool may_update);
    // Call on every frame, after learn().
    void advance(double samples, bool watched);

    // The channel is another one, so what was learnt through the old one counts for
    // little.
    void unsettle() { d_updates = 0; }

    // The last innovation was more than noise explains.
    bool is_surprised() const { return d_surprised; }
    bool is_settled() const { return d_updates >= 16 && !d_surprised; }

private:
    enum term {
        GAIN,
        TX_IMAGE,
        AMPLITUDE,
        ALIASING = AMPLITUDE + ORDERS,
        MEMORY,
        EDGE = MEMORY + MEMORY_TERMS,
        FIRST_EDGE = EDGE + EDGE_TERMS,
        RX_IMAGE = FIRST_EDGE + EDGE_TERMS
    };
    using terms = matrix<RX_IMAGE + MAX_CHANNELS>;

    amplifier_weights weights_of(const terms& values) const;
    bool is_due(const tx_spectrum& bands) const;
    void form_regressors(transmitter& tx, int count);
    void gather(transmitters& tx,
                channel_tracker& receiver,
                int index,
                int used,
                const tx_spectrum& bands,
                terms& gram,
                terms& gradient);
    void update(terms gram,
                terms gradient,
                transmitter& tx,
                const std::vector<channel_tracker*>& receivers);
    void follow_image(const terms& gram, terms& gradient, iq_image& image);
    void watch_image(transmitter& tx,
                     const tx_spectrum& bands,
                     const channel_tracker& receiver);
    double judge(const terms& gram, const terms& gradient);

    int d_input, d_size;
    terms d_values, d_information, d_prior;
    terms d_gain_row; // of the recent Gram matrices: how each term overlaps the channel's
                      // gain
    terms d_recent_gram, d_recent_gradient;
    double d_usual_surprise, d_independent = 0, d_since_update = 0, d_credit = 32;
    int d_updates = 0, d_frames_waited = 0, d_image_updates = 0, d_watched_frames = 2;
    bool d_surprised = false, d_doubtful = false;

    image_search d_search;
    residual_noise d_image_window;
    std::vector<spectrum> d_regressors;
    spectrum d_scratch = spectrum(BINS);
};

} // namespace gr::fdsic::kernel
