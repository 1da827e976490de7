#!/usr/bin/env python3
"""Cancel a USRP's self-interference live. See --help and docs/usrp.md."""

import sys

from gnuradio.fdsic.loopback.app import main

if __name__ == "__main__":
    sys.exit(main())
