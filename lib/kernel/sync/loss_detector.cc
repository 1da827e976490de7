#include "kernel/sync/loss_detector.h"

#include "kernel/sync/delay_search.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int SHORTEST = 64;
// With no evidence either way, a live stream's longer jump is its clock being set.
constexpr double LONGEST_LOSS_SECONDS = 60;
// tx is not read further ahead than this just to compare.
constexpr int64_t FARTHEST_COMPARED = 1 << 22;
} // namespace

std::optional<loss_detector::evidence> loss_detector::listen(stream_pair& s,
                                                             int64_t delay,
                                                             int64_t jump,
                                                             const usual_match& usual)
{
    const int64_t time = s.tx_time(s.position, delay);
    for (const int length : { 1 << 10, 1 << 14 }) {
        const auto rx = s.await_rx(s.position, std::min(length, s.limits.rx_ahead));
        if (!rx || !s.await_tx(time + rx->size() + s.PRECURSOR))
            return {};
        const int count = rx->size();
        if (count < SHORTEST)
            break;
        const match kept =
            measure_match(s.read_tx(time, count).data(), rx->data(), count);
        if (usual.is_missing_from(kept) && jump > SHORTEST)
            return evidence::loss;
        const bool heard = kept.gain > 5 * kept.deviation && usual.is_in(kept);
        if (jump > FARTHEST_COMPARED) {
            if (heard)
                return evidence::no_loss;
            continue;
        }
        if (!s.await_tx(time + jump + count + s.PRECURSOR))
            return {};
        const match skipped =
            measure_match(s.read_tx(time + jump, count).data(), rx->data(), count);
        // A tone or a loop matches either way, and so tells nothing.
        const auto beats = [](const match& a, const match& b) {
            return a.gain - b.gain > 3 * std::max(a.deviation, b.deviation) &&
                   a.coherence > 1.1 * b.coherence;
        };
        if (heard && beats(kept, skipped))
            return evidence::no_loss;
        if (beats(skipped, kept))
            return evidence::loss;
        if (heard)
            break;
    }
    return evidence::none;
}

// A coupler on the same radio has the same stamp on the same sample. So may a relay's tx,
// which comes far later and must not be waited for.
std::optional<bool> loss_detector::is_shared(stream_pair& s, std::optional<int64_t> delay)
{
    if (!s.tx_is_recorded || std::abs(delay.value_or(0) - s.lost) > ECHO_TAIL)
        return false;
    if (!s.await_tx_index(s.position + 1))
        return {};
    const auto ours = s.tx_stamps.find(s.position);
    return ours != s.tx_stamps.end() &&
           std::abs(s.clock.periods(ours->second, s.stamps.front().stamp)) < 0.5;
}

// Stamps that twice run fast or slow by the same factor count at another rate.
bool loss_detector::adopt_rate(stream_pair& s, const rx_stamp& stamp)
{
    const double ratio = s.clock.periods(d_previous->stamp, stamp.stamp) /
                         (stamp.index - d_previous->index);
    const bool steady = std::abs(ratio - d_previous_ratio) < 1e-3 * std::abs(ratio - 1);
    d_previous_ratio = ratio;
    if (s.clock.rate_is_told() || !steady || !(ratio > 1e-12 && ratio < 1e12))
        return false;
    s.clock.set_rate(s.clock.rate() / ratio);
    return true;
}

std::optional<rx_loss> loss_detector::take_stamp(stream_pair& s,
                                                 std::optional<int64_t> delay,
                                                 const usual_match& usual)
{
    const rx_stamp stamp = s.stamps.front();
    const auto time = s.clock.time_of(stamp.stamp);
    const bool comparable = time && stamp.rate.value_or(s.clock.rate()) == s.clock.rate();
    const double jump = comparable ? *time - sample_time{ s.position + s.lost } : 0;

    const auto shared = jump >= s.stamp_tolerance ? is_shared(s, delay) : false;
    if (!shared)
        return {};
    rx_loss loss;
    if (*shared) {
        loss.shared = std::llround(jump);
    } else if (jump >= s.stamp_tolerance) {
        const int64_t samples = std::llround(jump);
        const int64_t found =
            samples >= d_untagged - 2 ? std::min(samples, d_untagged) : 0;
        const auto heard = delay && samples > found
                               ? listen(s, *delay, samples - found, usual)
                               : evidence::none;
        if (!heard)
            return {};
        if (heard != evidence::none)
            d_refuted = heard == evidence::no_loss && std::abs(jump) < FARTHEST_COMPARED;
        const bool plausible =
            !d_refuted && (d_recorded || jump < LONGEST_LOSS_SECONDS * s.clock.rate());
        // The stamps of a recording's gaps may well be regular.
        const bool other_rate = heard != evidence::loss &&
                                (d_refuted || (!delay && !d_recorded)) &&
                                adopt_rate(s, stamp);
        if (heard == evidence::loss ||
            (heard == evidence::none && plausible && !other_rate))
            loss = { samples, found, d_rounds ? 0 : jump - samples };
        d_refuted &= !other_rate;
    } else if (jump <= -2) {
        adopt_rate(s, stamp);
    }
    if (comparable && loss.samples == 0 && !*shared && std::abs(jump) > 0.01 &&
        std::abs(jump) < 1.5)
        d_rounds = true, s.stamp_tolerance = 1.5;

    if (stamp.rate)
        s.clock.tell_rate(*stamp.rate);
    s.lost += loss.samples;
    if (!comparable || loss.samples > 0 || std::abs(jump) >= s.stamp_tolerance)
        s.clock.set(stamp.stamp, s.position + s.lost);
    s.stamps.pop_front();
    d_previous = stamp;
    d_untagged = 0;
    return loss;
}

} // namespace gr::fdsic::kernel
