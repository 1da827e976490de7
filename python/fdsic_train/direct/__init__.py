"""The paper's model: a transformer that predicts the interference sample by sample.

To train in minutes, the small presets depart from Appendix A: SOAP in place of Adam, 16 to 64
queries for each context, targets without their noise, and a shorter ramp and hold.

1a, 1b, 5  Preset `direct-drift`, with α̂ off, since the gain is part of what is estimated. Each
           point has 512 tasks (256 in Figure 5) of 64 queries. Figure 5 sweeps one model, trained
           at 10 dB, over the SNR. Like the paper's, it saturates.
1c         Preset `direct-rician` trains on OpenDPD's training split, and is scored on its test
           split over 512 channels. The saving is the K at which WL-ALS matches a method's NMSE at
           K = 128, over 128. Mean NMSE is ruled by the noisiest trials. The default model was not
           trained on this task, and scores 0 dB where it withholds a filter.
2          Presets `direct-unit*` train on unit 1 of `radios.py`, whose values are our choice and
           not measurements. The test is at 16.25 MHz and scale 0.6, over 64 sessions of each unit.
           The small polynomial is warm-started from a long fit on unit 1. At K = 1 and 2 the
           baselines are mostly ahead, since α̂ is badly estimated. The saving compares the K at
           which each comes within 1 dB of `direct`'s floor; neither baseline does by 512.
stride     We do not see the paper's worsening with K at d = 1. Our queries lie well after the
           context, so copying the latest example never pays.

A `direct` graph takes `tokens` (groups, n, 2·taps + 2) and a cache, `keys` and `values` (layers,
heads, K, width / heads). Run the context as one group with K = 0 to get `new_keys` and
`new_values`. Then run each query as a group of one to get `answers` (groups, 1, 2). Several groups
of several tokens are not supported.
"""
