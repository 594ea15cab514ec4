"""Writes the dashboards beside this file. Run it after any change here: python deploy/grafana/generate.py

Replicas share their streams out, so counts of work are summed. Each holds the whole pool, so its figures take the max.
"""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueGraphMode, BigValueTextMode, DataSourceRef, VisibilityMode
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataTransformerConfig,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
    VariableRefresh,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = DataSourceRef("prometheus", "msgode-prometheus")
FOLDER = Path(__file__).parent / "dashboards"
NO_MODE = 'mode="none"'


def series(name: str, labels: str = "") -> str:
    return f'msgode_{name}{{job="$job"{labels and ","}{labels}}}'


def rate(name: str, by: str = "", labels: str = "") -> str:
    return f"sum{by and f' by ({by}) '}(rate({series(name, labels)}[$__rate_interval]))"


def increase(name: str, by: str) -> str:
    return f"sum by ({by}) (increase({series(name)}[$__rate_interval]))"


def quantile(share: float, name: str) -> str:
    return f"histogram_quantile({share}, {rate(f'{name}_bucket', 'le')})"


def skill(baseline: str) -> str:
    own, theirs = (rate("squared_error_total", labels=f'forecaster="{name}"') for name in ("forecast", baseline))
    return f"1 - {own} / {theirs}"


def panel(kind: Any, title: str, meaning: str, queries: dict[str, str], unit: str, span: int, height: int) -> Any:
    """`queries` are by legend."""
    made = kind.Panel().title(title).description(meaning).datasource(SOURCE).unit(unit).span(span).height(height)
    for letter, (legend, expression) in zip("ABCDEF", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).datasource(SOURCE).expr(expression).legend_format(legend)
        query = query.instant() if kind in (stat, table) else query.range()
        made.with_target(query.format(PromQueryFormat.TABLE) if kind is table else query)
    return made


def lines(title: str, meaning: str, queries: dict[str, str], unit: str = "short", span: int = 12) -> Any:
    legend = common.VizLegendOptions().show_legend(True)
    return panel(timeseries, title, meaning, queries, unit, span, 8).legend(legend)


def last() -> Any:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def number(title: str, meaning: str, query: str, unit: str = "short", below: float | None = None) -> Any:
    """It is red `below` that."""
    steps = [Threshold(None, "text")] if below is None else [Threshold(None, "red"), Threshold(below, "green")]
    made = panel(stat, title, meaning, {title: query}, unit, 4, 4).graph_mode(BigValueGraphMode.NONE)
    made.reduce_options(last())
    return made.thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))


def modes() -> list[Any]:
    covered = f"{rate('covered_values_total')} / {rate('scored_values_total')}"
    names = f"group by (mode, name) ({series('mode_streams')})"

    def named(expression: str) -> str:
        return f"{expression} * on (mode) group_left (name) topk by (mode) (1, {names})"

    # A series cannot take a name as its value, so each stream has a row for each mode that it has been in.
    spells = {"{{stream}}: {{name}}": f"max by (stream, name) ({series('stream_mode')})"}
    timeline = panel(statetimeline, "Mode timeline", "For the first 50 streams of each replica.", spells, "none", 12, 9)
    timeline.show_value(VisibilityMode.NEVER).merge_values(True).per_page(20)
    timeline.color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
    cells = {"": named(f"max by (modes, mode) (last_over_time({series('performance_matrix')}[$__range]))")}
    meaning = "The error on each mode's probes, by the pool's size. One that rises down its column is forgetting."
    matrix = panel(table, "Performance matrix", meaning, cells, "none", 12, 8).decimals(4)
    for step, options in (
        ("convertFieldType", {"conversions": [{"targetField": "modes", "destinationType": "number"}]}),
        ("sortBy", {"sort": [{"field": "modes"}]}),
        ("groupingToMatrix", {"rowField": "modes", "columnField": "name", "valueField": "Value"}),
    ):
        matrix.with_transformation(DataTransformerConfig(id_val=step, options=options))
    errors = rate("squared_error_total", "forecaster", 'forecaster!="network"')
    devices = {"{{device}}": f"count by (device) ({series('training_device')})"}
    device = panel(stat, "Training on", "The devices in use.", devices, "none", 4, 4).reduce_options(last())
    return [
        number("Skill", "1 less the error over the last value's.", skill("last_value"), "percentunit", 0),
        number("Interval coverage", "It should be near 90%.", covered, "percentunit", 0.8),
        number("Modes", "In the shared pool.", f"max({series('modes')})"),
        number("Average forgetting", "On the modes' probes.", f"max({series('average_forgetting')})").decimals(4),
        number("Streams with no mode", "The linear fallback serves them.", f"sum({series('mode_streams', NO_MODE)})"),
        device.text_mode(BigValueTextMode.NAME).no_value("off"),
        timeline,
        lines("Streams by mode", "All streams.", {"{{name}}": f"sum by (name) ({series('mode_streams')})"}).height(9),
        lines(
            "Skill over the baselines",
            "1 less the published error over each baseline's. Below 0 the baseline is better.",
            {"last value": skill("last_value"), "linear fallback": skill("linear")},
            "percentunit",
        ),
        lines(
            "Error",
            "In the channels' variances.",
            {"{{forecaster}}": f"{errors} / scalar({rate('scored_values_total')})"},
        ),
        matrix,
        lines(
            "Forgetting",
            "The rise in each mode's error since it was learned, and the pool's average error.",
            {
                "{{name}}": named(f"max by (mode) ({series('mode_forgetting')})"),
                "average performance": f"max({series('average_performance')})",
            },
        ),
        lines("Mode events", "Drift, switches and more.", {"{{event}}": increase("events_total", "event")}),
        lines(
            "Selection margin",
            "Nats between a trial's best choice and the next. Near 0, modes are hard to tell apart.",
            {"median": quantile(0.5, "selection_margin"), "lowest tenth": quantile(0.1, "selection_margin")},
        ),
        lines(
            "Training",
            "A job that was sent to a trainer counts on both sides.",
            {
                "jobs on {{instance}}": series("training_jobs"),
                "share done on {{instance}}": series("training_progress_ratio"),
            },
        ),
        lines("Training outcomes", "Jobs that ended.", {"{{outcome}}": increase("training_outcomes_total", "outcome")}),
    ]


def operations() -> list[Any]:
    def each(expression: str) -> dict[str, str]:
        return {"{{instance}}": expression}

    return [
        number("Replicas ready", "With trainers.", f"sum({series('ready')})", below=1),
        number("Streams", "Held in memory.", f"sum({series('streams')})"),
        number("Observations", "Accepted.", rate("observations_total"), "cps"),
        number("Forecasts", "Made.", rate("forecasts_total"), "cps"),
        number("Lag", "Records that wait in Kafka.", f"sum({series('consumer_lag')})"),
        number("Latency, 99%", "From a record to its forecast.", quantile(0.99, "forecast_latency_seconds"), "s"),
        lines("Forecasts", "By replica.", each(rate("forecasts_total", "instance")), "cps"),
        lines(
            "Latency",
            "From a record's Kafka timestamp to its forecast.",
            {f"{share:.0%}": quantile(share, "forecast_latency_seconds") for share in (0.5, 0.99)},
            "s",
        ),
        lines("Consumer lag", "Records that wait in Kafka.", each(series("consumer_lag"))),
        lines(
            "Rejections", "The rejected topic has each one.", {"{{reason}}": rate("rejected_total", "reason")}, "cps"
        ),
        lines(
            "Shedding",
            "Work that was counted and not done.",
            {
                "stale forecasts": rate("forecasts_skipped_total"),
                "outputs dropped": rate("outputs_dropped_total"),
                "input expired": rate("input_expired_total"),
                "streams evicted": rate("streams_evicted_total"),
            },
            "cps",
        ),
        lines("Irregularities", "Of timing and sensors.", {"{{kind}}": rate("irregularities_total", "kind")}, "cps"),
        lines("Partitions", "Owned by each replica.", each(series("partitions")), span=8),
        lines("Rebalances", "Seen by each replica.", each(increase("rebalances_total", "instance")), span=8),
        lines("Unacknowledged output", "At 32 MiB the input pauses.", each(series("unacknowledged_bytes")), "bytes", 8),
        lines(
            "CPU",
            "A replica is full near 1.",
            each('rate(process_cpu_seconds_total{job="$job"}[$__rate_interval])'),
            span=8,
        ),
        lines("Memory", "Without the trainer process.", each('process_resident_memory_bytes{job="$job"}'), "bytes", 8),
        lines(
            "Trouble with modes",
            "The log names each cause.",
            {
                "unsaved": f"sum({series('modes_unsaved')})",
                "refused": f"sum({series('modes_refused_total')})",
                "trainer deaths": f"sum({series('trainer_failures_total')})",
            },
            span=8,
        ),
    ]


def dashboards() -> dict[str, str]:
    """Each file's name and text."""
    texts = {}
    for name, title, panels in ("modes", "modes and forgetting", modes()), ("operations", "operations", operations()):
        job = dashboard.QueryVariable("job").label("Job").datasource(SOURCE).query("label_values(msgode_modes, job)")
        board = dashboard.Dashboard(f"msgode: {title}").uid(f"msgode-{name}").tags(["msgode"]).time("now-30m", "now")
        board.refresh("10s").tooltip(DashboardCursorSync.CROSSHAIR)
        board.with_variable(job.refresh(VariableRefresh.ON_DASHBOARD_LOAD))
        for id, own in enumerate(panels, 1):
            board.with_panel(own.id(id))
        texts[f"{name}.json"] = json.dumps(board.build(), cls=JSONEncoder, sort_keys=True, indent=1) + "\n"
    return texts


if __name__ == "__main__":
    for file, text in dashboards().items():
        (FOLDER / file).write_text(text)
