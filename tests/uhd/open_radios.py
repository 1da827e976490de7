"""Opens two USRPs as the apps do, and prints their rate and what each wrong setting is told.

emulate.py --boards 2 --no-reference -- python open_radios.py ARGS
"""

import json
import sys
from dataclasses import replace

from fdsic_core.errors import InputError
from gnuradio.fdsic import usrp_pair
from gnuradio.fdsic.loopback.usrp import UsrpSettings, UsrpTransceiver
from n210.isolation import require_only_loopback


def refusal(action, *arguments):
    try:
        action(*arguments)
    except InputError as error:
        return str(error)
    return ""


def main(args):
    require_only_loopback()
    for name, (sensor, _, advice) in usrp_pair.REFERENCES.items():
        usrp_pair.REFERENCES[name] = sensor, 0.05, advice  # the emulator locks at once or never
    # Only the first board has its references.
    sources = {"clock_source": "mimo,internal", "time_source": "mimo,none"}
    settings = UsrpSettings(args, None, 915e6, 0, 0, channels=2, **sources)
    radio = UsrpTransceiver(settings)

    def arm(second_clock):
        radio.source.set_clock_source(second_clock, 1)
        usrp_pair.UsrpPair(radio.sink, radio.source).arm()

    for board in (0, 1):
        radio.source.set_time_source("external", board)
    outcomes = {name: refusal(arm, name) for name in ("mimo", "external", "internal")}
    outcomes["channels"] = refusal(UsrpTransceiver, replace(settings, channels=3))
    print(json.dumps({"rate_hz": radio.rate_hz, **outcomes}))


if __name__ == "__main__":
    main(sys.argv[1])
