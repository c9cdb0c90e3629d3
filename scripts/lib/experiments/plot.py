"""Two kinds of SVG plot: the fate of messages as bars, and measurements as lines."""

import math
from collections.abc import Mapping, Sequence
from html import escape

WIDTH = 860
LEFT = 70
RIGHT = 836
TOP = 96
BOTTOM = 286
# These stay distinct under the common kinds of colour blindness.
COLOURS = ["#0072b2", "#d55e00", "#999999", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
FATES = ["delivered intact", "forged", "not delivered"]

# A bar's label, and how many messages met each of the `FATES`.
Bars = Mapping[str, tuple[int, int, int]]
Points = Sequence[tuple[float, float]]


def bars(title: str, x_label: str, panels: Mapping[str, Bars]) -> str:
    """Panels side by side, each with a stacked bar for each label."""
    parts = y_axis([(share / 100, f"{share}%") for share in range(0, 101, 25)])
    step = (RIGHT - LEFT) / (sum(map(len, panels.values())) + len(panels) - 1)
    x = float(LEFT)
    for heading, panel in panels.items():
        parts.append(text(x + step * len(panel) / 2, TOP - 10, heading, bold=True))
        for label, counts in panel.items():
            y = float(BOTTOM)
            for count, colour in zip(counts, COLOURS, strict=False):
                height = (BOTTOM - TOP) * count / max(1, sum(counts))
                y -= height
                if count:
                    parts.append(box(x + step * 0.1, y, step * 0.8, height, colour))
            parts.append(text(x + step / 2, BOTTOM + 18, label))
            x += step
        x += step
    return frame(title, x_label, "share of messages", FATES, parts)


def lines(title: str, x_label: str, y_label: str, series: Mapping[str, Points]) -> str:
    """A line for each series, on axes that start at zero."""
    xs = ticks(max(x for points in series.values() for x, _ in points))
    ys = ticks(max(y for points in series.values() for _, y in points))
    parts = y_axis([(y / ys[-1], f"{y:g}") for y in ys])
    parts += [text(LEFT + (RIGHT - LEFT) * x / xs[-1], BOTTOM + 18, f"{x:g}") for x in xs]
    for n, points in enumerate(series.values()):
        path = " ".join(
            f"{LEFT + (RIGHT - LEFT) * x / xs[-1]:.1f},{BOTTOM - (BOTTOM - TOP) * y / ys[-1]:.1f}"
            for x, y in points
        )
        colour = COLOURS[n % len(COLOURS)]
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
    return frame(title, x_label, y_label, list(series), parts)


def stack(plots: Sequence[str]) -> str:
    """Plots one above another."""
    height = BOTTOM + 56
    size = f'width="{WIDTH}" height="{height * len(plots)}"'
    parts = [f'<g transform="translate(0 {n * height})">\n{svg}</g>' for n, svg in enumerate(plots)]
    view = f'viewBox="0 0 {WIDTH} {height * len(plots)}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {view}>', *parts, "</svg>\n"]
    )


def ticks(most: float) -> list[float]:
    """Round numbers from zero to `most`, or just past it."""
    most = most or 1
    unit = 10.0 ** math.floor(math.log10(most / 7))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 7 >= most)
    return [step * n for n in range(math.ceil(most / step) + 1)]


def y_axis(marks: Sequence[tuple[float, str]]) -> list[str]:
    parts = []
    for share, label in marks:
        y = BOTTOM - (BOTTOM - TOP) * share
        parts += [box(LEFT, y - 0.5, RIGHT - LEFT, 1, "#ddd"), text(LEFT - 8, y + 4, label, "end")]
    return parts


def frame(title: str, x_label: str, y_label: str, legend: Sequence[str], plot: list[str]) -> str:
    height = BOTTOM + 56
    middle = (TOP + BOTTOM) / 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#222">',
        f"<title>{escape(title)}</title>",
        box(0, 0, WIDTH, height, "#fff"),
        f'<g font-size="16">{text(LEFT, 28, title, "start", bold=True)}</g>',
        text((LEFT + RIGHT) / 2, BOTTOM + 42, x_label),
        f'<g transform="rotate(-90 18 {middle})">{text(18, middle, y_label)}</g>',
    ]
    x = float(LEFT)
    for n, name in enumerate(legend):
        parts += [box(x, 43, 12, 12, COLOURS[n % len(COLOURS)]), text(x + 18, 54, name, "start")]
        x += 40 + 7 * len(name)
    return "\n".join([*parts, *plot, "</svg>\n"])


def text(x: float, y: float, words: str, anchor: str = "middle", bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{weight}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'
