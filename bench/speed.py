"""Speed and memory, beside llama-server, TRL and a bare MQTT loop. `make peers` installs those."""

import argparse
import os
import sys
from functools import partial

import structlog

from common.harness import (
    BENCH,
    Stream,
    cache_for,
    cpu,
    find_streams,
    first_cycle,
    parser,
    print_json,
)
from performance import busy, distilling, growth, ingest, quantizing, serving, swapping

PARTS = ("serve", "train", "ingest", "busy", "swap", "growth", "quantize")

# The worst stream gives each headline.
TARGETS = {
    "serve_ratio": (min, 3),
    "accuracy_drop": (max, 0.01),
    "shortcut_drop": (max, 0.01),
    "train_ratio": (min, 4),
    "ingest_ratio": (min, 0.5),
    "busy_ratio": (max, 1.5),
    "swap_ratio": (max, 1),
    "recall_growth": (max, 3),
    "recall_found": (min, 0.95),
    "daemon_mb": (max, 1200),
    "trainer_mb": (max, 4000),
    "start_growth": (max, 1.1),
}


def measure(stream: Stream, options: argparse.Namespace) -> dict[str, float]:
    cache, figures = cache_for(stream, options), {}
    if options.parts != ["growth"]:
        if not (cycle := first_cycle(stream, cache, options))["training"]:
            sys.exit(f"no adapter was trained for {stream.agent}: {cycle['reason']}")
        figures["trainer_mb"] = cycle["training"]["peak_mb"]
    work = {
        "serve": partial(serving.measure, stream, cache.data, options.test_rows),
        "train": partial(distilling.measure, stream, cache.data),
        "ingest": partial(ingest.measure, stream, cache.data),
        "busy": partial(busy.measure, stream, cache.data),
        "swap": partial(swapping.measure, stream, cache.data),
        "quantize": partial(quantizing.measure, stream, cache.data),
        "growth": partial(growth.measure, stream),
    }
    for part in options.parts:
        figures |= cache.once(f"serve-{options.test_rows}" if part == "serve" else part, work[part])
    return figures


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = arguments.parse_args()
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(BENCH), os.getenv("PYTHONPATH"))))

    # A label is a few tokens that the vote mostly settles, which would flatter us.
    streams = find_streams(options.data)
    writing = [s for s in streams if not s.has_labels]
    measured = {stream.agent: measure(stream, options) for stream in writing or streams}
    names = list(next(iter(measured.values())))
    worst = {n: TARGETS[n][0](one[n] for one in measured.values()) for n in TARGETS if n in names}

    if options.json:
        print_json(measured, worst)
        return
    print(f"{cpu()}\n\n| Figure | {' | '.join(measured)} | Target |")
    print("|---" * (len(measured) + 2) + "|")
    for name in names:
        target = ""
        if name in worst:
            pick, bound = TARGETS[name]
            met = pick(worst[name], bound) == bound
            target = f"{bound} or {'more' if pick is min else 'less'}: {'met' if met else 'MISSED'}"
        values = " | ".join(f"{round(one[name], 3):g}" for one in measured.values())
        print(f"| `{name}` | {values} | {target} |")


if __name__ == "__main__":
    main()
