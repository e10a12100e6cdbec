#!/usr/bin/env python3
"""Times doppio's kernels beside their peers and the memory floor, and prints Markdown tables.

The peers need PyTorch, and XLA needs JAX. With --peers and no names, nothing but Python is needed.
"""

import argparse
import importlib.util
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from draw import Workload, draw

HERE = Path(__file__).resolve().parent
Row = Workload  # a workload with its times: "us", "floor_us" and "peers"


def time_doppio(workloads: list[Workload], options: argparse.Namespace) -> list[Row]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(workloads, file)
        file.flush()
        command = [options.bench, file.name, "--device", options.device, "--json", "--check"]
        command += ["--threads", str(options.threads)] if options.device == "cpu" else []
        output = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
    if not output:
        sys.exit(1)  # it has said why
    return [workload | times for workload, times in zip(workloads, json.loads(output), strict=True)]


def family_workloads(folder: Path, device: str) -> list[Workload]:
    from families import workloads

    scales = {"small": 1, "large": 100 if device == "cpu" else 500}
    return [
        workload.entry(folder, size)
        for size, scale in scales.items()
        for workload in workloads(scale)
        if device == "cpu" or workload.op != "CTCBeamSearchDecoder"  # it runs on the host
    ]


def time_peers(workloads: list[Workload], options: argparse.Namespace) -> dict[str, dict[str, float]]:
    if not options.peers:
        return {}
    if options.device == "cpu":
        import cpu_peers

        return cpu_peers.time_peers(workloads, options.threads)
    import gpu_peers

    return gpu_peers.time_peers(workloads, options.peers)


def over_floor(row: Row) -> float:
    return float(row["us"] / row["floor_us"])


def speedup(row: Row) -> float:
    return float(min(row["peers"].values()) / row["us"])


def peer_over_floor(row: Row) -> float:
    return over_floor(row) * speedup(row)


def mean(figure: Callable[[Row], float], rows: list[Row]) -> float:
    return statistics.geometric_mean(map(figure, rows))


def family_of(row: Row) -> str:
    return "ReduceSum, ReduceMax" if row["op"].startswith("Reduce") else str(row["op"])


def families(rows: list[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(family_of(row), []).append(row)
    return groups | {"all": rows}


def print_table(header: list[str], lines: list[list[str]]) -> None:
    print()
    for line in [header, ["---"] + ["--:"] * (len(header) - 1), *lines]:
        print("|", " | ".join(line), "|")


def describe(row: Row) -> str:
    if not row["id"][0].isdigit():
        return str(row["id"])
    _, dtype, shape = next(spec for spec in row["inputs"] if spec[0] == "X")
    return " ".join(
        map(str, [row["id"], dtype, shape, *(row["args"].get(key, "") for key in ("axes", "order", "group"))])
    ).strip()


def report(rows: list[Row], worst: int | None) -> None:
    has_peers = all(row["peers"] for row in rows)
    figures = [over_floor, peer_over_floor, speedup] if has_peers else [over_floor]
    names = ["doppio / floor", "best peer / floor", "speed-up"][: len(figures)]
    shown = rows if worst is None else sorted(rows, key=over_floor, reverse=True)[:worst]
    lines = [
        [describe(row), f"{row['us']:.1f}", *(f"{figure(row):.2f}" for figure in figures)] for row in shown
    ]
    print_table(["workload", "µs", *names], lines)
    for size in ("large", "small"):
        if chosen := [row for row in rows if row["class"] == size]:
            groups = families(chosen).items()
            lines = [
                [name, str(len(group)), *(f"{mean(f, group):.2f}" for f in figures)] for name, group in groups
            ]
            print_table([size, "count", *names], lines)
    if has_peers:
        losses = [f"{row['id']} ({1 / speedup(row):.2f})" for row in rows if speedup(row) < 1 / 1.05]
        print(f"\nOver 5% slower than the best peer: {', '.join(losses) or 'none'}")


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib import pyplot

    groups = families([row for row in rows if row["class"] == "large"])
    figure, axes = pyplot.subplots(figsize=(7, 5), layout="constrained")
    for shift, label, value, colour in (
        (-0.2, "doppio", over_floor, "#6f4e37"),
        (0.2, "best peer", peer_over_floor, "#bbb"),
    ):
        heights = [mean(value, group) for group in groups.values()]
        axes.bar_label(
            axes.barh([i + shift for i in range(len(groups))], heights, 0.4, label=label, color=colour),
            fmt="%.2f",
            padding=2,
            size=8,
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.set_xlabel("time over the memory floor, large inputs (less is better)")
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.legend()
    figure.savefig(path, dpi=110)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--threads", type=int, default=1, help="on the CPU (default 1)")
    peers = ["eager", "compile", "tuned", "xla"]
    parser.add_argument("--peers", nargs="*", choices=peers, help="default: all; the CPU has only eager")
    parser.add_argument(
        "--draw",
        type=int,
        metavar="N",
        help="N random large workloads in place of the list; shows the worst 15",
    )
    parser.add_argument("--draw-small", type=int, default=0, metavar="N", help="and N small ones")
    parser.add_argument(
        "--families", action="store_true", help="the other operators in place of the list; needs NumPy"
    )
    parser.add_argument("--seed", type=int, help="of the draw (default: a new one)")
    parser.add_argument("--list", type=Path, default=HERE / "kernels.json")
    parser.add_argument("--bench", default=HERE.parent / "build/bin/kernel_bench", help="the program")
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="the workloads with all their times")
    parser.add_argument("--chart", type=Path, metavar="FILE.png", help="needs matplotlib")
    options = parser.parse_args()

    # Timing takes minutes, so whatever would fail after it is refused now.
    if options.families and (options.peers or options.draw is not None or options.draw_small):
        parser.error("--families has no peers, and draws nothing")
    if options.families:
        options.peers = []
    if options.peers is None:
        options.peers = ["eager"] if options.device == "cpu" else peers
    if options.device == "cpu" and options.peers not in ([], ["eager"]):
        parser.error("the CPU's only peer is eager")
    if options.draw is None and options.draw_small:
        options.draw = 0
    if options.draw is not None and (
        min(options.draw, options.draw_small) < 0 or options.draw + options.draw_small == 0
    ):
        parser.error("there is nothing to draw")
    if options.chart and (not options.peers or options.draw == 0):
        parser.error("a chart needs peers and large workloads")
    for path in (
        options.bench,
        options.list,
        *(file.parent for file in (options.save, options.chart) if file),
    ):
        if not Path(path).exists():
            parser.error(f"{path} does not exist")
    needs = {"torch": options.peers, "jax": "xla" in options.peers, "matplotlib": options.chart}
    if missing := [name for name, needed in needs.items() if needed and not importlib.util.find_spec(name)]:
        parser.error(f"this needs the Python packages {', '.join(missing)}")
    return options


def main() -> int:
    options = parse_options()
    folder = tempfile.TemporaryDirectory()
    if options.families:
        workloads = family_workloads(Path(folder.name), options.device)
    elif options.draw is None:
        workloads = json.loads(options.list.read_text())
    else:
        seed = random.randrange(10**6) if options.seed is None else options.seed
        print(f"seed {seed}")
        workloads = draw(seed, options.draw, options.draw_small)
    rows = time_doppio(workloads, options)
    peer_times = time_peers(workloads, options)
    for row in rows:
        row["peers"] = peer_times.get(row["id"], {})
    if options.save:
        options.save.write_text(json.dumps(rows))
    report(rows, None if options.draw is None else 15)
    if options.chart:
        draw_chart(rows, options.chart)
    wrong = [describe(row) for row in rows if not row.get("right", True)]
    print(f"\nWrong results: {'; '.join(wrong) or 'none'}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
