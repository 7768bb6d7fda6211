"""A user's task that draws its examples, and what all of a user's tasks share: calling and checking their code."""

import inspect
import itertools
import math
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sortsweep.config.dials import SHARE, DialValues, format_dials
from sortsweep.config.user_code import UserCode
from sortsweep.errors import describe, is_out_of_memory
from sortsweep.results import Tree
from sortsweep.trainer import batches
from sortsweep.trainer.schema import TaskSection
from sortsweep.trainer.task import DrawingTask, Examples, Split, Task
from sortsweep.usercode import loader
from sortsweep.usercode.loader import FactoryError
from sortsweep.utils.seeding import derive_seed, seed_globals, seeded_globals

_POSITIONAL_ARGUMENTS = {"draw": 0, "collate": 1, "forward": 2, "loss": 2, "metrics": 2}
"""The methods of a user's task, each with the number of arguments that it gets by position."""
_USER_SPLITS = {"training": "train", "progress": "train", "validation": "validation", "test": "test"}
"""The names that `draw` is given. The progress set decides how training goes, so it is made of training examples."""


def call_factory(code: UserCode, task: TaskSection, args: Mapping[str, Any]) -> Any:
    """Call the factory of a task or a model."""
    with loader.load_function(code) as build:
        is_meant_for_dials = accepts(build, **args) and not accepts(build, *task.factory_arguments, **args)
        if not is_meant_for_dials:
            return build(*task.factory_arguments, **args)
    raise FactoryError(
        f"{code.key}: {code.name} takes no length and dim, which a factory gets first unless the task has named dials. "
        "Add task.dials, such as {digits: {easy: 1, target: 6}}, or for datasets {share: {easy: 0.2, target: 1}}"
    )


def accepts(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    """Return whether the function's signature fits these arguments. One that has no signature is trusted."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:
        return True
    return True


@contextmanager
def errors_as_factory_error(config: TaskSection, part: str) -> Iterator[None]:
    """Turn an exception in the block into a FactoryError that says which part of the user's code failed."""
    try:
        yield
    except Exception as error:
        # Running out of memory is not a mistake in the user's code, and callers handle it separately.
        if is_out_of_memory(error):
            raise
        raise FactoryError(f"task.factory: the {part} from {config.factory} fails: {describe(error)}") from error


def named_in(method: Callable[..., Any], names: Iterable[str], positional: int) -> dict[str, str]:
    """Return those of `names` that a method takes after its first `positional` arguments, each with its keyword."""
    try:
        signature = inspect.signature(method.forward if isinstance(method, torch.nn.Module) else method)
    except ValueError:
        return {}
    parameters = list(signature.parameters.values())[positional:]
    # Python normalises the names in source code, so that `µ` becomes `μ`.
    keywords = {name: unicodedata.normalize("NFKC", name) for name in names}
    takes_all = not positional and any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return {
        name: keyword
        for name, keyword in keywords.items()
        if takes_all or keyword in (each.name for each in parameters)
    }


class UserTask(Task):
    """Wraps a user's object, which has a method `loss`, and may have `metrics` and `forward`."""

    reserved_metrics: tuple[str, ...] = ("dials", "parameters", "flops")
    """The names of sortsweep's own entries in the dicts that hold the metrics."""

    def __init__(self, config: TaskSection, definition: Any) -> None:
        super().__init__(config)
        self.definition = definition
        # A task that is an nn.Module inherits a `forward` that only raises.
        forward = getattr(type(definition), "forward", None)
        self.has_forward = hasattr(definition, "forward") and forward is not torch.nn.Module.forward
        if not hasattr(definition, "loss"):
            raise FactoryError(
                f"task.factory: the task from {config.factory} needs a method loss(predictions, targets)"
            )

        self.settings: Tree = config.targets | {"split": "test"}
        """The dials and the split of the examples that were given last."""
        names = [*self.settings, "count", "generator"]
        self._keywords = {
            method: named_in(getattr(definition, method), names if method == "draw" else self.settings, positional)
            for method, positional in _POSITIONAL_ARGUMENTS.items()
            if getattr(definition, method, None)
        }
        received = {name for keywords in self._keywords.values() for name in keywords}
        for name in config.dials.keys() - received - {SHARE}:
            raise FactoryError(
                f"task.dials.{name}: nothing receives this dial, since no method of the task from {config.factory} has "
                f"an argument of that name. Add `{name}` to one of {', '.join(self._keywords)}"
            )

    def call(self, method: str, *arguments: Any, **further: Any) -> Any:
        """Call one of the user's methods, with those of the current settings that it names."""
        values = self.settings | further
        keywords = {keyword: values[name] for name, keyword in self._keywords[method].items()}
        return getattr(self.definition, method)(*arguments, **keywords)

    def trainable_attributes(self) -> dict[str, torch.nn.Module | torch.nn.Parameter]:
        """Return the parameters and the modules of the user's object. A module in evaluation mode counts as frozen."""
        attributes = dict(getattr(self.definition, "__dict__", {}))
        if isinstance(self.definition, torch.nn.Module):
            attributes |= attributes.pop("_modules") | attributes.pop("_parameters")
        parts = {name: _as_part(value) for name, value in attributes.items()}
        return {name: part for name, part in parts.items() if part is not None and getattr(part, "training", True)}

    def tensors_with_gradients(self) -> list[tuple[str, Tensor]]:
        """Return the tensors that require a gradient in the attributes of the user's object or class, by attribute."""
        owners = [*reversed(type(self.definition).__mro__), self.definition]
        attributes = {name: value for owner in owners for name, value in getattr(owner, "__dict__", {}).items()}
        return [
            (name, tensor)
            for name, value in attributes.items()
            for item in _items(value) or [value]
            for tensor in (item.parameters() if isinstance(item, torch.nn.Module) and item.training else [item])
            if isinstance(tensor, Tensor) and tensor.requires_grad and tensor.is_leaf
        ]

    def learn(self, names: Iterable[str], device: torch.device) -> None:
        for name in sorted(names):
            setattr(self.parts, name, _as_part(getattr(self.definition, name)))
        super().learn(names, device)

    def forward(self, model: Callable[..., Any], inputs: Any) -> Any:
        if self.has_forward:
            return self.call("forward", model, inputs)
        if isinstance(inputs, Tensor):
            return model(inputs)
        try:
            return model(inputs)
        except (TypeError, AttributeError) as error:
            call = "model(**inputs)" if isinstance(inputs, Mapping) else "model(*inputs)"
            raise FactoryError(
                f"model(inputs) fails on a {type(inputs).__name__} ({describe(error)}). To say how to call the model, "
                f"give the task a method such as `def forward(self, model, inputs): return {call}`"
            ) from error

    def loss(self, predictions: Any, targets: Any) -> Tensor:
        return cast(Tensor, self.call("loss", predictions, targets).mean())

    def scores(self, predictions: Any, targets: Any, strict: bool = True) -> dict[str, Tensor]:
        loss = self._unreduced_loss(predictions, targets)
        return {"loss": loss} | self._metrics(predictions, targets, loss, strict)

    def _unreduced_loss(self, predictions: Any, targets: Any) -> Tensor:
        with errors_as_factory_error(self.config, "loss"):
            return _as_values("loss", self.call("loss", predictions, targets))

    def _metrics(self, predictions: Any, targets: Any, loss: Tensor, strict: bool) -> dict[str, Tensor]:
        """Return the result of the user's `metrics`, after checking it."""
        if not hasattr(self.definition, "metrics"):
            return {}

        def is_users_fault() -> bool:
            # Metrics cannot be expected to cope with a training that has diverged.
            return strict and bool(loss.isfinite().all()) and not batches.has_nan(predictions)

        # scikit-learn warns of each metric that is not defined.
        warning_filter = nullcontext() if strict else warnings.catch_warnings(action="ignore")
        with errors_as_factory_error(self.config, "metrics"), warning_filter:
            try:
                returned = self.call("metrics", predictions, targets)
            except Exception as error:
                if is_out_of_memory(error) or is_users_fault():
                    raise
                return {}
            metrics = self._checked_metrics(returned)
            for name, values in metrics.items():
                if values.isnan().any() and is_users_fault():
                    raise ValueError(f"{name} is NaN for finite predictions. Give it a value there, as with nan_to_num")
        return metrics

    def _checked_metrics(self, returned: Any) -> dict[str, Tensor]:
        if not isinstance(returned, Mapping):
            raise TypeError(f"`metrics` must return a dict, but returns a {type(returned).__name__}")
        for name in returned:
            if not (isinstance(name, str) and name.strip() and name.isprintable()):
                raise ValueError(f"a metric cannot be named {name!r}. Use printable text")
            if name in self.reserved_metrics:
                raise ValueError(f"a metric cannot be named {name!r}, since sortsweep reports that. Use another name")
        return {name: _as_values(name, value) for name, value in returned.items()}

    def _examples(self, pair: Any, count: int) -> Examples:
        """Return the examples in what `draw` or `collate` gave."""
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"it must give a pair (inputs, targets), but gives {batches.shapes(pair)}")
        inputs, targets = (batches.as_tensors(batch, self.dtype) for batch in pair)
        return Examples.of(inputs, targets, count)


def _items(value: Any) -> Collection[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()


def _as_part(value: Any) -> torch.nn.Module | torch.nn.Parameter | None:
    """Return a parameter or a module as it is, a plain list or dict of them as one module, and else None."""
    kinds = (torch.nn.Module, torch.nn.Parameter)
    items = _items(value)
    if items and all(isinstance(item, kinds) for item in items):
        return torch.nn.ParameterList(item for item in items if getattr(item, "training", True))
    return value if isinstance(value, kinds) else None


def _as_values(name: str, value: Any) -> Tensor:
    """Return a metric as a tensor. A Python number keeps its 64 bits."""
    if isinstance(value, Tensor):
        return value.detach()
    array = np.array(math.nan if value is None else value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a number or a tensor, but is a {type(value).__name__}")
    return torch.from_numpy(array.astype(np.float64))


class DialTask(UserTask, DrawingTask):
    """A user's task with a method `draw(count, generator, split, **dials)`."""

    def __init__(self, config: TaskSection, definition: Any) -> None:
        super().__init__(config, definition)
        keywords = self._keywords["draw"]
        if "count" not in keywords or not accepts(self.definition.draw, **dict.fromkeys(keywords.values())):
            has = ", ".join(inspect.signature(self.definition.draw).parameters)
            raise FactoryError(
                f"task.factory: the task from {self.config.factory} has draw({has}), but with these task.dials it is "
                f"called by keyword as draw({', '.join(['count', 'generator', 'split', *config.dials])})"
            )

    def draw(self, dials: DialValues, count: int, generator: torch.Generator, split: Split) -> Examples:
        with seeded_globals(derive_seed(generator.initial_seed())):
            return self._call_draw(dials, count, generator, split)

    def read_steps(
        self, recipe: Any, dials_at: Callable[[int], DialValues], position: int, device: torch.device, start: int
    ) -> Iterator[Examples]:
        """Restoring the global generators after each draw would add a tenth to a small model's step."""
        for step in itertools.count(start):
            generator = self._step_generator(recipe, position, step)
            seed_globals(derive_seed(generator.initial_seed()))
            yield self._call_draw(dials_at(step), recipe.training.batch_size, generator, "training")

    def _call_draw(self, dials: DialValues, count: int, generator: torch.Generator, split: Split) -> Examples:
        with errors_as_factory_error(self.config, f"draw at {format_dials(dials)}"), torch.no_grad():
            self.settings = dials | {"split": _USER_SPLITS[split]}
            return self._checked_examples(self.call("draw", count=count, generator=generator), count)

    def _checked_examples(self, drawn: Any, count: int) -> Examples:
        examples = self._examples(drawn, count)
        inputs = examples.inputs
        targets = examples.targets
        if isinstance(inputs, Tensor) and isinstance(targets, Tensor) and count not in inputs.shape + targets.shape:
            raise ValueError(f"it gives the shapes {batches.shapes([inputs, targets])} for a count of {count}")
        return examples

    def _draw_set(self, dials: DialValues, count: int, generator: torch.Generator, split: Split) -> Examples:
        examples = self.draw(dials, count, generator, split)
        is_square = any(tensor.shape[:2] == (count, count) for tensor in batches.tensors(examples.inputs))
        if examples.can_be_sliced and is_square:
            # The first dimension may be time, and equal the count by chance. Another count tells.
            other = self.draw(dials, 4 if count == 8 else 8, torch.Generator(), split)
            return replace(examples, can_be_sliced=other.can_be_sliced)
        return examples
