// Decides, for one receiver, whether a frame is learnt from, held against, or sends the
// state back to the last one that was proved good. Nothing else decides any of these.
#pragma once

#include "kernel/guard/jumps.h"
#include "kernel/guard/loop_watch.h"
#include "kernel/guard/steady_turn.h"

namespace gr::fdsic::kernel {

enum class mode {
    fixed,    // a filter is applied as it is, and rx has no influence on it
    held,     // no adaptation, but rx passes when subtraction would be louder
    adaptive, // everything
};

struct frame_context {
    const transmitters& tx;
    int count;
    mode adaptation;
    bool active;        // some transmitter is on
    bool spoilt;        // tx holds damage
    bool amplifier_due; // an amplifier wants an epoch
};

struct verdict {
    bool learn = false;
    bool risen = false;    // the residual is far louder or quieter than it has been
    bool stepped = false;  // the gain has changed grossly
    bool jumped = false;   // it has changed at all within the frame
    bool returned = false; // to the proved state
    bool lost = false;     // the state has been given up, though rx is loud
};

class supervisor
{
public:
    explicit supervisor(int frame) : d_frame(frame) {}

    // May mend the state, and the frame with it.
    verdict judge(const frame_context& c,
                  predicted_frame& frame,
                  channel& state,
                  const learner& learning);
    // What is left of the frame, once it has been learnt from.
    void
    observe(const predicted_frame& frame, const channel& state, const learner& learning);
    void advance(double samples)
    {
        d_proved_age += samples, d_jumps.advance(samples), d_turn.advance(samples);
    }
    void shift(int input, int by);
    void forget_proved() { d_proved.reset(), d_proving = 0, d_turn = {}; }
    // The state has been taught by a filter that leaves this power.
    void expect(double residual) { d_usual = residual; }
    // Whether a quiet interval has shown how the link is with no remote station.
    bool is_trusted() const { return d_trusted; }
    void trust(bool trusted) { d_trusted = trusted, d_loop = {}, d_quiet_power = 0; }

    double interference() const { return d_interference; }
    // The noise against the interference, as far as it can be the receiver's own.
    double floor() const;
    bool holds_for_a_loop() const { return d_loop.holds(); }

private:
    bool is_loop_held(const frame_context& c,
                      const predicted_frame& frame,
                      const channel& state);
    bool try_return(const frame_context& c,
                    predicted_frame& frame,
                    channel& state,
                    double bandwidth);
    bool
    is_worth_learning(const channel& state, const learner& learning, double power) const;

    int d_frame;
    jumps d_jumps;
    steady_turn d_turn;
    loop_watch d_loop;
    int64_t d_unheard = 0;    // samples
    double d_quiet_power = 0; // of the residual, in the first frame that was trusted
    bool d_trusted = false;
    double d_usual = 0, d_interference = 0; // powers of the residual and the prediction

    std::optional<channel> d_proved;
    double d_proved_residual = 0;
    double d_proved_age = 0, d_proved_advanced = 0; // samples
    double d_proving = 0;                           // samples until the next is kept

    int d_harmful = 0; // samples

    // Counts of frames.
    int d_unlearnt = 0, d_untried = 0;
};

} // namespace gr::fdsic::kernel
