"""The Prometheus metrics. Labels name modes, whose number is capped, and only a few of the streams."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from msgode.daemon.engine import Result
from msgode.daemon.jobs import Ending
from msgode.daemon.scorecard import COVERED, FORECASTERS, SCORED, Scorecard
from msgode.model.forgetting import Performance
from msgode.streams.records import Event, EventKind, Forecast, Irregularity, Reason, Record

MATRIX_ROWS, MATRIX_COLUMNS = 12, 64
_LATENCIES = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600
_MARGINS = 0.25, 0.5, 1, 2, 3, 4, 5, 6, 8
_COUNTED_ELSEWHERE = {
    "outputs_dropped": "Outputs that their topic can never take.",
    "trainer_failures": "Deaths of the trainer process.",
    "modes_refused": "Mode files and records that were damaged, unsound or of another format.",
    "streams_evicted": "Idle streams that went dormant.",
    "rebalances": "Assignments of partitions by the consumer group.",
    "input_expired": "Input offsets that Kafka deleted before they were read.",
}


class Table(Collector):
    """A gauge whose series are replaced all at once, so that a scrape never sees half of a change."""

    def __init__(self, name: str, help: str, labels: Sequence[str]) -> None:
        self.rows: Mapping[tuple[str, ...], float] = {}
        self._name, self._help, self._labels = name, help, labels

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._help, labels=self._labels)
        for labels, value in self.rows.items():
            family.add_metric(labels, value)
        yield family


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"msgode_{name}", help, labels, registry=self.registry)

        def gauge(name: str, help: str) -> Gauge:
            return Gauge(f"msgode_{name}", help, registry=self.registry)

        def histogram(name: str, help: str, buckets: Sequence[float]) -> Histogram:
            return Histogram(f"msgode_{name}", help, registry=self.registry, buckets=buckets)

        def table(name: str, help: str, *labels: str) -> Table:
            self.registry.register(made := Table(f"msgode_{name}", help, labels))
            return made

        self._observations = counter("observations", "Observations accepted.")
        self._forecasts = counter("forecasts", "Forecasts made.")
        self._skipped = counter("forecasts_skipped", "Forecasts left out because their input was stale.")
        self._rejected = counter("rejected", "Records rejected.", "reason")
        self._irregular = counter("irregularities", "Oddities of streams' timing and sensors.", "kind")
        self._latency = histogram("forecast_latency_seconds", "From a record to its forecast.", _LATENCIES)
        self.ready = gauge("ready", "Whether /readyz answers 200.")
        self.lag = gauge("consumer_lag", "Records that wait in this replica's partitions.")
        self.partitions = gauge("partitions", "Partitions that this replica owns.")
        self.backlog = gauge("unacknowledged_bytes", "Outputs that the sink has not acknowledged.")
        self._counted_elsewhere = {name: counter(name, help) for name, help in _COUNTED_ELSEWHERE.items()}

        self._squares = counter(
            "squared_error", "Squared errors of the scored values, in their channels' variances.", "forecaster", "mode"
        )
        self._scored = counter("scored_values", "Forecast values whose truth has arrived.", "mode")
        self._covered = counter("covered_values", "Scored values that lay in their 90% interval.", "mode")

        self.streams = gauge("streams", "Streams held in memory.")
        self.restored = counter("streams_restored", "Streams taken over with their saved state.")
        self.mode_streams = table("mode_streams", "Streams in each mode.", "mode", "name")
        self.stream_modes = table("stream_mode", "The mode of each of a few streams.", "stream", "mode", "name")
        self.modeless = gauge("longest_without_mode_seconds", "The longest that a stream has run with no mode.")
        self._events = counter("events", "Mode events.", "event")
        self._switches = counter("mode_switches", "Switches of a stream to a known mode.")
        self._margin = histogram("selection_margin", "Nats between a trial's best choice and the next.", _MARGINS)

        self.jobs = gauge("training_jobs", "Jobs in training or waiting for it.")
        self.progress = gauge("training_progress_ratio", "How far the job in hand has come.")
        self.device = table("training_device", "Where this process trains.", "device")
        self.endings = counter("training_outcomes", "Jobs that have ended here.", "outcome")

        self.limit = gauge("modes_limit", "The most modes that the pool may hold.")
        self._modes = gauge("modes", "Modes in the pool.")
        self.unsaved = gauge("modes_unsaved", "Modes in use that could not be written to the state folder yet.")
        self._performance = gauge("average_performance", "Mean scaled squared error on all modes' probes.")
        self.forgetting = gauge("average_forgetting", "Mean rise in the probes' error since their modes were learned.")
        self._mode_error = table("mode_performance", "Scaled squared error on a mode's probes.", "mode")
        self._mode_forgetting = table("mode_forgetting", "Rise in that error since the mode was learned.", "mode")
        self.matrix = table("performance_matrix", "That error when the pool had so many modes.", "modes", "mode")

        labelled = (self._rejected, Reason), (self._irregular, Irregularity), (self._events, EventKind)
        for own, kinds in *labelled, (self.endings, Ending):
            for kind in kinds:
                own.labels(kind.value)
        self._accepted = 0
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
        for margin in result.margins:
            self._margin.observe(margin)
        self._forecasts.inc(forecasts)
        self._skipped.inc(result.skipped)
        self._raise_to(self._observations, self._accepted)
        for stream, tick, score in result.ticks:
            self.scorecard.add(stream, tick, score)

    def time(self, result: Result, polled: float, now: float) -> None:
        """In seconds since the epoch. A record with no Kafka timestamp arrived when it was `polled`."""
        for arrived in result.arrivals:
            self._latency.observe(max(now - (arrived / 1000 if arrived else polled), 0))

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
        """A row of the matrix is named by the pool's size, on which replicas agree. It holds the most forgotten."""
        self._modes.set(size := len(performance.errors))
        self._performance.set(performance.average)
        self.forgetting.set(performance.average_forgetting)
        self._mode_error.rows = {(mode,): error for mode, error in performance.errors.items()}
        self._mode_forgetting.rows = {(mode,): rise for mode, rise in performance.forgetting.items()}
        kept = {key: error for key, error in self.matrix.rows.items() if 0 < size - int(key[0]) < MATRIX_ROWS}
        shown = sorted(performance.errors, key=lambda mode: (-round(performance.forgetting[mode], 6), mode))
        self.matrix.rows = kept | {(str(size), mode): performance.errors[mode] for mode in shown[:MATRIX_COLUMNS]}

    def _raise_to(self, counter: Counter, total: float) -> None:
        if (rise := total - self._totals.get(counter, 0)) > 0:
            counter.inc(rise)
            self._totals[counter] = total
