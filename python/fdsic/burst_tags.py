"""Reads the tags on tx as gr-uhd's sink does, and hands the bursts to a simulated device."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pmt
from fdsic_core.link.device import Device


class BurstReader:
    """With a length tag, `tx_sob` and `tx_eob` mean nothing and untagged samples are dropped."""

    def __init__(
        self, device: Device, length_tag: str, start_time: float, warn: Callable[[str], None]
    ) -> None:
        self._device, self._length_tag = device, length_tag
        self._start_time, self._warn = start_time, warn
        self._left = 0  # of a length-tagged burst
        self._warned_of_gap = False

    def send(self, tx: np.ndarray, tags: Iterable[Any], first: int) -> None:
        """`first` is the tags' offset of tx[0]."""
        marks: dict[int, dict[str, Any]] = {}
        for tag in tags:
            marks.setdefault(tag.offset - first, {})[str(tag.key)] = tag.value
        sent = 0
        for index, mark in sorted(marks.items()):
            self._transmit(tx[sent:index])
            sent = index
            if self._length_tag:
                if self._length_tag in mark:
                    self._start_counted(mark)
                continue
            if "tx_time" in mark or pmt.is_true(mark.get("tx_sob", pmt.PMT_F)):
                self._start(mark)
            if pmt.is_true(mark.get("tx_eob", pmt.PMT_F)):
                sent = index + 1
                self._transmit(tx[index:sent])
                self._device.end_burst()
        self._transmit(tx[sent:])

    def _start_counted(self, mark: dict[str, Any]) -> None:
        length = mark[self._length_tag]
        if not pmt.is_integer(length) or pmt.to_long(length) < 1:
            self._warn(f"ignored a {self._length_tag} tag that is not a length: {length}")
            return
        self._left = pmt.to_long(length)
        self._start(mark)

    def _start(self, mark: dict[str, Any]) -> None:
        self._device.start_burst(self._sample_at(mark["tx_time"]) if "tx_time" in mark else None)

    def _transmit(self, tx: np.ndarray) -> None:
        if self._length_tag:
            if len(tx) > self._left and not self._warned_of_gap:
                self._warned_of_gap = True
                self._warn(f"dropping tx samples that no {self._length_tag} tag covers")
            tx = tx[: self._left]
            self._left -= len(tx)
        if len(tx):
            self._device.transmit(tx)
            if self._length_tag and not self._left:
                self._device.end_burst()

    def _sample_at(self, stamp: Any) -> float | None:
        try:
            seconds, fraction = pmt.to_python(stamp)
            whole, part = divmod(self._start_time, 1)
            sample = (seconds - int(whole) + (fraction - part)) * self._device.stream.link.rate_hz
            if np.isfinite(sample):
                return min(sample, 2.0**56)
        except (TypeError, ValueError, OverflowError):
            pass
        self._warn(f"ignored a tx_time that is not (seconds, fraction): {stamp}")
        return None
