"""Draw the speed-ups over the best peer as an SVG bar chart: chart.py RACE.json [RACE.json ...] OUT.svg

Each race is a group of bars. A case that is not ranked is left out, and named on the standard error.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from xml.sax.saxutils import escape

from race import speedup

LEFT, ROW, WIDTH, TOP = 150, 24, 420, 34
PEERS = {"tf": "TensorFlow", "xla": "XLA", "ort": "ONNX Runtime", "openvino": "OpenVINO", "litert": "LiteRT"}


def bars_of(race: Path) -> list[tuple[float, str, str]]:
    bars = []
    for name, engines in json.loads(race.read_text()).items():
        if found := speedup(engines, "graphkiln"):
            peer, _, mode = found[1].partition(":")
            bars.append((found[0], f"{PEERS.get(peer, peer)} {mode}".strip(), name))
        else:
            print(f"{name} is not ranked", file=sys.stderr)
    return sorted(bars, reverse=True)


def main(races: list[Path], out: Path) -> None:
    rows, bottom = [], TOP
    for bars in map(bars_of, races):
        rows += [(bottom + ROW * number, *bar) for number, bar in enumerate(bars)]
        bottom += ROW * len(bars) + ROW // 2
    unit, height = WIDTH / max([1, *(ratio for _, ratio, _, _ in rows)]), bottom + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" style="font:13px sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">graphkiln\'s speed as a multiple of the fastest peer\'s</text>',
    ]
    for y, ratio, peer, name in rows:
        colour = "#3b75af" if ratio >= 1 else "#c0504d"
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
    parser.add_argument("races", nargs="+", type=Path)
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
