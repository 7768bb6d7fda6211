"""Putting a model into training mode, apart from the parts that its factory meant to stay in evaluation mode."""

from weakref import WeakKeyDictionary

from torch import nn

_parts_in_eval_mode: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()


def remember_modes(model: nn.Module) -> None:
    """Note which parts of a model that has just been built are to stay in evaluation mode."""
    if model.training:
        _parts_in_eval_mode[model] = {name for name, part in model.named_modules() if not part.training}
        return
    # `from_pretrained` puts a whole model into evaluation mode, so there the modes say nothing about its parts.
    frozen: set[nn.Module] = set()
    for part in model.modules():
        parameters = list(part.parameters())
        if parameters and not any(parameter.requires_grad for parameter in parameters):
            frozen.update(part.modules())
    _parts_in_eval_mode[model] = {name for name, part in model.named_modules() if part in frozen}


def for_training(model: nn.Module) -> nn.Module:
    """Put the model into training mode, and return it. Call this in place of `model.train()`."""
    model.train()
    for name in _parts_in_eval_mode.get(model, ()):
        model.get_submodule(name).training = False
    return model
