"""From `tools/benchmark.py --json FILE` to the table and the chart of `docs/performance.md`."""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
_HEADER = (
    "| Workload | prspec | Peak | Of the machine | Peer | Ratio | Range | Target |\n"
    "|---|--:|--:|---|---|--:|---|---|"
)
#: The workloads in the chart, with their labels.
_CHARTED = {
    "logistic": "Logistic regression",
    "least-squares": "Least squares",
    "perceptron-cyclic": "Perceptron, cyclic",
    "perceptron-shuffled": "Perceptron, shuffled",
    "sparse-hinge-shuffled": "Sparse hinge, shuffled",
    "focal-gradient": "Focal loss, gradient",
    "net-64-single": "Net 64-64-10, single-sample",
    "net-784-batch": "Net 784-128-10, batches",
    "svm-gaussian": "Gaussian SVM",
    "knn": "Nearest neighbours",
    "parzen": "Parzen windows",
}


def _rows(result: dict[str, Any]) -> list[str]:
    seconds = result["seconds"]
    shares = {"of bandwidth": result["bandwidth_share"], "of GEMM": result["gemm_share"]}
    nearest = max(shares, key=shares.__getitem__)
    own = [
        result["title"].replace(" x ", " × "),
        f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms",
        f"{result['peak_bytes'] / 1e6:.0f} MB" * (result["peak_bytes"] > 5e5),
        f"{shares[nearest]:.0%} {nearest}" * (shares[nearest] > 0),
    ]
    rows = []
    for peer, entry in result["peers"].items() or [("", None)]:
        cells = [peer, "", "", ""]
        if entry:
            (low, high), target = entry["spread"], entry["target"]
            cells[1:] = [
                f"{entry['ratio']:.3g}" + " (we are worse)" * (not entry["equal_quality"]),
                f"{low:.3g}–{high:.3g}" if low < high else "one round",
                f"{target:g}" + ", **missed**" * (entry["ratio"] < target) if target else "",
            ]
            if entry.get("stopped"):
                cells[1:3] = [
                    f"over {math.floor(entry['ratio'])}",
                    f"stopped at {entry['seconds']:g} s",
                ]
        rows.append(f"| {' | '.join(own + cells)} |")
        own = [""] * 4
    return rows


def _chart(results: dict[str, Any]) -> None:
    labels, ratios = [], []
    for name in filter(results.__contains__, _CHARTED):
        peer, entry = min(results[name]["peers"].items(), key=lambda item: item[1]["ratio"])
        labels.append(f"{_CHARTED[name]}  ({peer})")
        ratios.append(entry["ratio"])
    plt.rcParams["svg.hashsalt"] = "prspec"
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color="#3b6ea5")
    axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log", xlim=(0.8, 1.6 * max(ratios)), xlabel="The fastest peer's time over prspec's"
    )
    axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    results = {name: result for name, result in results.items() if "skipped" not in result}
    table = "\n".join([_HEADER, *(row for result in results.values() for row in _rows(result))])
    page = DOCS / "performance.md"
    text = re.sub(
        r"\| Workload \| prspec (.+\n)+", lambda _: table + "\n", page.read_text("utf-8"), count=1
    )
    page.write_text(text, "utf-8")
    _chart(results)


if __name__ == "__main__":
    main()
