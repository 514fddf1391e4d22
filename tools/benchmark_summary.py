"""From `tools/benchmark.py --json FILE` to the table and the chart of `docs/performance.md`."""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
_HEADER = "| Workload | prspec | Peak | Fastest peer | Ratio | Range |\n|---|--:|--:|---|--:|---|"
#: The workloads in the chart, with their labels.
_CHARTED = {
    "logistic": "Logistic regression",
    "least-squares": "Least squares",
    "softmax-text": "Softmax on text",
    "path-lasso-tall": "Lasso path, tall",
    "path-lasso-wide": "Lasso path, wide",
    "errors-logistic": "Logistic with robust errors",
    "hazards-large": "Cox regression",
    "perceptron-shuffled": "Perceptron",
    "float32-dense": "Net 784-128-10, float32",
    "float32-lenet": "LeNet, float32",
    "svm-gaussian": "Gaussian SVM",
    "mixture": "Gaussian mixture",
    "knn": "Nearest neighbours",
    "logistic-tiny": "Logistic regression, 200 rows",
}


def _fastest(result: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    return min(result["peers"].items(), key=lambda item: item[1]["ratio"])


def _row(result: dict[str, Any]) -> str:
    seconds, (peer, entry) = result["seconds"], _fastest(result)
    (low, high), ratio = entry["spread"], f"{entry['ratio']:.3g}"
    if entry["stopped"]:
        ratio = f"over {math.floor(entry['ratio'])}"
    cells = [
        result["title"].replace(" x ", " × "),
        f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms",
        f"{result['peak_bytes'] / 1e6:.0f} MB" * (result["peak_bytes"] > 5e5),
        peer + ", whose result is better" * (not entry["equal_quality"]),
        f"**{ratio}**" if entry["ratio"] < 1 else ratio,
        f"{low:.3g}–{float(f'{high:.3g}'):g}" if low < high else "one round",
    ]
    return f"| {' | '.join(cells)} |"


def _chart(results: dict[str, Any]) -> None:
    labels, ratios = [], []
    for name in filter(results.__contains__, _CHARTED):
        peer, entry = _fastest(results[name])
        labels.append(f"{_CHARTED[name]}  ({peer})")
        ratios.append(entry["ratio"])
    plt.rcParams["svg.hashsalt"] = "prspec"
    figure, axes = plt.subplots(figsize=(8, 4.6), layout="constrained")
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color="#3b6ea5")
    axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="The fastest peer's time over prspec's")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.set_xlim(0.6 * min(*ratios, 1.3), 1.6 * max(ratios))
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    results = {name: result for name, result in results.items() if result["peers"]}
    table = "\n".join([_HEADER, *map(_row, results.values())])
    page = DOCS / "performance.md"
    text = re.sub(
        r"\| Workload \| prspec (.+\n)+", lambda _: table + "\n", page.read_text("utf-8"), count=1
    )
    page.write_text(text, "utf-8")
    _chart(results)


if __name__ == "__main__":
    main()
