"""Cancel a USRP's own transmission with UHD's Python API, and no flowgraph.

Wire TX/RX to RX2 through a 40 dB attenuator first, as docs/usrp.md describes.

    ./run examples/uhd_buffers.py addr=192.168.10.2
"""

import argparse
import queue
import threading

import numpy as np
import uhd
from fdsic_core import Canceller
from fdsic_core.link import Link

PIECE = 1 << 14


def transmit(streamer, start, waveform, sent, stop):
    """Repeats the waveform. Each piece goes into `sent` before the receiver can hear it."""
    metadata = uhd.types.TXMetadata()
    metadata.time_spec, metadata.has_time_spec = start, True
    while not stop.is_set():
        sent.put(piece := waveform)
        while len(piece) and not stop.is_set():
            piece = piece[streamer.send(piece, metadata, 1.0) :]
            metadata.has_time_spec = False
    metadata.end_of_burst = True
    streamer.send(np.zeros(1, np.complex64), metadata, 1.0)


def start_receiving(usrp, streamer):
    """Soon, and on a whole sample, so that a restart keeps the streams' timing. Returns when."""
    rate, command = usrp.get_rx_rate(), uhd.types.StreamCMD(uhd.types.StreamMode.start_cont)
    start = uhd.types.TimeSpec.from_ticks(
        usrp.get_time_now().to_ticks(rate) + int(0.1 * rate), rate
    )
    command.stream_now, command.time_spec = False, start
    streamer.issue_stream_cmd(command)
    return start


def receive(usrp, streamer, canceller, seconds, sent):
    rate, errors = usrp.get_rx_rate(), uhd.types.RXMetadataErrorCode
    buffer, metadata = np.empty(PIECE, np.complex64), uhd.types.RXMetadata()
    expected, received = None, 0  # the device's time in samples, and the samples so far
    while received < seconds * rate:
        count = streamer.recv(buffer, metadata, 5.0)
        if metadata.error_code == errors.timeout:
            raise SystemExit("the receiver has stopped")
        if metadata.error_code == errors.overflow and not metadata.out_of_sequence:
            start_receiving(usrp, streamer)  # an N210 halts
        if count == 0:  # the next time stamp tells what was lost
            continue
        now = metadata.time_spec.to_ticks(rate)
        if expected is not None and now > expected:
            canceller.declare_gap(now - expected)
        expected, received = now + count, received + count
        tx = np.ravel([sent.get() for _ in range(sent.qsize())])
        clean = canceller.process(tx, buffer[:count])  # noqa: F841 (your demodulator takes this)
    canceller.flush()
    print("{state}: {cancellation_db:.1f} dB at a delay of {delay}".format(**canceller.status()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="UHD's device arguments")
    parser.add_argument("--rate", type=float, default=1e6)
    parser.add_argument("--freq", type=float, default=915e6)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()

    usrp = uhd.usrp.MultiUSRP(args.device)
    usrp.set_tx_rate(args.rate), usrp.set_rx_rate(args.rate)
    usrp.set_tx_freq(uhd.types.TuneRequest(args.freq))
    usrp.set_rx_freq(uhd.types.TuneRequest(args.freq))
    usrp.set_tx_gain(0), usrp.set_rx_antenna("RX2")
    formats = uhd.usrp.StreamArgs("fc32", "sc16")
    tx_streamer, rx_streamer = usrp.get_tx_stream(formats), usrp.get_rx_stream(formats)
    waveform, sent, stop = Link().transmit_signal(1 << 17), queue.SimpleQueue(), threading.Event()
    canceller = Canceller(usrp.get_rx_rate(), live=True)  # now, since it takes a moment

    start = start_receiving(usrp, rx_streamer)
    sender = threading.Thread(target=transmit, args=(tx_streamer, start, waveform, sent, stop))
    sender.start()
    try:
        receive(usrp, rx_streamer, canceller, args.seconds, sent)
    finally:
        stop.set()
        rx_streamer.issue_stream_cmd(uhd.types.StreamCMD(uhd.types.StreamMode.stop_cont))
        sender.join()


if __name__ == "__main__":
    main()
