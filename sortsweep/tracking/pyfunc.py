"""A trained model as an MLflow `pyfunc`. It holds the safetensors file and sortsweep's code, and no pickle."""

import importlib.metadata
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sortsweep.models.saved import SavedModel, read_model

if TYPE_CHECKING:
    from sortsweep.tracking.experiment import Experiment

_NEEDS = ("torch", "numpy", "pydantic", "ruamel.yaml", "safetensors")
_URI_TAG = "sortsweep.model_uri"


class _Predictor:
    def __init__(self, model: SavedModel) -> None:
        self.model = model

    def predict(self, model_input: np.ndarray, params: dict[str, Any] | None = None) -> np.ndarray:
        return self.model.predict(model_input)


def _load_pyfunc(data_path: str, model_config: dict[str, Any] | None = None) -> _Predictor:
    """MLflow's entry point. A factory runs only with `model_config={"allow_factory": True}`."""
    return _Predictor(read_model(Path(data_path), bool((model_config or {}).get("allow_factory"))))


def log_model(experiment: "Experiment", run_id: str, name: str, path: Path, scores: Mapping[str, Any]) -> str:
    """Log the model and its test scores, once. Returns the URI for `mlflow.pyfunc.load_model`."""
    import mlflow.pyfunc
    from mlflow.entities import LoggedModelOutput, Metric
    from mlflow.models import Model

    client = experiment.client
    run = client.get_run(run_id)
    if _URI_TAG in run.data.tags:
        return str(run.data.tags[_URI_TAG])
    started = client.search_logged_models([experiment.id], f"source_run_id = '{run_id}'")
    name = re.sub(r"""[/:.%"']""", "_", name)  # which MLflow refuses in a model's name
    model_id = (started or [client.create_logged_model(experiment.id, name, run_id)])[0].model_id
    rows = [Metric(key, value, run.info.start_time, 0, model_id=model_id) for key, value in scores.items()]
    client.log_batch(run_id, [row for row in rows if row.key not in run.data.metrics])
    with tempfile.TemporaryDirectory() as folder:
        mlflow.pyfunc.save_model(
            f"{folder}/model",
            loader_module=__name__,
            data_path=str(path),
            mlflow_model=Model(run_id=run_id, model_id=model_id),
            code_paths=[str(Path(__file__).parent.parent)],
            pip_requirements=[f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in _NEEDS],
            model_config={"allow_factory": False},
        )
        client.log_model_artifacts(model_id, f"{folder}/model")
    client.finalize_logged_model(model_id, "READY")
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
    client.set_tag(run_id, _URI_TAG, f"models:/{model_id}")
    return f"models:/{model_id}"
