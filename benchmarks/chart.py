"""Draw a race's speed-ups over the best peer as an SVG bar chart: chart.py RACE.json OUT.svg"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

LEFT, ROW, WIDTH, TOP = 150, 24, 420, 34


def speed_up(engines: dict[str, Any]) -> tuple[float, str]:
    times = {engine: row["ms"] for engine, row in engines.items() if row["right"]}
    ours = times.pop("graphkiln")
    best = min(times, key=times.__getitem__)
    return times[best] / ours, best


def main(race: Path, out: Path) -> None:
    rows = sorted(((*speed_up(engines), name) for name, engines in json.loads(race.read_text()).items()), reverse=True)
    unit, height = WIDTH / max(rows[0][0], 1), TOP + ROW * len(rows) + 24
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" style="font:13px sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">graphkiln\'s speed as a multiple of the fastest peer\'s</text>',
    ]
    for number, (ratio, peer, name) in enumerate(rows):
        y, colour = TOP + ROW * number, "#3b75af" if ratio >= 1 else "#c0504d"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * unit:.0f}" height="{ROW - 6}" fill="{colour}"/>',
            f'<text x="{LEFT + max(ratio, 1) * unit + 6:.0f}" y="{y + 14}">{ratio:.2f}x {escape(peer)}</text>',
        ]
    level = f"{LEFT + unit:.0f}"
    parts += [
        f'<line x1="{level}" x2="{level}" y1="{TOP - 4}" y2="{height - 22}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{level}" y="{height - 8}" text-anchor="middle">1x</text>',
    ]
    out.write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("race", type=Path)
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
