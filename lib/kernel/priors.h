// The tracker's probabilities and physical priors. docs/how-it-works.md has the table.
#pragma once

namespace gr::fdsic::kernel {

// Log-likelihood ratios, in nats. Noise passes x with probability e^−x.
constexpr double CERTAIN = 25;     // for what changes the output at once
constexpr double SIGNIFICANT = 16; // for the best of 640 lags: once in 14,000 searches
constexpr double PLAUSIBLE = 3;    // for a tap beside one that is known

// The receiver's noise is taken to lie at least this far below the interference. Whatever
// is louder may be a remote signal, which is no reason to cancel less deeply.
constexpr double HIGHEST_FLOOR = 1e-5;
// Single precision hides any residual further below the interference than this.
constexpr double LOWEST_FLOOR = 1e-11;
// Shares of that floor: an error that needs no more learning, and a term that is left
// out.
constexpr double TOLERATED = 1e-2, NEGLIGIBLE = 2e-4;
// Among moving echoes. A smaller error is mostly in their shapes, which never learn it if
// more echoes are added to follow it.
constexpr double TOLERATED_MOTION = 0.1;

// For each unit of information that comes in, this much of the old is forgotten. Early
// errors then fade as 1/t², while a loud remote signal, which brings none, costs none.
constexpr double TURNOVER = 0.5;

// The error that motion may leave, against its path. More is a change of the taps.
constexpr double LARGEST_ERROR = 0.01;

constexpr double COHERENCE_SECONDS = 0.05; // for which unseen motion is extrapolated
constexpr double SHAPE_SECONDS = 0.25;     // for which a mover keeps its delay
constexpr double CURVE_SECONDS = 0.1;      // for which an amplifier keeps its curve
constexpr double STILL_SECONDS = 0.5;      // over which a radar's clutter is averaged
constexpr double REMOTE_SECONDS = 0.25;    // for which a silent station may come back
constexpr double DWELL_SECONDS = 0.5; // within which a tx that has hopped may hop again
constexpr int MOST_MOVERS = 8;        // for each path

// For each path: the share of real time that solves may take once there are taps, and the
// seconds that may be saved up.
constexpr double SOLVE_SHARE = 0.2, SOLVE_RESERVE = 0.5;

} // namespace gr::fdsic::kernel
