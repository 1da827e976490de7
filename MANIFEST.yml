title: gr-fdsic
version: 0.3.3
brief: Self-interference cancellation for full-duplex radios
tags:
  - sdr
  - full duplex
  - self-interference cancellation
  - machine learning
  - usrp
author:
  - The gr-fdsic contributors
copyright_owner:
  - The gr-fdsic contributors
license: GPL-3.0-or-later
gr_supported_version:
  - "3.10"
description: |-
  Removes a radio's own transmission from its receive stream. A small transformer reads a few
  calibration samples and yields a nonlinear filter, and a vectorised C++ kernel applies that filter
  to every sample and tracks drift. Comes with Companion blocks, a simulated radio, commands for
  recordings, and the training code.
