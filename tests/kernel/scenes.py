"""Signals for the kernel's tests, and the few lines that drive its classes from frame to frame."""

import numpy as np
from hypothesis import strategies as st
from kernel import probe, reference
from kernel.probe import AFTER, BEFORE, BINS, EARLY_TAPS, END, FRAME, TAPS

RATE_HZ = 20e6
EDGE_WIDTH = np.pi * (probe.EDGE_BINS.stop - probe.EDGE_BINS.start) / BINS
OMEGA = 2 * np.pi * np.fft.fftfreq(BINS)
IN_EDGE = np.zeros(BINS)
IN_EDGE[probe.EDGE_BINS] = 1
NO_IMAGE = probe.Image(0, 0, 0)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def energy(x):
    return np.sum(np.abs(np.asarray(x, complex)) ** 2)


def ratio_db(x, against):
    return 10 * np.log10(energy(x) / energy(against) + 1e-300)


def error_db(actual, expected):
    return ratio_db(np.asarray(actual) - expected, expected)


def white(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


def band_noise(rng, count, bandwidth, centre=0.0):
    """At unit power, with a flat spectrum. Both figures are shares of the sample rate."""
    inside = np.abs((np.fft.fftfreq(count) - centre + 0.5) % 1 - 0.5) <= bandwidth / 2
    return np.fft.ifft(white(rng, count) * inside) * count / np.sqrt(inside.sum())


def modem(rng, count, period, bandwidth=0.65):
    """Frames whose first quarter is always the same."""
    index = np.arange(count) % period
    preamble = band_noise(rng, period, bandwidth)[index]
    return np.where(index < period // 4, preamble, band_noise(rng, count, bandwidth))


def echoes(x, taps):
    return sum(tap * np.roll(x, lag) for lag, tap in taps.items())


def dense(taps):
    """From taps by lag to the kernel's vector of them."""
    vector = np.zeros(TAPS, complex)
    vector[EARLY_TAPS + np.array(list(taps))] = list(taps.values())
    return vector


def response(taps):
    return reference.response(dense(taps), -EARLY_TAPS, BINS)


class Stream:
    """A transmitter that moves along `x`. The frame that it last took ends at `end`."""

    def __init__(self, x, bandwidth=0.65):
        self.x, self.bandwidth = x, bandwidth
        self.all = probe.Transmitters(1)
        self.tx = self.all.at(0)
        self.end = END

    def step(self, count=FRAME):
        """Returns the frame's place in `x`."""
        frame = slice(self.end, self.end + count)
        assert frame.stop + AFTER <= len(self.x)
        self.tx.take(self.x[frame.start - BEFORE : frame.stop + AFTER])
        self.tx.send(self.bandwidth)
        self.end = frame.stop
        return frame

    def buffer(self):
        """The place in `x` of the transmitter's buffer."""
        return slice(self.end - END, self.end + AFTER)


def length(frames):
    """Of a stream with room for that many whole frames, rounded up to suit the FFT."""
    return BINS * (2 + frames * FRAME // BINS)


def whitened(sent, error):
    """Evidence with these spectra: a (main, edge) pair for each transmitter, and the error."""
    frame = probe.Evidence(len(sent))
    frame.sent, frame.error = [list(pair) for pair in sent], error
    frame.whitening = frame.sounded = [1.0] * probe.BANDS
    return frame


def known_channel(*paths):
    """A state that has solved for these taps by lag, one set for each transmitter."""
    rng = np.random.default_rng(0)
    mains = [1e3 * np.exp(2j * np.pi * rng.random(BINS)) for _ in paths]
    heard = sum(main * response(taps) for main, taps in zip(mains, paths, strict=True))
    state = probe.Channel(len(paths), RATE_HZ)
    state.still.add(whitened([(main, np.zeros(BINS)) for main in mains], heard))
    state.still.solve(1e-9)
    state.rotor = 1
    for a, taps in enumerate(paths):  # whatever the solve left, so that they are exact
        rest = dense(taps) - state.still.taps(2 * a)
        state.still.take_over(a, rest, -EARLY_TAPS, reference.response(rest, -EARLY_TAPS, BINS), 1)
    return state


class Receiver:
    """Predicts, judges and learns, with no amplifier, DC or phase noise."""

    def __init__(self, rate_hz=RATE_HZ):
        self.state = probe.Channel(1, rate_hz)
        self.learner = probe.Learner(1, rate_hz)
        self.supervisor = probe.Supervisor(probe.frame_length(rate_hz))

    def listen(self, stream, rx, amplifier_due=False):
        """Returns the residual, and leaves the supervisor's verdict in `verdict`."""
        for part in (self.state, self.learner, self.supervisor):
            part.advance(len(rx))
        frame = probe.Frame(rx, self.state.predict([stream.tx], len(rx)), 0)
        self.verdict = self.supervisor.judge(
            stream.all, frame, self.state, self.learner, amplifier_due
        )
        if self.verdict.learn:
            self.learner.learn(self.state, stream.all, frame, self.verdict.risen)
        else:
            self.learner.drop_epoch()
        self.supervisor.observe(frame, self.state, self.learner)
        return frame.residual
