"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from sortsweep.utils.folders import DEFAULT_RUNS

RUNS = Path(DEFAULT_RUNS)
Runs = Annotated[Path, typer.Option(metavar="DIR", help="The runs folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key: model.width=64.")]
Sweep = Annotated[str, typer.Argument(help="A sweep's name, or its file.")]
AnySweep = Annotated[str | None, typer.Argument(help="A sweep's name, or its file.")]
Model = Annotated[Path, typer.Argument(help="A model's file, or its folder.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write it.")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster. Default: RAY_ADDRESS.")]
TrackingUri = Annotated[str | None, typer.Option(metavar="URI", help="Log to this MLflow server.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N. Default: CUDA if present.")]
NoReuse = Annotated[bool, typer.Option("--no-reuse", help="Share no window with other trainings.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run failed trials again.")]
AllowFactory = Annotated[bool, typer.Option("--allow-factory", help="Let the model run its factory's Python code.")]
