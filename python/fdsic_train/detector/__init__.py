"""In-context symbol detection (Kunde et al., arXiv:2311.00226): pilots are the context.

Preset `detector` trains on a still channel at −10 to 32 dB, with phase jitter, and Gaussian or
impulsive noise. The transformer runs once a frame: its last token yields a few weighted guesses of
the channel and the noise, which are the keys of a softmax in which each data sample is a query.

The poster's single layer has two antennas, 0 dB SNR and noise that is correlated between them. Its
theorem is about the long-prompt limit, which is computed with the noiseless constellation as the
prompt. Both of its scenarios have four antennas at 0 dB SNR, and a context that is hidden:

    scattering  one ray of unit gain on a linear array with quarter-wave spacing, which is our
                choice, or independent Rayleigh gains
    mobility    Clarke fading at 5, 15 or 30 m/s, at 2.9 GHz with 1 ms symbols

The rivals are the Bayesian mixture, which is the exact posterior, and LMMSE with the true or the
average covariance. To cut noise, the loss averages the sent symbol out under an exact posterior,
which leaves its expectation unchanged. The two scenario models take up to 16 pilots and assume a
noise power of 1, and `detector-mobility` describes only the symbol that follows the pilots.
"""
