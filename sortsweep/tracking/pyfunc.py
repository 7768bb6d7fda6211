"""A trained model as an MLflow `pyfunc`, which holds the safetensors file and sortsweep's code.

Logged models name this module as their loader, so it must keep its name.
"""

import importlib.metadata
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sortsweep
from sortsweep.config.file_refs import PICKLE

if TYPE_CHECKING:
    from sortsweep.tracking.experiment import Experiment

_REQUIREMENTS = ("torch", "numpy", "pydantic", "ruamel.yaml", "safetensors", "cloudpickle")
"""The packages that loading a model needs. Listing them spares MLflow its slow inference of requirements."""
_MODEL_URI_TAG = "sortsweep.model_uri"
"""A run gets this tag last, once its model is completely logged."""


class _Predictor:
    """A saved model with the `predict` signature that MLflow expects."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        # MLflow's server turns a table into a DataFrame.
        if hasattr(model_input, "to_numpy"):
            model_input = model_input.to_numpy()
        return self.model.predict(model_input)


def _load_pyfunc(data_path: str, model_config: dict[str, Any] | None = None) -> _Predictor:
    """MLflow calls this to load a model. A user's factory runs only with `model_config={"allow_factory": True}`."""
    allow_factory = bool(model_config and model_config.get("allow_factory"))
    return _Predictor(sortsweep.load_model(data_path, allow_factory=allow_factory))


def log_model(experiment: "Experiment", run_id: str, name: str, path: Path, scores: Mapping[str, Any]) -> str:
    """Log the model at `path` and its test scores. Returns the URI for `mlflow.pyfunc.load_model`.

    Each step first checks what an earlier, killed call has done, so that nothing is logged twice.
    """
    from mlflow.entities import LoggedModelOutput, Metric

    client = experiment.client
    run = client.get_run(run_id)
    if _MODEL_URI_TAG in run.data.tags:
        return str(run.data.tags[_MODEL_URI_TAG])

    model_id = _find_or_create_model(experiment, run_id, name)
    rows = [
        Metric(key, value, run.info.start_time, 0, model_id=model_id)
        for key, value in scores.items()
        if key not in run.data.metrics
    ]
    client.log_batch(run_id, rows)
    _upload_model(experiment, run_id, model_id, path)
    client.finalize_logged_model(model_id, "READY")
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
    model_uri = f"models:/{model_id}"
    client.set_tag(run_id, _MODEL_URI_TAG, model_uri)
    return model_uri


def _find_or_create_model(experiment: "Experiment", run_id: str, name: str) -> str:
    """Return the id of the run's logged model."""
    existing = experiment.client.search_logged_models([experiment.id], f"source_run_id = '{run_id}'")
    if existing:
        return str(existing[0].model_id)
    valid_name = re.sub(r"""[/:.%"']""", "_", name)  # MLflow refuses these characters in a model's name.
    return str(experiment.client.create_logged_model(experiment.id, valid_name, run_id).model_id)


def _upload_model(experiment: "Experiment", run_id: str, model_id: str, path: Path) -> None:
    import mlflow.pyfunc
    from mlflow.models import Model

    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        data.mkdir()
        for file in [path, *path.parent.glob(f"*{PICKLE}")]:
            (data / file.name).symlink_to(file)
        mlflow.pyfunc.save_model(
            f"{folder}/model",
            loader_module=__name__,
            data_path=str(data),
            mlflow_model=Model(run_id=run_id, model_id=model_id),
            # With a copy of the package, the model loads where sortsweep is not installed.
            code_paths=[str(Path(__file__).parent.parent)],
            pip_requirements=[_pinned(package) for package in _REQUIREMENTS],
            model_config={"allow_factory": False},
        )
        experiment.client.log_model_artifacts(model_id, f"{folder}/model")


def _pinned(package: str) -> str:
    """A requirement for the installed version, without a local label such as `+cpu`, which PyPI does not have."""
    version = importlib.metadata.version(package).partition("+")[0]
    return f"{package}=={version}"
