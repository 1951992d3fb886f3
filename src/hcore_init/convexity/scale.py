"""The scale mechanism of "Convexification of Neural Graph" (Xiao, 2018), for any model.

Pickled models refer to `Scaled`, `_blank` and the attributes that this module sets, so those names are fixed.
"""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import cache, wraps
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from hcore_init.convexity.inspection import RECURRENT_TYPES, find_functional_callers, is_builtin
from hcore_init.convexity.scope import scale_activations, scaling_state
from hcore_init.errors import UserError

FUNCTION_NAMES: dict[type, str] = {nn.Sigmoid: "sigmoid", nn.Tanh: "tanh"}


class Scaled(nn.Module):
    """f(δx), where `function` is "sigmoid" or "tanh"."""

    def __init__(self, function: str, delta: float) -> None:
        super().__init__()
        self.function = function
        self.delta = delta

    def forward(self, x: Tensor) -> Tensor:
        function: Callable[[Tensor], Tensor] = getattr(torch, self.function)
        if not scaling_state.is_intercepting:
            return function(self.delta * x)
        with scale_activations(self.delta):  # replaces the δ of the enclosing module, instead of multiplying it
            return function(x)

    def extra_repr(self) -> str:
        return f"{self.function}, delta={self.delta:g}"


def convexify[Model: nn.Module](model: Model, delta: float) -> Model:
    """Replace every sigmoid and tanh f(x) of `model` with f(δx), in place.

    This covers modules, functional calls in the modules' methods, and the functions inside LSTM, GRU and RNN
    layers and cells. A ReLU RNN has no such function, so its recurrent input is scaled. Parameters and
    `state_dict` keys do not change. A second call replaces δ.

    Args:
        model: Any module with a sigmoid, a tanh or a recurrent layer.
        delta: The factor δ, a positive number. The paper uses 0.1 to 1, and 1 gives the original outputs.

    Returns:
        `model` itself.

    Raises:
        ValueError: Before any change, if the model has no function to scale or has an unsupported module.

    Example:
        >>> from torch import nn
        >>> from hcore_init import convexify
        >>> model = convexify(nn.Sequential(nn.Linear(4, 3), nn.Sigmoid(), nn.Linear(3, 2)), delta=0.5)
        >>> model[1]
        Scaled(sigmoid, delta=0.5)
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"model must be an nn.Module, not a {type(model).__name__}.")
    if isinstance(delta, bool) or not isinstance(delta, Real) or not 0 < float(delta) < math.inf:
        raise UserError(f"delta={delta!r} is not a positive, finite number. The paper uses 0.1 to 1.")
    modules = list(model.modules())
    functional_callers = find_functional_callers(model)
    has_scalable_module = any(isinstance(module, (*FUNCTION_NAMES, Scaled, *RECURRENT_TYPES)) for module in modules)
    if not has_scalable_module and not functional_callers:
        type_names = ", ".join(sorted({type(module).__name__ for module in modules[1:] or modules}))
        raise UserError(
            f"{type(model).__name__} has nothing for delta to scale: no sigmoid, tanh or recurrent layer "
            f"among {type_names}. Omit delta, or apply the function through an nn.Sigmoid or nn.Tanh."
        )

    # Assigning to `__class__` preserves a module's hooks, its parameters and every reference to it.
    for module in modules:
        if function_name := FUNCTION_NAMES.get(type(module)):
            module.__class__ = Scaled
            vars(module)["function"] = function_name
        if isinstance(module, Scaled):
            module.delta = float(delta)
        elif not is_builtin(type(module)) or isinstance(module, RECURRENT_TYPES) or module in functional_callers:
            _enable_scaling(module, float(delta))
    if not has_scalable_module:
        _enable_scaling(model, float(delta))
        vars(model)["_convexity_unconfirmed"] = delta != 1
    return model


def _enable_scaling(module: Any, delta: float) -> None:
    if not hasattr(module, "convexity_delta"):
        module.__class__ = _create_scaled_subclass(module.__class__)
    vars(module)["convexity_delta"] = delta


@cache
def _create_scaled_subclass(base: Any) -> Any:
    """A subclass with the same name, in which `forward` and all user-defined methods run in `scale_activations`."""
    user_classes = [cls for cls in base.__mro__ if not is_builtin(cls)]
    member_names = {"forward"} | {name for cls in user_classes for name in vars(cls) if not name.startswith("__")}
    base_members = {name: inspect.getattr_static(base, name) for name in member_names}

    def extra_repr(self: Any) -> str:
        return ", ".join(filter(None, [base.extra_repr(self), f"delta={self.convexity_delta:g}"]))

    members: dict[str, Any] = {
        name: _wrap_method(member) for name, member in base_members.items() if inspect.isfunction(member)
    }
    members |= {
        "__module__": base.__module__,
        "__reduce_ex__": lambda self, protocol: (_blank, (base,), self.__getstate__()),
        "extra_repr": extra_repr,
        "convexity_delta": 1.0,
    }
    return type(base)(base.__name__, (base,), members)


def _blank(base: Any) -> Any:
    """Create an uninitialized instance of the scaled subclass of `base`, which pickle cannot import by name."""
    return object.__new__(_create_scaled_subclass(base))


def _wrap_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_scaled(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        class_name = type(self).__name__
        # The methods of an FX proxy, as in `x.tanh()`, bypass `scale_activations`.
        is_fx_tracing = any(isinstance(argument, torch.fx.Proxy) for argument in (*args, *kwargs.values()))
        if is_fx_tracing and self.convexity_delta != 1:
            raise UserError(f"torch.fx would lose the δ of the convexified {class_name}. Use torch.export.")
        previous_call_count = scaling_state.scaled_call_count
        with scale_activations(None if self.convexity_delta == 1 else self.convexity_delta):
            result = method(self, *args, **kwargs)
        # The model's code may refer to a function without calling it, so the first forward pass is checked.
        needs_check = method.__name__ == "forward" and vars(self).pop("_convexity_unconfirmed", False)
        if needs_check and scaling_state.scaled_call_count == previous_call_count:
            warnings.warn(f"delta had no effect: {class_name} called no sigmoid or tanh in this pass.", stacklevel=2)
        return result

    return call_scaled
