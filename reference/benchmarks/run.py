"""Measure errandry beside its peers, and print Markdown tables. Each measure runs in a process of its own."""

import argparse
import asyncio
import importlib
import multiprocessing
import shutil
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

# A row: its name, its measure, the round trips in one sample, and further arguments.
PEERS = [("LangGraph", "peers.langgraph", 640), ("DBOS", "peers.dbos", 640)]
ENGINE = [
    ("errandry", "engine.round_trips", 6400),
    ("errandry, default lanes", "engine.round_trips", 3200, "default lanes"),
    ("errandry, through agent_wait", "engine.round_trips", 6400, "local", "wait"),
    ("errandry, on a WebSocket node", "engine.round_trips", 3200, "node"),
]
TEMPORAL = [("errandry, on Temporal", "engine.round_trips", 192, "temporal")] if shutil.which("temporal") else []
REFERENCES = [("huey (no durable parent)", "peers.huey", 1280), ("SQLite alone", "peers.sqlite_floor", 6400)]


def _call(name: str, folder: Path, *arguments: object) -> Any:
    module, function = name.split(".")
    return asyncio.run(getattr(importlib.import_module(module), function)(folder, *arguments))


def measure(name: str, *arguments: object, folder: Path | None = None) -> Any:
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(_call, name, folder or Path(scratch), *arguments).result()


def _shown(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.{0 if abs(cell) >= 100 else 1 if abs(cell) >= 3 else 2}f}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(_shown, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def round_trips(options: argparse.Namespace) -> None:
    """The contenders take turns, so that the machine's drift touches all alike."""
    contenders = [*ENGINE, *TEMPORAL, *PEERS, *REFERENCES]
    samples: dict[tuple[str, int], list[float]] = {}
    for _ in range(1 if options.quick else 5):
        for parents in (1, 64):
            for name, function, total, *more in contenders:
                samples.setdefault((name, parents), []).append(
                    measure(function, parents, total if parents > 1 else total // 2, *more)
                )
    rates = {key: statistics.median(values) for key, values in samples.items()}
    best = {parents: max(rates[name, parents] for name, *_ in PEERS) for parents in (1, 64)}
    heading("Round trips a second", "1 parent", "Times the best peer", "64 parents", "Times the best peer")
    for name, *_ in contenders:
        row(
            name,
            *(figure for parents in (1, 64) for figure in (rates[name, parents], rates[name, parents] / best[parents])),
        )
    if options.plot:
        plot(rates, [name for name, *_ in (*ENGINE, *TEMPORAL, *PEERS)], options.plot)


def plot(rates: dict[tuple[str, int], float], names: list[str], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3), sharex=True, sharey=True, layout="constrained")
    for panel, parents in zip(panels, (1, 64), strict=True):
        colours = ["#3f51b5" if name.startswith("errandry") else "#9e9e9e" for name in names]
        panel.bar_label(
            panel.barh(names, [rates[name, parents] for name in names], color=colours), fmt="{:,.0f}", padding=3
        )
        panel.set(title=f"{parents} parent{'s' * (parents > 1)}", xlabel="durable round trips a second", xmargin=0.15)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None})


def scale(options: argparse.Namespace) -> None:
    shrink = 20 if options.quick else 1
    heading("Measure", "Result")
    for children, place in [(1000, "local"), (5, "local"), (5, "node"), *[(5, "temporal")] * len(TEMPORAL)]:
        row(f"/stop on {children:,} running children ({place}), ms", measure("engine.stop", children, place))
    with tempfile.TemporaryDirectory() as shared:
        for name, *arguments in [
            ("fill", 1_000_000 // shrink),
            ("flatness", 10_000 // shrink),
            ("recovery", 10_000 // shrink),
        ]:
            for figure in measure(f"scale.{name}", *arguments, folder=Path(shared)).items():
                row(*figure)
    for name, *arguments in [("memory", 200_000 // shrink), ("idle",), ("imports",), ("stalls",)]:
        for figure in measure(f"scale.{name}", *arguments).items():
            row(*figure)


def interfaces(options: argparse.Namespace) -> None:
    heading("Milliseconds", "Usual input", "Larger input", "Input is larger by")
    for name, factor in [("listings", 100), ("tools", 10), ("readers", 10), ("adapters", 10)]:
        usual, larger = (measure(f"interfaces.{name}", size) for size in (1, factor))
        for what in usual:
            row(what, usual[what], larger[what], factor)


def breakdown(options: argparse.Namespace) -> None:
    heading("One round trip at 64 parents", "Microseconds", "Through agent_wait")
    chained, awaited = (measure("breakdown.microseconds", 6400, through) for through in ("chain", "wait"))
    for part in chained:
        row(part, chained[part], awaited.get(part, 0.0))


PARTS = {part.__name__: part for part in (round_trips, breakdown, scale, interfaces)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="one table instead of all")
    parser.add_argument("--quick", action="store_true", help="one sample, and a twentieth of the scale")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the round trips there")
    options = parser.parse_args()
    for name, part in PARTS.items():
        if options.only in (None, name):
            part(options)
