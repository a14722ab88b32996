"""Rewrites the tables of docs/benchmarks.md, and docs/speed.svg, from `samepix bench --json`."""

import argparse
import json
import re
import statistics
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
CHART = {
    ("W2", "photos"): "ImageNet, a photo",
    ("W2", "batch"): "ImageNet, 32 photos",
    ("W2", "thumbnails"): "ImageNet, a thumbnail",
    ("W2-pillow", "photos"): "ImageNet, a Pillow image",
    ("W6", "photos"): "ImageNet, a JPEG file",
    ("W1", "photos"): "YOLO letterbox, a photo",
    ("W5-letterbox", "1080x1920"): "64 boxes, letterboxed",
    ("W5-clip", "1080x1920"): "64 boxes for CLIP",
    ("W5-affine", "1080x1920"): "32 aligned faces",
    ("W7", "clip-thumbnails"): "CLIP's processor, a thumbnail",
    ("W7", "clip-photos"): "CLIP's processor, a photo",
}
_KERNELS = re.compile(r"W[1-6].*|color|affine.*|perspective.*")
_STUDIES = ("threads", "novelty", "overhead", "start", "growth", "command")
_NEAR_FLOOR = 1.25
_WIDTH, _LEFT, _ROW, _BARS = 760, 210, 26, 300


def _section(workload, has_avx512):
    if workload in _STUDIES:
        return "studies"
    if workload in ("W7", "everyday", "avx2", "ocr", "model", "video", "training"):
        return workload
    if _KERNELS.fullmatch(workload):
        return "avx512" if has_avx512 else "avx2"
    return "imported"


def _time(timing):
    microseconds = timing["microseconds"]
    return f"{microseconds:,.1f}" if microseconds < 100 else f"{microseconds:,.0f}"


def _ratio(value):
    return "" if value is None else f"{value:.2f}"


def _comparison_cells(result):
    ours, peers = result["samepix"], result["peers"]
    exact = next((peer for peer in peers if peer["exact"]), None)
    return [
        _time(ours),
        f"**{_ratio(ours['speed_over_fastest_peer'])}**",
        peers[0]["name"] + ("" if peers[0]["exact"] else " ≠"),
        _ratio(exact and exact["microseconds"] / ours["microseconds"]),
        _ratio(ours["time_over_floor"]),
    ]


def _study_cells(result):
    figures = "; ".join(f"{name}: {value:.2f}" for name, value in result["figures"].items())
    ours = result["samepix"]
    return [_time(ours), _ratio(ours["speed_over_fastest_peer"]), figures]


def table(section, results):
    headings = "Fastest peer | Speed-up vs fastest exact peer | Time / floor"
    rule, cells = "--:|--:|---|--:|--:", _comparison_cells
    if section == "training" or not all(result["peers"] for result in results):
        headings, rule, cells = "Finding", "--:|--:|---", _study_cells
    rows = [f"| `{r['workload']}:{r['row']}` | {' | '.join(cells(r))} |" for r in results]
    head = f"| Row | µs | Speed-up vs fastest peer | {headings} |"
    return "\n".join([head, f"|---|{rule}|", *rows])


def summary(results):
    """Return the geometric mean of the rows, and a table of those that miss the target."""
    speeds = [result["samepix"]["speed_over_fastest_peer"] for result in results]
    losing = [
        result
        for result, speed in sorted(zip(results, speeds, strict=True), key=lambda pair: pair[1])
        if speed < 1 and (result["samepix"]["time_over_floor"] or 2) > _NEAR_FLOOR
    ]
    text = (
        f"Over these {len(results)} rows, the geometric mean of the speed-up is "
        f"**{statistics.geometric_mean(speeds):.2f}**. {len(losing)} of them are slower than a "
        f"peer, and not within {_NEAR_FLOOR} times the floor."
    )
    return f"{text}\n\n{table('everyday', losing)}" if losing else text


def conditions(report):
    machine = report["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    return (
        f"{machine['processor']}, {machine['cores']} cores, {report['devices']['cpu']}; "
        f"{report['seconds']:g} seconds a row. {versions}."
    )


def chart(results):
    rows = {(result["workload"], result["row"]): result for result in results}
    speeds = {key: rows[key]["samepix"]["speed_over_fastest_peer"] for key in CHART}
    scale, height = _BARS / max(speeds.values()), _ROW * (len(CHART) + 3)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
        f'<text x="{_LEFT}" y="20" font-weight="bold">Speed-up over the fastest other library, '
        "on one CPU thread</text>",
        f'<text x="{_LEFT}" y="38" fill="#666">Every call has new sizes, boxes or matrices</text>',
    ]
    for index, (key, speed) in enumerate(speeds.items()):
        y, peer = _ROW * (index + 3) - 8, escape(rows[key]["peers"][0]["name"])
        color = "#2a6fb0" if speed >= 1 else "#b5651d"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(CHART[key])}</text>',
            f'<rect x="{_LEFT}" y="{y - 13}" width="{speed * scale:.0f}" height="17" '
            f'fill="{color}"/>',
            f'<text x="{_LEFT + max(speed, 1) * scale + 6:.0f}" y="{y}">{speed:.1f} '
            f'<tspan fill="#666">{peer}</tspan></text>',
        ]
    parts.append(
        f'<path d="M{_LEFT + scale:.0f} 50V{height - 22}" stroke="#222" stroke-dasharray="3"/>'
    )
    return "\n".join([*parts, "</svg>", ""])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, nargs="+", help="later files' rows replace earlier ones")
    reports = [json.loads(path.read_text()) for path in parser.parse_args().json]
    rows = {(row["workload"], row["row"]): row for each in reports for row in each["results"]}
    report = reports[0] | {"results": list(rows.values())}
    has_avx512 = report["devices"]["cpu"].startswith("avx512")

    def filled(match):
        section = "everyday" if match[1] == "summary" else match[1]
        results = [x for x in report["results"] if _section(x["workload"], has_avx512) == section]
        if section == "conditions":
            text = conditions(report)
        elif not results:  # such as the table for AVX-512, on a processor without it
            return match[0]
        else:
            text = summary(results) if match[1] == "summary" else table(section, results)
        return f"<!-- {match[1]} -->\n\n{text}\n\n<!-- end -->"

    page = DOCS / "benchmarks.md"
    text = re.sub(r"<!-- (\w+) -->.*?<!-- end -->", filled, page.read_text("utf-8"), flags=re.S)
    page.write_text(text, "utf-8")
    (DOCS / "speed.svg").write_text(chart(report["results"]), "utf-8")


if __name__ == "__main__":
    main()
