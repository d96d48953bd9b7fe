"""The charts team's app: one tool, with a slow resource and a library that no other app needs.

toolrail worker toolrail_examples.data_agent.charts --processes 1
"""

import io
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from PIL import Image, ImageDraw
from pydantic import Field

from toolrail import Context, File, resource, tool

Forecaster = Callable[[Sequence[float], int], list[float]]

WIDTH, HEIGHT, MARGIN = 900, 420, 48


@resource
def forecaster() -> Forecaster:
    """The wait stands in for loading a large model. No call's timeout counts it."""
    time.sleep(float(os.environ.get("FORECASTER_LOAD_SECONDS", 3)))

    def along_the_trend(values: Sequence[float], steps: int) -> list[float]:
        slope, start = statistics.linear_regression(range(len(values)), values)
        return [round(start + slope * (len(values) + step), 2) for step in range(steps)]

    return along_the_trend


@dataclass
class Chart:
    image: File
    forecast: list[float]


@tool(effect="read", queue="charts", by_reference="rows", timeout=10)
def plot(
    ctx: Context,
    title: str,
    rows: Annotated[list[tuple[str, float]], Field(min_length=2, max_length=100)],
    forecast_steps: Annotated[int, Field(ge=0, le=24)] = 0,
) -> Chart:
    """Draw a bar chart, and get its image. Use when asked for a chart; not for plain figures.

    Args:
        title: What the chart shows.
        rows: A label and a number for each bar, in order.
        forecast_steps: How many forecast bars to add after them.
    """
    forecast = ctx.resource(forecaster)([value for _, value in rows], forecast_steps)
    bars = [(*row, "#3b6fd4") for row in rows]
    bars += [(f"+{step}", value, "#b7c9ee") for step, value in enumerate(forecast, 1)]
    return Chart(File(draw(title, bars), "image/png", "chart.png"), forecast)


def draw(title: str, bars: Sequence[tuple[str, float, str]]) -> bytes:
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen, values = ImageDraw.Draw(image), [0, *(value for _, value, _ in bars)]
    pen.text((MARGIN, MARGIN / 3), title[:80], fill="black", font_size=18)
    width, span = (WIDTH - 2 * MARGIN) / len(bars), max(values) - min(values) or 1

    def height_of(value: float) -> float:
        return MARGIN + (max(values) - value) / span * (HEIGHT - 2 * MARGIN)

    for place, (label, value, colour) in enumerate(bars):
        left, (top, bottom) = MARGIN + place * width, sorted([height_of(value), height_of(0)])
        pen.rectangle((left, top, left + 0.8 * width, bottom), fill=colour)
        if place % (len(bars) // 16 + 1) == 0:
            pen.text((left, HEIGHT - MARGIN + 8), label[:10], fill="black", font_size=11)
    image.save(png := io.BytesIO(), "PNG")
    return png.getvalue()
