"""Runs a generated flowgraph's own `main`, prints its canceller's status, and presses Ctrl-C.

emulate.py -- python watch_example.py DB SAMPLES usrp_canceller.py --args ...

It does so once the canceller reports more than DB after SAMPLES, or else after twenty times that.
"""

import json
import os
import runpy
import signal
import sys
import threading
import time
from pathlib import Path

from n210.isolation import require_only_loopback


def report_and_interrupt(canceller, goal_db, samples):
    while (status := canceller.status())["sample"] < 20 * samples:
        if status["sample"] > samples and status["cancellation_db"] > goal_db:
            break
        time.sleep(0.05)
    print(json.dumps(status), flush=True)
    os.kill(os.getpid(), signal.SIGINT)


def main():
    require_only_loopback()
    goal_db, samples, sys.argv = float(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    generated = runpy.run_path(sys.argv[0])

    class Watched(generated[Path(sys.argv[0]).stem]):
        def show(self):
            super().show()
            arguments = self.canceller, goal_db, samples
            threading.Thread(target=report_and_interrupt, args=arguments, daemon=True).start()

    generated["main"](Watched)


if __name__ == "__main__":
    main()
