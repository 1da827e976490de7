"""A flowgraph that ends with the reason when a block fails. GNU Radio's own waits for ever."""

import re
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.errors import BlockError
from gnuradio import blocks, gr

from .extension import dead_threads, identifier_of

POLL_S = 0.1
_DEATH = re.compile(r"<block (?P<block>(?P<name>.*?)\(\d+\))>\]: (?P<reason>.*)")


class WatchedFlowgraph(gr.top_block):
    def __init__(self, name: str = "fdsic") -> None:
        super().__init__(name)
        self._known: set[bytes] = set()
        self._silenced: Any = None  # the log level to go back to

    def start(self, *arguments: int) -> None:
        self._known = set(dead_threads())
        if int(level := gr.logging().default_level()) > int(gr.log_levels.err):
            self._silenced = level  # the log is the only place where a thread's death shows
            gr.logging().set_default_level(gr.log_levels.err)
        super().start(*arguments)

    def wait(self) -> None:
        super().wait()
        if self._silenced is not None:
            gr.logging().set_default_level(self._silenced)
            self._silenced = None

    def check(self) -> None:
        """Raises BlockError if the thread of one of this flowgraph's blocks has died."""
        for message in dead_threads():
            death = _DEATH.search(message.decode(errors="replace"))
            if message in self._known or not death:
                continue
            ends = re.split("->|\n", self.edge_list() + self.msg_edge_list())
            if death["block"] in (identifier_of(end.rpartition(":")[0]) for end in ends if end):
                raise BlockError(f"the {death['name']} block failed: {death['reason']}")
            self._known.add(message)

    def run(self, *arguments: int, until: threading.Event | None = None) -> None:
        """To the end, or to `until`. A block's failure, or Ctrl-C, stops it and is raised."""
        ended = until or threading.Event()

        def wait() -> None:
            self.wait()
            ended.set()

        waiter = threading.Thread(target=wait, daemon=True)
        self.start(*arguments)
        try:
            waiter.start()
            while not ended.wait(POLL_S):
                self.check()
            self.check()
        finally:
            self.stop()
            if waiter.is_alive():
                waiter.join()
            self.wait()


def array_source(samples: np.ndarray, repeat: bool = False, folder: Path | None = None) -> Any:
    """Through a file, since vector blocks turn every sample into a Python object."""
    with tempfile.NamedTemporaryFile(dir=folder) as file:  # which the block then holds open
        samples.astype(np.complex64, copy=False).tofile(file.name)
        return blocks.file_source(gr.sizeof_gr_complex, file.name, repeat)


def run_into_arrays(graph: WatchedFlowgraph, outputs: dict[Any, type]) -> list[np.ndarray]:
    """Runs it, and returns what each block or (block, port) put out, as items of that type."""
    with tempfile.TemporaryDirectory() as folder:
        sinks = []
        for index, (output, dtype) in enumerate(outputs.items()):
            sinks.append(blocks.file_sink(np.dtype(dtype).itemsize, f"{folder}/{index}"))
            graph.connect(output, sinks[-1])
        graph.run()
        for sink in sinks:
            sink.close()
            sink.do_update()
        return [np.fromfile(f"{folder}/{k}", dtype) for k, dtype in enumerate(outputs.values())]
