#!/usr/bin/env python3
"""Record a training set from a USRP and measure its amplifier. See --help and docs/usrp.md."""

import sys

from gnuradio.fdsic.loopback.capture import main

if __name__ == "__main__":
    sys.exit(main())
