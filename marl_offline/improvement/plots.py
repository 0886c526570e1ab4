"""The page's plots, as inline SVG."""

from collections.abc import Callable, Sequence
from html import escape

WIDTH, HEIGHT, EDGE = 300, 170, 8


def number(value: float, signed: bool = False) -> str:
    """About three digits, and no exponent at everyday sizes."""
    sign = "+" * signed
    return (f"{value:{sign},.0f}" if 100 <= abs(value) < 1e12 else f"{value:{sign}.3g}").replace(
        "-", "−"
    )


def _scale(values: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    low, span = min(values), max(values) - min(values)
    return lambda value: round(start + (end - start) * ((value - low) / span if span else 0.5), 1)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(label: str, width: int, height: int, parts: list[str]) -> str:
    head = f'<svg role="img" aria-label="{escape(label)}" viewBox="0 0 {width} {height}">'
    return f"{head}{''.join(parts)}</svg>"


def interval(gain: float, low: float, high: float) -> str:
    """The gain and its interval, beside the zero that stands for the present controller."""
    x = _scale([0, low, high], 90, 510)
    parts = [
        f'<path class="axis" d="M{EDGE} 40H{600 - EDGE}"/>',
        f'<path class="logged" d="M{x(0)} 20V48"/>',
        f'<path class="policy range" d="M{x(low)} 40H{x(high)}"/>',
        f'<circle class="policy" cx="{x(gain)}" cy="40" r="7"/>',
        _text(x(0), 14, "as logged"),
        _text(x(low), 66, number(low, True), "end"),
        _text(x(high), 66, number(high, True), "start"),
    ]
    return _svg(f"A gain between {number(low)} and {number(high)}", 600, 74, parts)


def curves(
    label: str,
    values: list[float],
    series: dict[str, list[float]],
    shown: Callable[[float], str],
) -> str:
    """One line for each series, whose name is its style."""
    heights = [height for own in series.values() for height in own]
    left, bottom = 52, HEIGHT - 24
    x, y = _scale(values, left + EDGE, WIDTH - 3 * EDGE), _scale(heights, bottom - EDGE, EDGE)
    parts = [f'<path class="axis" d="M{left} 0V{bottom}H{WIDTH}"/>']
    parts += [_text(left - 5, y(h) + 4, shown(h), "end") for h in {min(heights), max(heights)}]
    parts += [_text(x(value), HEIGHT - 6, number(value)) for value in {values[0], values[-1]}]
    for style, own in series.items():
        points = [(x(value), y(height)) for value, height in zip(values, own, strict=True)]
        parts.append(
            f'<polyline class="{style}" points="{" ".join(f"{a},{b}" for a, b in points)}"/>'
        )
        parts += [f'<circle class="{style}" cx="{a}" cy="{b}" r="2.5"/>' for a, b in points]
    return _svg(label, WIDTH, HEIGHT, parts)
