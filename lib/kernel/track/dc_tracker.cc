#include "kernel/track/dc_tracker.h"

namespace gr::fdsic::kernel {

namespace {
constexpr int MEMORY_FRAMES = 4096;
constexpr int LEAST_FRAMES = 2; // whose means show how far they scatter
constexpr int BLOCK = 16,
              STEP_BLOCKS = 8; // frames in one, and those that a step must last
// A carrier that is on for a share d of the time has d / (1 − d) times its sidebands'
// power.
constexpr double CARRIER_RATIO = 20;
} // namespace

void dc_tracker::restart(sample expected)
{
    *this = dc_tracker();
    d_value = d_expected = expected;
}

void dc_tracker::measure(const tile_fit& frame, sample used)
{
    const double count = frame.count, power = frame.residual / count;
    const complex offset = frame.sum / count, mean = complex(used) + offset;
    const double spread = std::max(power - std::norm(offset), 1e-6 * power);
    if (!(spread > 0))
        return;

    watch_for_step(mean);

    // Frames in which the remote station is silent count the most.
    const double weight = count / spread;
    d_weight = d_weight * (1 - 1.0 / MEMORY_FRAMES) + weight;
    const double share = weight / d_weight;
    const complex square = frame.squares / count - offset * offset;
    d_mean += (mean - d_mean) * share;
    d_lagged += (((mean - d_mean) * std::conj(d_last - d_mean)).real() * (d_frames > 1) -
                 d_lagged) *
                share;
    d_mean_power += (std::norm(mean) - d_mean_power) * share;
    d_square += (square + mean * mean - d_square) * share;
    d_power += (spread + std::norm(mean) - d_power) * share;
    d_squared_shares = d_squared_shares * std::pow(1 - share, 2) + share * share;
    d_last = mean, d_frames = std::min(d_frames + 1, MEMORY_FRAMES);
    conclude();
}

// A receiver's DC steps and stays. A carrier comes and goes, and a narrow signal wanders.
void dc_tracker::watch_for_step(complex mean)
{
    d_block_sum += mean, d_block_power += std::norm(mean);
    if (++d_block_frames < BLOCK)
        return;
    const complex level = d_block_sum / double(BLOCK), step = level - d_mean;
    const bool away =
        std::norm(step) > CERTAIN * (d_block_power / BLOCK - std::norm(level));
    d_block_sum = d_block_power = d_block_frames = 0;
    d_away_blocks = away ? d_away_blocks + 1 : 0;
    if (away && (step * std::conj(d_last_step)).real() < -0.25 * std::norm(d_last_step))
        d_keyed_blocks = MEMORY_FRAMES / BLOCK, d_last_step = 0;
    else if (d_keyed_blocks > 0)
        d_keyed_blocks = away ? MEMORY_FRAMES / BLOCK : d_keyed_blocks - 1;
    if (d_keyed_blocks == 0 && d_away_blocks >= STEP_BLOCKS)
        restart(sample(level)), d_last_step = step;
}

void dc_tracker::conclude()
{
    complex mean = d_mean;
    // A keyed carrier moves the samples along one line, and its mean lies on that line.
    const complex improper = d_square - mean * mean;
    const double keyed = std::abs(improper);
    const complex axis = std::polar(1.0, std::arg(improper) / 2);
    const double along = (mean * std::conj(axis)).real();
    d_ambiguous = keyed > 0.5 * (d_power - std::norm(mean)) &&
                  along * along < CARRIER_RATIO * keyed &&
                  CARRIER_RATIO * along * along > keyed;
    if (d_ambiguous)
        mean -= along * axis;

    const double scatter = std::max(d_mean_power - std::norm(d_mean), 0.0);
    const double likeness = std::clamp(d_lagged / (scatter + 1e-300), 0.0, 0.95);
    // Among a few frames, one that has all the weight hides the scatter. Among many, it
    // is a loud station's first pause, and the best that has been heard.
    const double hidden = d_squared_shares * std::min(double(BLOCK) / d_frames, 1.0);
    const double variance =
        scatter * d_squared_shares / (1.001 - hidden) * (1 + likeness) / (1 - likeness);
    // The mean of a narrow signal is slow to vanish, so one within chance counts as none.
    const complex change = mean - complex(d_expected);
    const double shown =
        d_frames < LEAST_FRAMES
            ? 0
            : 1 - std::pow(3 * variance / (std::norm(change) + 1e-300), 2);
    d_value = d_expected + sample(change * std::max(shown, 0.0));
}

} // namespace gr::fdsic::kernel
