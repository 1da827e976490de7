#include "kernel/track/tx_bands.h"

namespace gr::fdsic::kernel {

namespace {
constexpr float REMEMBERED = 0.997;   // of the highest power, from epoch to epoch
constexpr int RECENT = 32, STAY = 32; // epochs
constexpr float ARRIVED = 10;         // times a band's recent power
constexpr float FILLED = 0.05;        // of the best band's power, on average
constexpr float MOVED = 0.25;         // of tx's power, that has so arrived
} // namespace

band_verdict tx_bands::take(const spectrum& sent,
                            const per_band<float>& whitening,
                            const per_band<float>& held)
{
    per_band<float> level;
    for (int band = 0; band < BANDS; band++)
        level[band] = energy(&sent[band * BAND_BINS], BAND_BINS) /
                      (whitening[band] * whitening[band]);
    const float highest = *std::max_element(level.begin(), level.end());
    band_verdict verdict;
    verdict.kept.fill(1), verdict.heeded.fill(1);
    if (!(highest > 0))
        return verdict;
    // The few samples at the edge of a burst have a wide spectrum, but little energy.
    d_usual += (highest - d_usual) / std::min(d_epochs + 1, 2);
    const float best = std::max(highest, d_usual);
    float arrived = 0, all = 0;
    for (int band = 0; band < BANDS; band++)
        arrived += level[band] > ARRIVED * best * d_recent[band] ? level[band] : 0,
            all += level[band];
    verdict.moved = d_epochs > 0 && arrived > MOVED * all * best / highest;
    // The first epochs are short, and may differ so by chance.
    d_has_moved |= verdict.moved && d_epochs > 2;
    d_restless = verdict.moved ? STAY : std::max(d_restless - 1, 0);

    bool discovered = false;
    for (int band = 0; band < BANDS; band++) {
        const float now = level[band] / best;
        float &loudest = d_loudest[band], &recent = d_recent[band];
        if (now > FAINT && FAINT * now > loudest && d_epochs > 0)
            verdict.kept[band] = 0, verdict.forgets = true;
        if (now < FAINT * loudest && loudest > FAINT &&
            (!stays() ||
             FAINT * held[band] > level[band] * whitening[band] * whitening[band]))
            verdict.heeded[band] = 0;
        discovered |= now > MOVED && loudest < MOVED / 2;

        loudest = std::max(now, REMEMBERED * loudest);
        recent += (now - recent) / std::min(d_epochs + 1, RECENT);
        if (recent > FILLED) {
            const int furthest = band * BAND_BINS + (band < BANDS / 2 ? BAND_BINS : 0);
            d_visited[band] = 1,
            d_reach = std::max(d_reach, std::abs(radians_of(furthest)));
        }
    }
    d_epochs = std::min(d_epochs + 1, RECENT);
    for (int band = 0; band < BANDS && verdict.moved && discovered; band++)
        if (d_loudest[band] < FAINT)
            verdict.kept[band] = 0, verdict.forgets = true;

    return verdict;
}

double tx_bands::familiar_share(const spectrum& sent) const
{
    double known = 1e-300, all = 1e-300;
    for (int band = 0; band < BANDS; band++) {
        const float power = energy(&sent[band * BAND_BINS], BAND_BINS);
        all += power, known += d_loudest[band] > FAINT ? power : 0;
    }
    return known / all;
}

} // namespace gr::fdsic::kernel
