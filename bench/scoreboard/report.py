"""The scoreboard as Markdown, and as a plot."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from common.harness import with_interval
from scoreboard.cells import CONTESTANTS, OURS
from scoreboard.figures import Row, headlines
from scoreboard.results import Result

STYLES = {  # title, marker, colour
    OURS: ("habitd", "o", "#c4500f"),
    "setfit": ("SetFit", "s", "#1f6fb2"),
    "tagger": ("Tagger", "D", "#2a9d8f"),
    "trl": ("TRL LoRA", "^", "#7b4fa3"),
    "examples": ("Retrieved examples", "v", "#333333"),
    "lookup": ("Look-up", "|", "#888888"),
}
MISSING = "not run"
LEGEND = (
    "Scores are exact matches, results of SQL, or chrF of text. The lead is over the row's best "
    "peer, with a paired 95% interval; the look-up is only a reference. † marks learning that ran "
    "past its minutes, and ‡ a lead for which a peer has not run. TRL's search for its rate comes "
    "on top of its minutes."
)


def markdown(rows: Sequence[Row]) -> str:
    head = ("Stream", "Examples", *(STYLES[name][0] for name in CONTESTANTS))
    scores = _table((*head, "habitd's lead"), ([*_cells(row, _score), _lead(row)] for row in rows))
    costs = _table((*head, "habitd's routes"), ([*_cells(r, _cost), _routes(r)] for r in rows))
    costing = "Median milliseconds of an answer asked singly, and minutes of learning:"
    return "\n\n".join((_conditions(rows), scores, LEGEND, _headlines(rows), costing, costs))


def plot(rows: Sequence[Row], target: Path) -> None:
    """A line for each stream and size, with a mark at each contestant's score."""
    import matplotlib.pyplot as plt  # slow

    rows = [row for row in rows if any(row.results.values())]
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.3 * len(rows)), layout="constrained")
    for name, (title, marker, colour) in STYLES.items():
        found = [(one.score, at) for at, row in enumerate(rows) if (one := row.results.get(name))]
        if found:
            look = {"s": 110, "zorder": 2} if name == OURS else {"s": 32, "zorder": 3}
            axes.scatter(*zip(*found, strict=True), marker=marker, c=colour, label=title, **look)
    axes.set_yticks(range(len(rows)), [f"{row.agent}, {row.examples:,}" for row in rows])
    axes.set(xlim=(-0.02, 1.02), ylim=(len(rows) - 0.4, -0.6))
    axes.set(xlabel="score on unseen tasks", ylabel="stream, examples")
    axes.grid(color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=6, frameon=False, handletextpad=0.1)
    figure.savefig(target, dpi=130, metadata={"Software": None})


def _conditions(rows: Sequence[Row]) -> str:
    cells = [one for row in rows for one in row.results.values()]
    found = [*filter(None, cells)]

    def each(values: Iterable[object]) -> str:
        return " or ".join(map(str, sorted({*values}))) or "none"

    compared = [one for row in rows if row.peers for one in row.results.values() if one]
    return (
        f"{len(found)} of {len(cells)} cells have run. CPU: {each(one.cpu for one in found)}. "
        f"Cores used: {each(one.cores for one in found)}. Beside peers, minutes of learning: "
        f"{each(f'{one.minutes:g}' for one in compared)}, and test rows: "
        f"{each(len(one.scores) for one in compared)}. "
        f"habitd's commit: {each(row.ours.commit for row in rows if row.ours)}."
    )


def _headlines(rows: Sequence[Row]) -> str:
    figures, incomplete = headlines(rows)

    def text(name: str) -> str:
        if name not in figures:
            return MISSING
        value = f"{figures[name]:.{0 if name.startswith('p50_ms') else 3}f}"
        value = with_interval(figures, name, "+") if f"{name}_low" in figures else value
        return value + ", from an incomplete set of cells" * (name in incomplete)

    names = (n for n in dict.fromkeys((*figures, *incomplete)) if not n.endswith(("_low", "_high")))
    return _table(("Figure", "Value"), ((f"`{name}`", text(name)) for name in names))


def _cells(row: Row, text: Callable[[Result], str]) -> list[str]:
    texts = {name: text(one) if one else MISSING for name, one in row.results.items()}
    return [f"`{row.agent}`", f"{row.examples:,}", *(texts.get(name, "") for name in CONTESTANTS)]


def _score(result: Result) -> str:
    return f"{result.score:.3f}" + "†" * result.overran


def _cost(result: Result) -> str:
    return f"{result.p50_ms:,.0f} ms, {result.seconds / 60:.1f}" + "†" * result.overran


def _lead(row: Row) -> str:
    lead = row.lead
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*lead) + "‡" * (not row.complete) if lead else ""


def _routes(row: Row) -> str:
    routes = row.ours.details.get("routes", {}) if row.ours else {}
    return ", ".join(f"{name} {share:.0%}" for name, share in routes.items())


def _table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *lines))
