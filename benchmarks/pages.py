"""Results as sections of benchmarks.md, and the headline chart."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import sys
from pathlib import Path

from benchmarks.harness import Result, installed

_DISTRIBUTIONS = {
    **{name: name for name in ("numba", "xgboost", "lightgbm", "catboost", "shap", "shapiq")},
    **{name: name for name in ("torch", "captum", "lime", "dask")},
    **{"sklearn": "scikit-learn", "woodelf": "woodelf-explainer", "dice_ml": "dice-ml"},
}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def row(result: Result) -> str:
    target = "" if result.target is None else f"{result.target:.3g}x"
    missed = result.target is not None and bool(result.ratio < result.target)
    cells = [result.case, result.peer]
    cells += [f"{figure(value)} {result.unit}" for value in (result.ours, result.theirs)]
    cells += [
        f"{figure(result.ratio)}x" * bool(result.ours),
        target + " **missed**" * missed,
        result.note,
    ]
    return f"| {' | '.join(cells)} |"


def machine() -> str:
    """The hardware, and the versions of the libraries that this suite loaded."""
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    found = re.search(r"model name\s*: (.*)", info)
    parts = [(found[1] if found else platform.processor()) + " with AVX-512" * ("avx512f" in info)]
    if cupy := sys.modules.get("cupy"):
        parts.append(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    parts.append(f"Python {platform.python_version()}")
    for module, distribution in _DISTRIBUTIONS.items():
        if module in sys.modules:
            version = getattr(sys.modules[module], "__version__", None)
            parts.append(f"{distribution} {version or importlib.metadata.version(distribution)}")
    return ", ".join(parts)


def write(folder: Path, name: str, description: str, results: list[Result]) -> None:
    """Replace this suite's section of the page, or add it at the end."""
    heading, _, method = description.strip().partition("\n")
    lines = [f"## {heading.rstrip('.')}{' (GPU)' * name.endswith('-gpu')}", ""]
    lines += [method.strip().replace("``", "`"), ""] * bool(method.strip())
    lines += [f"`python -m benchmarks {name.replace('-gpu', ' --gpu')}` on {machine()}.", ""]
    lines += ["| Case | Against | cuexplain | Theirs | Lead | Target | Note |", "|---" * 7 + "|"]
    start, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    section = "\n".join([start, *lines, *map(row, results), end])

    folder.mkdir(parents=True, exist_ok=True)
    page = folder / "benchmarks.md"
    text = page.read_text("utf-8") if page.exists() else "# Benchmarks\n"
    before, found, rest = text.partition(start)
    after = rest.partition(end)[2] if found else "\n"
    page.write_text(before + "\n" * (not found) + section + after, "utf-8")
    if name == "trees" and installed("matplotlib"):
        draw_chart(folder / "images" / "speed.png", results)


def draw_chart(path: Path, results: list[Result]) -> None:
    from matplotlib.figure import Figure

    own = {case: next(r for r in results if r.case == case) for case in (r.case for r in results)}
    woodelf = {r.case: r for r in results if r.peer == "Woodelf"}
    chart = Figure((8.5, 1.3 + 0.55 * len(own)), layout="constrained")
    axes = chart.subplots()
    series = [
        ("the library's own SHAP (shap for forests)", own, "#0072B2"),
        ("Woodelf, where it was run", woodelf, "#E69F00"),
    ]
    for offset, (label, chosen, colour) in zip((-0.2, 0.2), series, strict=True):
        shown = list(chosen.values())
        places = [list(own).index(case) + offset for case in chosen]
        bars = axes.barh(
            places, [r.ratio for r in shown], 0.38, color=colour, label=f"against {label}"
        )
        axes.bar_label(bars, [f"{r.ratio:.0f}x {r.peer}" for r in shown], padding=3, fontsize=8)
    axes.set_yticks(range(len(own)), list(own), fontsize=9)
    axes.invert_yaxis()
    axes.margins(x=0.18, y=0.02)
    axes.set_xlabel("Times faster on one CPU thread, constructor included")
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside upper right", ncols=2, frameon=False, fontsize=9)
    path.parent.mkdir(exist_ok=True)
    chart.savefig(path, dpi=110)
