"""A window's maps as files, under the paths that they have among a run's artifacts."""

import io
import math
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from sortsweep.config.dials import format_dials
from sortsweep.config.objective import Objective
from sortsweep.reports import pictures
from sortsweep.reports.plotting import short_score
from sortsweep.store.picture import Picture, Style
from sortsweep.store.windows import WindowResult


def map_files(maps: Picture, picture: Image.Image) -> dict[str, bytes]:
    """The picture as `png` and the maps as `npz`, keyed by those file extensions."""
    png = io.BytesIO()
    picture.save(png, "PNG", compress_level=1)
    if maps.png:
        return {"png": png.getvalue()}
    arrays = io.BytesIO()
    named_arrays: dict[str, Any] = maps.arrays()
    np.savez(arrays, **named_arrays)
    return {"png": png.getvalue(), "npz": arrays.getvalue()}


def window_files(
    maps: Picture,
    window: WindowResult | None,
    objective: Objective | None = None,
    style: Style | None = None,
    *,
    marked: bool = True,
) -> dict[str, bytes]:
    """A window's files, keyed by artifact path. If `window` is None, the maps are the untrained model's.

    `marked` says whether the picture marks the window's dials.
    """
    if window is None:
        number = 0
        picture = pictures.bitmap(maps, None, "untrained", objective, style)
    else:
        number = window.number
        objective = objective or Objective.for_metrics(window.metrics)
        score = f"target {objective.metric} {short_score(objective.read(window.metrics))}"
        title = f"window {number}   {format_dials(window.dials)}   {score}"
        picture = pictures.bitmap(maps, window.dials if marked else None, title, objective, style)
    by_extension = map_files(maps, picture)

    # Files named like this feed the slider in the UI's "Model metrics" tab. `mlflow.log_image` would put the time and
    # a random id into the name, so that logging a window again would add files. Fixed names replace them instead.
    slider_stem = f"images/heatmap+step+{number}+timestamp+{number}+{uuid.UUID(int=number)}"
    by_path = {f"{slider_stem}.png": by_extension["png"], f"{slider_stem}+compressed.webp": _thumbnail(picture)}
    if window is not None:
        # The copies that people open have their own folder, since any other file in images/ can hide the slider.
        for extension, content in by_extension.items():
            by_path[f"heatmaps/window_{number:02}.{extension}"] = content
    return by_path


def side_by_side(pngs: Sequence[bytes]) -> bytes:
    """The pictures in rows of two, as one PNG."""
    images = [Image.open(io.BytesIO(png)) for png in pngs]
    width = max(image.width for image in images)
    height = max(image.height for image in images)
    sheet = Image.new("RGB", (width * min(len(images), 2), height * math.ceil(len(images) / 2)), "white")
    for index, image in enumerate(images):
        sheet.paste(image, (index % 2 * width, index // 2 * height))
    content = io.BytesIO()
    sheet.save(content, "PNG", compress_level=1)
    return content.getvalue()


def _thumbnail(picture: Image.Image) -> bytes:
    """The picture at the top of a white square. The UI centres a thumbnail in a square, and shows only its top."""
    square = Image.new("RGB", (picture.width, picture.width), "white")
    square.paste(picture)
    content = io.BytesIO()
    # The UI asks for a .webp file. JPEG is many times faster to encode, and browsers go by the content.
    square.save(content, "JPEG", quality=80)
    return content.getvalue()
