"""The Prometheus metrics. No label holds a stream's name, so their number stays bounded."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics

from msgode.daemon.engine import Result
from msgode.daemon.scorecard import COVERED, FORECASTERS, SCORED, Scorecard
from msgode.model.forgetting import Performance
from msgode.streams.records import Event, EventKind, Forecast, Irregularity, Reason, Record

_COUNTED_ELSEWHERE = {
    "outputs_dropped": "Outputs that their topic can never take.",
    "trainer_failures": "Deaths of the trainer process.",
    "modes_refused": "Mode files and records that were damaged, unsound or of another format.",
    "streams_evicted": "Idle streams that went dormant.",
    "rebalances": "Assignments of partitions by the consumer group.",
    "input_expired": "Input offsets that Kafka deleted before they were read.",
}


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"msgode_{name}", help, labels, registry=self.registry)

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"msgode_{name}", help, labels, registry=self.registry)

        self._observations = counter("observations", "Observations accepted.")
        self._forecasts = counter("forecasts", "Forecasts made.")
        self._rejected = counter("rejected", "Records rejected.", "reason")
        self._irregular = counter("irregularities", "Oddities of streams' timing and sensors.", "kind")
        self._events = counter("events", "Mode events.", "event")
        self._switches = counter("mode_switches", "Switches of a stream to a known mode.")
        self._skipped = counter("forecasts_skipped", "Forecasts left out because their input was stale.")
        self.restored = counter("streams_restored", "Streams taken over with their saved state.")
        self._counted_elsewhere = {name: counter(name, help) for name, help in _COUNTED_ELSEWHERE.items()}
        self._squares = counter(
            "squared_error", "Squared errors of the scored values, in their channels' variances.", "forecaster", "mode"
        )
        self._scored = counter("scored_values", "Forecast values whose truth has arrived.", "mode")
        self._covered = counter("covered_values", "Scored values that lay in their 90% interval.", "mode")
        self.limit = gauge("modes_limit", "The most modes that the pool may hold.")
        self._modes = gauge("modes", "Modes in the pool.")
        self._performance = gauge("average_performance", "Mean scaled squared error on all modes' probes.")
        self._forgetting = gauge("average_forgetting", "Mean rise in the probes' error since their modes were learned.")
        self._mode_error = gauge("mode_performance", "Scaled squared error on a mode's probes.", "mode")
        self._mode_forgetting = gauge("mode_forgetting", "Rise in that error since the mode was learned.", "mode")
        self.streams = gauge("streams", "Streams held in memory.")
        self.partitions = gauge("partitions", "Partitions that this replica owns.")
        self.jobs = gauge("training_jobs", "Jobs in training or waiting for it.")
        self.unsaved = gauge("modes_unsaved", "Modes in use that could not be written to the state folder yet.")
        for reason in Reason:
            self._rejected.labels(reason.value)
        for oddity in Irregularity:
            self._irregular.labels(oddity.value)
        for kind in EventKind:
            self._events.labels(kind.value)
        self._accepted = 0
        self._shown: set[str] = set()
        self._totals: dict[Counter, float] = {}
        self.scorecard = Scorecard()
        self.count_errors()

    def count(self, records: Sequence[Record], result: Result) -> None:
        forecasts = 0
        self._accepted += len(records)
        for output in result.outputs:
            if isinstance(output, Forecast):
                forecasts += 1
            elif isinstance(output, Event):
                self._events.labels(output.event.value).inc()
                self._switches.inc(output.event is EventKind.SWITCHED)
            else:
                self._rejected.labels(output.reason.value).inc()
                self._accepted -= 1
        for _, oddity, count in result.irregular:
            self._irregular.labels(oddity.value).inc(count)
        self._forecasts.inc(forecasts)
        self._skipped.inc(result.skipped)
        self._raise_to(self._observations, self._accepted)
        for stream, tick, score in result.ticks:
            self.scorecard.add(stream, tick, score)

    def count_errors(self) -> None:
        """Export what has been scored so far."""
        for mode, totals in zip(("none", "known"), self.scorecard.totals.tolist(), strict=True):
            self._raise_to(self._scored.labels(mode), totals[SCORED])
            self._raise_to(self._covered.labels(mode), totals[COVERED])
            for row, forecaster in enumerate(FORECASTERS):
                if (forecaster, mode) != ("network", "none"):
                    self._raise_to(self._squares.labels(forecaster, mode), totals[row])

    def total(self, **totals: int) -> None:
        """Take the totals so far of counters that are kept elsewhere."""
        for name, total in totals.items():
            self._raise_to(self._counted_elsewhere[name], total)

    def show(self, performance: Performance) -> None:
        self._modes.set(len(performance.errors))
        self._performance.set(performance.average)
        self._forgetting.set(performance.average_forgetting)
        for mode in self._shown - performance.errors.keys():
            self._mode_error.remove(mode)
            self._mode_forgetting.remove(mode)
        self._shown = set(performance.errors)
        for mode, error in performance.errors.items():
            self._mode_error.labels(mode).set(error)
            self._mode_forgetting.labels(mode).set(performance.forgetting[mode])

    def _raise_to(self, counter: Counter, total: float) -> None:
        if (rise := total - self._totals.get(counter, 0)) > 0:
            counter.inc(rise)
            self._totals[counter] = total
