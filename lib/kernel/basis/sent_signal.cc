#include "kernel/basis/sent_signal.h"

namespace gr::fdsic::kernel {

// Half a sample of delay cannot be continuous at half the sample rate. So the main branch
// rolls off to zero there, and the edge branch takes over.
const branch_spectra& half_sample_responses()
{
    static const branch_spectra responses = [] {
        branch_spectra r{ spectrum(BINS), spectrum(BINS) };
        fill_delay(r[0], 0.5);
        const double width = BINS / 2 - EDGE_BINS.first;
        for (int i = EDGE_BINS.first; i < EDGE_BINS.end; i++) {
            const double inside = std::abs(i - BINS / 2) / width;
            r[0][i] *= std::sin(M_PI / 2 * std::min(2 * inside, 1.0));
            r[1][i] = std::pow(std::cos(M_PI / 2 * inside), 2);
        }
        return r;
    }();
    return responses;
}

void to_branches(const spectrum& whole, const spectrum& half, branch_spectra& out)
{
    auto& [main, edge] = out;
    forward_fft(whole, main);
    forward_fft(half, edge);
    add_product(main, edge, half_sample_responses()[0], 1);
    multiply(edge, edge, half_sample_responses()[1], EDGE_BINS);
}

bool amplifier_setting::operator==(const amplifier_setting& other) const
{
    const auto values = [](const amplifier_setting& s) {
        return std::tie(s.scale,
                        s.image.gain,
                        s.image.phase,
                        s.image.turn,
                        s.curve.whole,
                        s.curve.half,
                        s.curve.memory);
    };
    return values(*this) == values(other);
}

// The filters read REACH samples on each side, so that many are left out at each end. A
// sample's rounding depends on its place in its tile, so the tiles are laid where they
// lay a frame ago: from the end, with a cut at what will become the first sample.
void sent_signal::amplify(const amplifier_setting& setting, int fresh)
{
    constexpr int REACH = amplifier_input::REACH, LAST = BINS - REACH;
    const int cut = fresh < FRAME ? 0 : FRAME + REACH;
    for (spectrum* phase : { &whole, &half })
        roll(*phase, fresh), std::fill_n(phase->begin(), cut ? REACH : 0, 0);
    thread_local amplifier_input input;
    for (int first = std::max(LAST - fresh, REACH), count; first < LAST; first += count) {
        count = (LAST - first - 1) % TILE + 1;
        if (first < cut)
            count = std::min(count, cut - first);
        input.load(tx.data(), first, count, setting.scale, setting.image);
        input.send(setting.curve, &whole[first], &half[first]);
    }
}

} // namespace gr::fdsic::kernel
