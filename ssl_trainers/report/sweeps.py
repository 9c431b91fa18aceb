"""A sweep's results become tables, which the terminal, the page and the paper's files share."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ssl_trainers.evaluation.compare.ranking import remarks
from ssl_trainers.evaluation.sweep.space import described, shown_name, shown_value
from ssl_trainers.metrics.scores import title_of
from ssl_trainers.report.captions import RANDOM_START

Row = dict[str, Any]  # a tuple is a value with the ends of its interval

_UNMATCHED = (
    " The values of {} were tried beside different values of the other settings, so their means "
    "mix the effects. A grid would part them."
)


class Table(NamedTuple):
    name: str  # of its files
    title: str
    note: str
    rows: list[Row]

    @property
    def columns(self) -> dict[str, str]:
        """Map the keys that any row fills to their headings."""
        keys = dict.fromkeys(key for row in self.rows for key in row)
        filled = (key for key in keys if any(row.get(key) not in (None, "") for row in self.rows))
        return {key: title_of(key).replace("_", " ") for key in filled}

    @property
    def for_latex(self) -> dict[str, list[Any]]:
        shown = {key: heading for key, heading in self.columns.items() if key != "remarks"}
        return {heading: [row.get(key) for row in self.rows] for key, heading in shown.items()}


def sweep_tables(results: Mapping[str, Any]) -> list[Table]:
    title = f"Trials of {results['method']}"
    unmatched = [shown_name(one["setting"]) for one in results["effects"] if not one["is_matched"]]
    note = "Each row is a mean over trials, and its difference is from the setting's first row."
    note += _UNMATCHED.format(" and ".join(unmatched)) * bool(unmatched)
    tables = [
        Table("trials", title, results["protocol"], list(_trial_rows(results))),
        Table("effects", "The effect of each setting", note, list(_effect_rows(results))),
    ]
    if test := results.get("test"):
        tables.append(Table("test", "On the test set", test["protocol"], list(_trial_rows(test))))
    return tables


def sweep_warnings(results: Mapping[str, Any]) -> list[str]:
    warnings = list(results["warnings"])
    for entry in results["ranking"]:
        own = [*dict.fromkeys(entry.get("warnings", ()))]
        own += [f"It failed. {entry['failed']}"] if "failed" in entry else []
        warnings += [f"{described(entry['settings'])}: {one}" for one in own if one not in warnings]
    return warnings


def as_cell(value: Any, key: str) -> str:
    number = "{:+.3f}" if key == "difference" else "{:.1f}" if key == "effective_rank" else "{:.3f}"
    if isinstance(value, tuple):
        return f"{number} ({number} to {number})".format(*value)
    return "" if value is None else number.format(value) if isinstance(value, float) else str(value)


def figure_of(entry: Mapping[str, Any], metric: str) -> Any:
    """Return the entry's figure with the ends of its interval, or alone if it has none."""
    ends = entry.get(f"{metric}_interval")
    return (entry[metric], *ends) if ends else entry.get(metric)


def _trial_rows(results: Mapping[str, Any]) -> Iterator[Row]:
    metric, entries = results["ranked_by"], results["ranking"]
    for entry in entries:
        row: Row = {shown_name(k): shown_value(v) for k, v in entry["settings"].items()}
        row[metric] = figure_of(entry, metric)
        if "steps" in entry:
            row.setdefault("steps", entry["steps"] // len(entry["runs"]))
        yield row | {"remarks": remarks(entry)}
    for start in results["references"]:
        users = [one["settings"] for one in entries if one.get("random_start") == start["trial"]]
        shared = {k: v for k, v in users[0].items() if all(one[k] == v for one in users)}
        detail = f" ({described(shared)})" if shared and len(results["references"]) > 1 else ""
        row = {shown_name(next(iter(users[0]))): RANDOM_START + detail}
        yield row | {metric: figure_of(start, metric), "remarks": "reference"}


def _effect_rows(results: Mapping[str, Any]) -> Iterator[Row]:
    metric = results["ranked_by"]
    for effect in results["effects"]:
        for one in effect["values"]:
            versus = one.get("against_first")
            notes = ["within noise"] if versus and versus["within_noise"] else []
            notes += [f"{one['failed']} failed"] if one["failed"] else []
            yield {
                "setting": shown_name(effect["setting"]),
                "value": one["label"],
                "trials": one["trials"],
                metric: figure_of(one, metric),
                "difference": versus and (versus["difference"], *versus["interval"]),
                "remarks": "; ".join(notes) or None,
            }
