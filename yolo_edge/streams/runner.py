"""One run: inference on a thread, each output on another, and the calling thread supervising."""

import logging
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from yolo_edge.detector import Detector
from yolo_edge.streams.config import RunConfig
from yolo_edge.streams.outputs.courier import Courier, Destination
from yolo_edge.streams.outputs.outlet import Outlet, Sink
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.report import Ending, Report
from yolo_edge.streams.scheduler import BatchDetector, Streams
from yolo_edge.streams.watchdog import Heartbeat, notify_systemd
from yolo_edge.support.signals import stopping_on_signals

log = logging.getLogger(__name__)

# Seconds after a stop by which: inference has ended, queues are empty, outputs are closed.
_INFERENCE_ENDS, _QUEUES_EMPTY, _OUTPUTS_CLOSE = 0.6, 1.0, 1.5
_TICK, _REDRAW, _LOG_EVERY = 0.02, 0.25, 60.0


class Runner:
    """Making one checks every source and output, and writes nothing.

    `more_sinks` and `more_destinations` are a program's own outputs.
    """

    def __init__(
        self,
        config: RunConfig,
        other_inputs: Sequence[Path] = (),
        more_sinks: Sequence[Sink] = (),
        more_destinations: Sequence[Destination] = (),
    ) -> None:
        # The shared detector may give more boxes, for the sake of one source.
        self.streams = Streams(config.sources, max_det=config.max_det)
        self.signalled = False
        self._config = config
        self._heartbeat = Heartbeat()
        self._detector: BatchDetector | None = None
        self._ending: Ending | None = None
        self._stopped_at: float | None = None
        self._failure: Exception | None = None
        self._inference: threading.Thread | None = None
        self._counting_turn = threading.Lock()
        self._counts_are_final = False
        setup = Setup(config, self.streams.feeds, self.report, other_inputs)
        self.counting = setup.counting
        self._edits = setup.edits
        destinations = [*setup.destinations(), *more_destinations]
        self._couriers = [Courier(destination, setup.store) for destination in destinations]
        sinks = setup.sinks(has_audience=bool(more_sinks or more_destinations))
        self._outlets = [Outlet(sink) for sink in (*sinks, *more_sinks)]
        self._outputs: list[Outlet | Courier] = [*self._outlets, *self._couriers]

    @property
    def left_threads(self) -> bool:
        """Whether something is still stuck in a call that an orderly exit might wait for."""
        threads = [self._inference, *(output.thread for output in self._outputs)]
        threads += [feed.thread for feed in self.streams.feeds]
        return any(thread and thread.is_alive() for thread in threads)

    @property
    def may_hang(self) -> bool:
        """Whether the detector is best left open: a failed GPU may hang while it is freed."""
        return self._failure is not None or bool(self._inference and self._inference.is_alive())

    def load_detector(self) -> Detector:
        config, sizes = self._config, self.streams.frame_sizes()
        try:
            return Detector(config.model, frame_sizes=sizes, **config.detector_options())
        except BaseException:
            self.streams.close()  # Learning their sizes may have started cameras.
            raise

    def stopping_on_signals(self) -> AbstractContextManager[None]:
        """Inside it, Ctrl-C and SIGTERM stop the run."""

        def on_signal() -> None:
            self.signalled = True
            self.stop()

        return stopping_on_signals(on_signal)

    def stop(self) -> None:
        """Asks `run` to flush and return. It takes no lock, so a signal handler may call it."""
        self._stopped_at = self._stopped_at or time.monotonic()

    def report(self) -> Report:
        detector, sources = self._detector, self.streams.status()
        is_inferring = self._inference is not None and self._inference.is_alive()
        if stalled := is_inferring and self._heartbeat.stalled:
            sources = [replace(source, fps=0.0) for source in sources]
        outputs = [outlet.status() for outlet in self._outlets if outlet.sink.reported]
        if self.counting.is_counting:
            outputs += [courier.status() for courier in self._couriers]
        if (store := self.counting.status()).problem or store.lost:
            outputs.append(store)
        damaged = any(feed.damaged for feed in self.streams.feeds)
        failed = store.problem or store.lost or any(output.failed for output in self._outputs)
        return Report(
            backend=detector.backend if detector else "",
            precision=detector.precision if detector else "",
            stalled=stalled,
            stuck=is_inferring and self._heartbeat.stuck,
            ending=self._ending,
            sources=sources,
            outputs=outputs,
            counts=self.counting.counts(),
            ok=not damaged and not failed,
        )

    def run(self, detector: BatchDetector) -> bool:
        """Whether every source and output did its work. A fatal error is raised, after closing."""
        self._detector = detector
        started = time.monotonic()
        self._heartbeat = Heartbeat()  # Loading the model was no round of inference.
        self._inference = threading.Thread(
            target=self._infer, args=(detector,), name="inference", daemon=True
        )
        with ExitStack() as stack:
            stack.callback(self.streams.stop)
            stack.callback(self._close_store)
            self.streams.check(detector)
            self._edits.check(detector.names)
            self.counting.begin(detector.names)
            for outlet in self._outlets:
                outlet.sink.begin()
                stack.callback(outlet.sink.end)
                outlet.thread.start()
            for courier in self._couriers:
                courier.thread.start()
            self._inference.start()
            notify_systemd("READY=1")
            try:
                self._supervise(self._inference)
            finally:
                seconds = time.monotonic() - started
                notify_systemd("STOPPING=1")
                ending: Ending = "stopped" if self._stopped_at else "finished"
                self._wind_down(self._inference)
                self._ending = "failed" if self._fatal() else ending
        report = self.report()
        for line in report.summary(seconds):
            log.info("%s", line)
        if failure := self._fatal():
            raise failure
        return report.ok

    def _infer(self, detector: BatchDetector) -> None:
        try:
            for batch in self.streams.batches(detector, lambda: any(o.full for o in self._outlets)):
                self._heartbeat.beat()
                with self._counting_turn:
                    if self._counts_are_final:
                        break
                    for result in map(self.counting.see, batch):
                        for outlet in self._outlets:
                            outlet.put(result)
                    self.counting.tick()
        except Exception as error:
            self._failure = error
        self._finish_counting()

    def _finish_counting(self) -> None:
        """Stores the last events and the open interval. Results that come later are left out."""
        with self._counting_turn:
            if self._counts_are_final:
                return
            self._counts_are_final = True
            try:
                self.counting.finish()
            except Exception as error:
                self._failure = self._failure or error

    def _close_store(self) -> None:
        # A thread that is stuck on the disk would hold up the stop. What it stored is safe.
        if not self._inference or not self._inference.is_alive():
            self.counting.store.close()

    def _fatal(self) -> Exception | None:
        return self._failure or next((out.crash for out in self._outputs if out.crash), None)

    def _supervise(self, inference: threading.Thread) -> None:
        redrawn = logged = time.monotonic()
        with tqdm(bar_format="{desc}", disable=None, leave=False, file=sys.stderr) as status:
            while inference.is_alive() and not self._stopped_at:
                inference.join(_TICK)
                unheard = self._outputs and all(output.gone for output in self._outputs)
                dismissed = any(outlet.sink.dismissed for outlet in self._outlets)
                if unheard or dismissed or self._fatal():
                    self.stop()
                now = time.monotonic()
                if not status.disable and now - redrawn > _REDRAW:
                    redrawn = now
                    status.set_description_str(self.report().line())
                elif status.disable and now - logged > _LOG_EVERY:
                    logged = now
                    log.info("%s", self.report().line())

    def _wind_down(self, inference: threading.Thread) -> None:
        """At the end of the sources it waits for every output. After a stop it keeps to time."""
        if self._fatal() or inference.is_alive():
            self.stop()
        self.streams.stop()
        self._wait([inference], _INFERENCE_ENDS)
        if inference.is_alive():
            # The counts must not wait for a slow batch, nor the stop for a disk that hangs.
            finishing = threading.Thread(target=self._finish_counting, name="counts", daemon=True)
            finishing.start()
            self._wait([finishing], _QUEUES_EMPTY)
        for output in self._outputs:
            output.finish()
        writers = [outlet.thread for outlet in self._outlets if not outlet.sink.preview]
        writers += [courier.thread for courier in self._couriers]
        threads = [output.thread for output in self._outputs]
        self._wait(writers if self._stopped_at else threads, _QUEUES_EMPTY)
        for courier in self._couriers:
            courier.abandon()
        for outlet in self._outlets:
            outlet.sink.interrupt()
            outlet.abandon_queue()
        self._wait(threads, _OUTPUTS_CLOSE)
        self.stop()
        self._wait([feed.thread for feed in self.streams.feeds], _INFERENCE_ENDS)

    def _wait(self, threads: Sequence[threading.Thread], limit: float) -> None:
        for thread in threads:
            while thread.is_alive():
                if self._stopped_at and time.monotonic() > self._stopped_at + limit:
                    return
                thread.join(_TICK)
