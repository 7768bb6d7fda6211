"""A window's maps as files, laid out as MLflow's artifacts."""

import io
import uuid

import numpy as np

from sortsweep.plots.heatmap import heatmap
from sortsweep.sorting.maps import Maps
from sortsweep.training.results import WindowResult


def map_files(maps: Maps, lam: float | None, title: str) -> dict[str, bytes]:
    """By ending: `png` and `npz`."""
    picture, arrays = io.BytesIO(), io.BytesIO()
    heatmap(maps, lam, title).save(picture, "PNG", compress_level=1)
    np.savez(arrays, **vars(maps))
    return {"png": picture.getvalue(), "npz": arrays.getvalue()}


def window_files(maps: Maps, window: WindowResult | None) -> dict[str, bytes]:
    """By artifact path. Without a window, the maps are the untrained model's."""
    if window is None:
        number, content = 0, map_files(maps, None, "untrained")
    else:
        title = f"window {window.number}   λ = {window.lam:.3g}   target accuracy {window.metrics['accuracy']:.3f}"
        number, content = window.number, map_files(maps, window.lam, title)
    # `log_image` names its files so, but with the time and a random id; fixed names make logging again harmless.
    stepped = f"images/heatmap+step+{number}+timestamp+{number}+{uuid.UUID(int=number)}"
    # The UI shows the "compressed" file. Browsers go by content, so the sharp PNG can serve as it.
    found = {f"{stepped}.png": content["png"], f"{stepped}+compressed.webp": content["png"]}
    return found | {f"heatmaps/window_{number:02}.{ending}": data for ending, data in content.items() if number}
