"""mqttflow beside the best peer of each workload, in turns; exits 1 if a ratio misses its target."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from chart import draw


class Target(NamedTuple):
    peer: str
    figure: str
    ratio: float
    lower_is_better: bool = False


TARGETS = {
    "throughput": Target("restate", "workflows_per_s", 4),
    "latency": Target("dbos-postgres", "p50_ms", 2, lower_is_better=True),
    "chain": Target("dbos-postgres", "steps_per_s", 2),
    "signal": Target("restate", "p50_ms", 3, lower_is_better=True),
    "fanout": Target("restate", "steps_per_s", 10),
}


def measure(peer: str, workload: str, seconds: float) -> float:
    script = Path(__file__).with_name("measure.py")
    command = [sys.executable, str(script), peer, workload, f"--seconds={seconds}"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return float(json.loads(output.splitlines()[-1])[TARGETS[workload].figure])


def compare(workload: str, seconds: float, rounds: int) -> float:
    target = TARGETS[workload]
    pairs = [(measure("mqttflow", workload, seconds), measure(target.peer, workload, seconds)) for _ in range(rounds)]
    ratio = statistics.median(b / a if target.lower_is_better else a / b for a, b in pairs)
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(
        f"{workload}: {ratio:.1f}x (target {target.ratio}x); "
        f"{target.figure} {ours:g} against {theirs:g} for {target.peer}",
        flush=True,
    )
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"{', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    args = parser.parse_args()
    ratios = {name: compare(name, args.seconds, args.rounds) for name in args.workloads or TARGETS}
    if args.chart:
        args.chart.write_text(draw([(name, TARGETS[name].peer, ratio) for name, ratio in ratios.items()]))
    return int(any(ratio < TARGETS[name].ratio for name, ratio in ratios.items()))


if __name__ == "__main__":
    sys.exit(main())
