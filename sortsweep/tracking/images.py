"""A window's maps as files, laid out as MLflow's artifacts."""

import io
import uuid

import numpy as np
from PIL import Image

from sortsweep.reports.heatmap import heatmap
from sortsweep.store.windows import WindowResult
from sortsweep.tasks.sorting.maps import Maps


def map_files(maps: Maps, picture: Image.Image) -> dict[str, bytes]:
    """By ending: `png` and `npz`."""
    png, arrays = io.BytesIO(), io.BytesIO()
    picture.save(png, "PNG", compress_level=1)
    np.savez(arrays, **vars(maps))
    return {"png": png.getvalue(), "npz": arrays.getvalue()}


def _thumbnail(picture: Image.Image) -> bytes:
    """The UI centres it in a square of which only the top shows, so it is a square with the picture at its top."""
    square, content = Image.new("RGB", (picture.width, picture.width), "white"), io.BytesIO()
    square.paste(picture)
    square.save(content, "JPEG", quality=80)  # browsers go by content, and WebP takes many times as long
    return content.getvalue()


def window_files(maps: Maps, window: WindowResult | None) -> dict[str, bytes]:
    """By artifact path. Without a window, the maps are the untrained model's."""
    if window is None:
        number, picture = 0, heatmap(maps, None, "untrained")
    else:
        title = f"window {window.number}   λ = {window.lam:.3g}   target accuracy {window.metrics['accuracy']:.3f}"
        number, picture = window.number, heatmap(maps, window.lam, title)
    content = map_files(maps, picture)
    # `log_image` names its files so, but with the time and a random id; fixed names make logging again harmless.
    stepped = f"images/heatmap+step+{number}+timestamp+{number}+{uuid.UUID(int=number)}"
    found = {f"{stepped}.png": content["png"], f"{stepped}+compressed.webp": _thumbnail(picture)}
    return found | {f"heatmaps/window_{number:02}.{ending}": data for ending, data in content.items() if number}
