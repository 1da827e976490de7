"""The family of simulated radios that the default model is trained on.

Everything is periodic in the record's length, so that filters are products of spectra. Time is in
samples and frequency in cycles a sample. tx is near unit power, and so is the interference.
"""

from dataclasses import dataclass, replace

import numpy as np
from fdsic_core.signals import impairments, waveforms
from fdsic_core.signals.impairments import phasor, white_noise
from scipy import fft


class Draws:
    """Draws as Python numbers, which leave complex64 arrays as they are."""

    def __init__(self, rng: np.random.Generator, crowded: bool = False) -> None:
        self.rng = rng
        self.crowded = crowded  # whether radios have neighbours, and more often a loud noise

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def ratio(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self.rng.random()

    def level(self, low_db: float, high_db: float) -> float:
        return impairments.amplitude(self.between(low_db, high_db))

    def gain(self, low_db: float = 0, high_db: float = 0) -> complex:
        """Complex Gaussian, at a random level."""
        return complex(*self.rng.standard_normal(2)) * 0.5**0.5 * self.level(low_db, high_db)

    def pick(self, **weights: float) -> str:
        edges = np.cumsum(list(weights.values()))
        return list(weights)[np.searchsorted(edges, self.between(0, edges[-1]))]


@dataclass(frozen=True)
class Radio:
    tx: np.ndarray
    bandwidth: float
    radiated: np.ndarray  # the spectrum of the amplifier's output
    channel: np.ndarray  # its response
    image: complex  # of the receiver
    dc: complex
    noise_level: float

    def interference(self) -> np.ndarray:
        received = fft.ifft(self.radiated * self.channel)
        return impairments.iq_imbalance(received, self.image) + self.dc


def draw_radio(draws: Draws, samples: int) -> Radio:
    bandwidth = draws.ratio(0.04, 0.9) if draws.chance(0.35) else draws.between(0.12, 0.8)
    return _draw_hardware(draws, waveform(draws, samples, bandwidth), bandwidth)


def change(draws: Draws, radio: Radio, steady: bool = False) -> Radio:
    """The same radio at the next calibration. One in `steady` operation mostly just drifts."""
    what = draws.pick(nothing=25, gain=32, echo=20, amplifier=6, channel=8, everything=9)
    if steady and draws.chance(0.7):
        what = draws.pick(nothing=40, gain=25, echo=35)
    if what == "everything":
        return _draw_hardware(draws, radio.tx, radio.bandwidth)
    f = _frequencies(len(radio.tx))
    channel, radiated = radio.channel, radio.radiated
    if what == "channel":
        channel = _unit_gain(near_channel(draws, f), radiated) * draws.level(-10, 10)
    if what == "echo":
        size = draws.level(-65, -15)
        for _ in range(draws.rng.integers(1, 4)):
            delay = draws.between(-1, 6) if draws.chance(0.8) else draws.between(0, 28)
            channel = channel + size * draws.gain() * _delay(f, delay) * abs(channel).mean()
    if what == "amplifier":
        other = fft.fft(amplifier(draws, radio.tx, radio.bandwidth))
        radiated = radiated + draws.level(-25, 0) * (other - radiated)
    if what == "gain" or (what != "nothing" and draws.chance(0.5)):
        size = 1.0 if draws.chance(0.5) else draws.level(-60, 0)
        turn = size * complex(draws.between(-0.6, 0.6), draws.between(-np.pi, np.pi))
        delay = draws.between(-1, 1) * size**0.5 * draws.ratio(0.003, 0.4) * draws.chance(0.7)
        channel = channel * complex(np.exp(turn)) * _delay(f, delay)
    moved = what != "nothing" and draws.chance(0.15)
    return replace(
        radio,
        channel=channel,
        radiated=radiated,
        dc=radio.dc + moved * draws.gain(-55, -15),
        noise_level=radio.noise_level * (draws.level(-20, 20) if draws.chance(0.2) else 1),
    )


def disturbance(draws: Draws, radio: Radio, interference: np.ndarray) -> np.ndarray:
    """What no filter can predict: noise, a remote signal, phase noise, flicker and impulses."""
    rng, n = draws.rng, len(interference)
    f = _frequencies(n)
    noise = white_noise(rng, n)
    if draws.chance(0.7 if radio.noise_level > 0.04 else 0.3):
        floor = draws.level(-30, 0)
        if draws.chance(0.6):
            colour = floor + abs(radio.radiated) ** 0.5 / np.mean(abs(radio.radiated) ** 0.5)
        else:
            colour = floor + (abs(f - draws.between(-0.2, 0.2)) < draws.between(0.05, 0.4))
        noise = _unit(fft.ifft(noise * colour.astype(np.float32)))
    if draws.crowded and radio.noise_level > 0.01 and draws.chance(0.3):
        noise = _unit(_neighbour(draws, radio) + draws.level(-25, 0) * noise)
    if draws.chance(0.25):
        wander = fft.ifft(white_noise(rng, n) / (abs(f) + draws.ratio(1e-3, 0.05))).real
        noise = noise + 1j * draws.level(-12, 3) * _unit(wander) * (interference - radio.dc)
    if draws.chance(0.2):  # flicker noise, which makes DC wander
        flicker = fft.ifft(white_noise(rng, n) / (abs(f) + draws.ratio(5e-4, 0.02)))
        noise = noise + draws.level(-14, 0) * _unit(flicker)
    if draws.chance(0.04):
        noise = noise * np.where(rng.random(n) < draws.ratio(0.003, 0.05), draws.level(6, 18), 1)
    return (noise * radio.noise_level).astype(np.complex64)


def _neighbour(draws: Draws, radio: Radio) -> np.ndarray:
    """A remote station, another of our transmitters, or a street's echoes beyond the filter."""
    n, kind = len(radio.tx), draws.pick(alike=30, narrow=20, keyed=15, far_echoes=35)
    if kind == "far_echoes":
        f, delays = _frequencies(n), (draws.ratio(36, 512) for _ in range(draws.rng.integers(1, 6)))
        return _unit(fft.ifft(radio.radiated * sum(draws.gain() * _delay(f, d) for d in delays)))
    bandwidth = draws.ratio(0.01, 0.1) if kind == "narrow" else radio.bandwidth
    signal = waveforms.gaussian(n, bandwidth, draws.rng)
    if kind == "narrow":
        signal = signal * waveforms.tone(n, draws.between(-0.4, 0.4) * draws.chance(0.7))
    if kind == "keyed":
        signal = signal * ((np.arange(n) / draws.ratio(60, 1000) + draws.between(0, 1)) % 1 < 0.5)
    return _unit(signal)


def _draw_hardware(draws: Draws, tx: np.ndarray, bandwidth: float) -> Radio:
    radiated = fft.fft(amplifier(draws, tx, bandwidth))
    channel = _unit_gain(near_channel(draws, _frequencies(len(tx))), radiated)
    dc = {"none": 0j, "usual": draws.gain(-50, -3), "strong": draws.gain(-5, 25)}
    noise = {"quiet": (-75, -55), "usual": (-56, -28), "remote": (-30, -6), "loud": (-8, 10)}
    noise["swamped"] = (-8, 24)
    odds = {"usual": 79, "remote": 10, "swamped": 5, "quiet": 6}
    if draws.crowded:
        odds = {"usual": 73, "remote": 13, "loud": 4, "swamped": 4, "quiet": 6}
    return Radio(
        tx,
        bandwidth,
        radiated,
        channel,
        image=draws.gain(-62, -22) * draws.chance(0.15),
        dc=dc[draws.pick(none=45, usual=51, strong=4)],
        noise_level=draws.level(*noise[draws.pick(**odds)]),
    )


def waveform(draws: Draws, n: int, bandwidth: float) -> np.ndarray:
    rng, f = draws.rng, _frequencies(n)
    kind = draws.pick(gaussian=45, carriers=22, ofdm=15, qpsk=15, multitone=3)
    if kind == "ofdm":
        x = waveforms.ofdm(n, bandwidth, rng, size=int(rng.choice([128, 256, 1024])))
    elif kind == "qpsk":
        x = waveforms.qpsk(n, bandwidth, rng, draws.between(0.15, 0.5))
    elif kind == "multitone":
        x = waveforms.multitone(n, bandwidth, rng, int(rng.choice([16, 64, 256])))
    else:
        x = waveforms.gaussian(n, bandwidth, rng)
    if kind == "carriers":
        place = (f / bandwidth + 0.5) * int(rng.integers(2, 8)) % 1
        x = _unit(fft.ifft(fft.fft(x) * (abs(place - 0.5) < draws.between(0.3, 0.49))))
    if draws.chance(0.3):  # crest-factor reduction
        x = x / np.maximum(abs(x) / draws.level(4, 10), 1)
        if draws.chance(0.7):
            x = fft.ifft(fft.fft(x) * (abs(f) < 0.55 * bandwidth))
    if draws.chance(0.35):  # unfiltered steps between symbols or frames
        symbol = int(draws.ratio(80, 2500))
        turns = phasor(rng.random(n // symbol + 2, np.float32) * np.float32(2 * np.pi))
        x = x * np.repeat(turns, symbol)[rng.integers(symbol) :][:n]
    if draws.chance(0.25):
        x = x + draws.level(-65, -25) * white_noise(rng, n)
    if draws.chance(0.15):
        x = x * waveforms.tone(n, draws.between(-1, 1) * (0.9 - bandwidth) / 2)
    x = _unit(x)
    if draws.chance(0.06):  # bursts
        period = draws.ratio(150, 900)
        on = (np.arange(n) / period + draws.between(0, 1)) % 1 < draws.between(0.5, 0.9)
        x = np.where(on, x, draws.level(-70, -25) * white_noise(rng, n))
    # The canceller's idea of the mean power comes from a history, which may be short or stale.
    spread = {"close": (-0.7, 0.7), "off": (-3, 3), "backed_off": (-14, 0)}
    return x * draws.level(*spread[draws.pick(close=78, off=17, backed_off=5)])


def amplifier(draws: Draws, tx: np.ndarray, bandwidth: float) -> np.ndarray:
    """The modulator and the amplifier. A few run at the sample rate, as other simulators do."""
    factor = 1 if draws.chance(0.15) else 3 if bandwidth > 0.55 else 2
    x = impairments.upsample(tx, factor)
    f = _frequencies(len(x)) * factor
    reach = draws.ratio(0.4, 2.5)

    def ripple(low_db: float, high_db: float) -> np.ndarray:
        """A response that is 0 at DC, with a memory of about `reach`."""
        size = draws.level(low_db, high_db)
        delays = (reach * draws.between(0.3, 1.2), reach * draws.between(-1, 2.5))
        first, second = (size * draws.gain() * (_delay(f, delay) - 1) for delay in delays)
        return first + second

    def filtered(signal: np.ndarray, response: np.ndarray) -> np.ndarray:
        return fft.ifft(fft.fft(signal) * response)

    if draws.chance(0.6):
        mirror = filtered(x.conj(), 1 + ripple(-25, 0)) if draws.chance(0.3) else x.conj()
        x = x + draws.gain(-62, -26) * mirror + draws.gain(-70, -30)
    if draws.chance(0.06):
        return impairments.downsample(x, factor)
    driven = filtered(x, 1 + ripple(-35, -9)) if draws.chance(0.55) else x
    saturation = draws.level(4, 14) if draws.chance(0.25) else draws.level(11, 25)
    am_pm = draws.between(-1, 1) * draws.ratio(0.4, 1.5)
    r, gentle = abs(driven), saturation > 4.5
    if draws.chance(0.6 if gentle else 0.35):
        # Class AB is no cubic: its gain and phase each move as some power of the amplitude.
        depth = min(draws.between(0.5, 1.5) / saturation**2, 0.15)
        gain, phase = ((r / 1.5) ** draws.ratio(0.6, 2.2) for _ in range(2))
        y = driven * np.exp(depth * (draws.between(-1.6, 0.4) * gain + 2j * am_pm * phase))
    else:
        smoothness = draws.ratio(0.9, 1.15) if draws.chance(0.45) else draws.ratio(0.8, 3.5)
        y = impairments.rapp(driven, saturation, smoothness, am_pm)
    if draws.chance(0.35 if gentle else 0.12):
        return impairments.downsample(y, factor)
    strength = min(1.0, 8 / saturation**2)
    if draws.chance(0.45):  # a Doherty's peaking amplifier turns on
        knee = np.tanh((r - draws.between(0.5, 1.9)) / draws.between(0.3, 1.2))
        y = y * (1 + strength * draws.gain(-36, -16) * knee)
    if draws.chance(0.45):  # crossover, or a polar transmitter's trouble near zero
        y = y * (1 + strength**0.7 * draws.gain(-38, -12) * np.exp(-r * draws.ratio(0.7, 5)))
    envelope = r * r / (r * r + draws.ratio(1, 12)) if draws.chance(0.7) else r / 3
    envelope = strength * (envelope - envelope.mean()) / (4 * envelope.std() + 1e-6)
    if draws.chance(0.75):
        response = ripple(-40, -12)
        if draws.chance(0.35):  # bias networks and heating
            response = response + draws.gain(-36, -14) / (1 + 2j * np.pi * f * draws.ratio(2, 100))
        y = y * (1 + filtered(envelope, response))
    if draws.chance(0.45):  # distortion that leaves by another path
        y = y + filtered(driven * envelope, ripple(-38, -14))
    return impairments.downsample(y, factor)


def near_channel(draws: Draws, f: np.ndarray) -> np.ndarray:
    rng, n = draws.rng, len(f)
    response = np.ones(n, np.complex64)
    surroundings = draws.pick(cable=32, room=60, crowded=8)
    crowded, echoing = surroundings == "crowded", surroundings != "cable"
    if crowded and draws.chance(0.5):  # what an analog canceller leaves of the main path
        response -= (1 + draws.gain(-30, -10)) * _delay(f, draws.between(-0.4, 0.4))
    size, spread = draws.level(-14, 3) if crowded else draws.level(-45, -8), draws.ratio(0.4, 4)
    for _ in range(rng.integers(0, 7) * echoing):
        delay = min(spread * float(rng.exponential()), 14) * (-0.5 if draws.chance(0.2) else 1)
        response += size * draws.gain() * np.exp(-abs(delay) / 6).item() * _delay(f, delay)
    for _ in range(rng.integers(1, 4) if echoing and draws.chance(0.25) else 0):
        response += draws.gain(-55, -18) * _delay(f, draws.between(5, 30))
    # Reverberation, or the ripple of sharp filters, which rings both ways.
    if echoing and draws.chance(0.55):
        lags = np.arange(-40, 41)
        early = draws.level(-10, 0) * draws.chance(0.6)
        taps = np.exp(-abs(lags) / draws.ratio(2, 30)) * np.where(lags < 0, early, 1)
        impulse = np.zeros(n, np.complex64)
        impulse[lags] = white_noise(rng, len(lags)) * taps / np.linalg.norm(taps)
        response += draws.level(-48, -18) * fft.fft(impulse)
    if draws.chance(0.5):  # analog poles, less their delay
        corner = draws.ratio(0.25, 1.5)
        pole = _delay(f, -draws.between(0.5, 1) / (2 * np.pi * corner)) / (1 + 1j * f / corner)
        response *= pole ** int(rng.integers(1, 4))
    if draws.chance(0.5):  # the converters' filters
        response /= 1 + np.maximum(abs(f) / draws.between(0.36, 0.5), 0.1) ** draws.between(6, 24)
    offset = {"aligned": 0.04, "nearest": 0.5, "next": 1.3, "wrong": 4.0}
    reach = offset[draws.pick(aligned=30, nearest=50, next=13, wrong=7)]
    return response * _delay(f, draws.between(-reach, reach)) * draws.gain()


def _frequencies(n: int) -> np.ndarray:
    return fft.fftfreq(n).astype(np.float32)


def _delay(f: np.ndarray, delay: float) -> np.ndarray:
    return phasor(f * np.float32(-2 * np.pi * delay))


def _unit(signal: np.ndarray) -> np.ndarray:
    return signal / float(np.sqrt(np.vdot(signal, signal).real / len(signal)) + 1e-12)


def _unit_gain(channel: np.ndarray, radiated: np.ndarray) -> np.ndarray:
    return channel * (len(channel) / float(np.linalg.norm(channel * radiated)))
