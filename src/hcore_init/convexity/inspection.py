"""Static inspection of a model: which modules call a sigmoid or tanh, and which cannot be scaled."""

import inspect
import warnings
from collections.abc import Iterator
from functools import partial
from types import CodeType, ModuleType
from typing import Any

import torch
from torch import nn

from hcore_init.convexity.recurrent import CELL_FUNCTIONS
from hcore_init.convexity.scope import SCALED_FUNCTIONS
from hcore_init.errors import UserError

RECURRENT_TYPES = nn.RNNBase, nn.RNNCellBase
# The identifiers that indicate a call of a scaled function. A bare `lstm` or `gru` is usually a submodule.
SCALED_IDENTIFIERS = {
    identifier
    for name in (*SCALED_FUNCTIONS, *CELL_FUNCTIONS)
    for identifier in (name, f"{name}_", f"{name}_cell", f"special_{name}")
    if identifier not in CELL_FUNCTIONS
}
# These compute their sigmoid or tanh inside a single operator, where it cannot be intercepted.
FUSED_ACTIVATION_TYPES = nn.SiLU, nn.Mish, nn.GLU, nn.LogSigmoid, nn.Tanhshrink
MAX_LISTED_MODULES = 3


def is_builtin(definition: Any) -> bool:
    """Whether a class or function is defined by PyTorch or Python."""
    return f"{getattr(definition, '__module__', '')}.".startswith(("torch.", "builtins."))


def find_functional_callers(model: nn.Module) -> set[nn.Module]:
    """The modules whose attributes or code refer to a sigmoid or tanh function.

    Raises `UserError` for a module that cannot be scaled, and warns about functions that stay unscaled.
    """
    callers, fused_descriptions = set(), []
    for name, module in model.named_modules():
        description = f"{name} ({type(module).__name__})" if name else type(module).__name__
        callables = list(_iterate_reachable_callables(module))
        if reason := _find_unsupported_reason(module, callables):
            raise UserError(f"Cannot convexify {description}: {reason}.")
        identifiers = {identifier for value in callables for identifier in _collect_identifiers(value)}
        if identifiers & SCALED_IDENTIFIERS:
            callers.add(module)
        if isinstance(module, FUSED_ACTIVATION_TYPES):
            fused_descriptions.append(description)
    if fused_descriptions:
        module_list = ", ".join(fused_descriptions[:MAX_LISTED_MODULES])
        if len(fused_descriptions) > MAX_LISTED_MODULES:
            module_list += f" and {len(fused_descriptions) - MAX_LISTED_MODULES} more"
        warnings.warn(
            f"convexify leaves {module_list} unscaled. To scale the inner function, call it explicitly, "
            "as in x * torch.sigmoid(x).",
            stacklevel=3,
        )
    return callers


def _find_unsupported_reason(module: nn.Module, callables: list[Any]) -> str | None:
    if isinstance(module, torch.fx.GraphModule):
        return "its code is traced. Convexify the Python model first"
    if type(module).__module__.startswith("torch.ao."):
        return "it is quantized. Convexify the floating-point model"
    if "forward" in vars(module) and (not is_builtin(type(module)) or isinstance(module, RECURRENT_TYPES)):
        return "its forward method has been replaced on the instance. Convexify it before replacing the method"
    for value in callables:
        is_autograd_function = isinstance(value, type) and issubclass(value, torch.autograd.Function)
        if is_autograd_function and _collect_identifiers(value.forward) & SCALED_IDENTIFIERS:
            return f"{value.__name__} has a custom backward pass. Call the sigmoid or tanh outside it"
    return None


def _iterate_reachable_callables(module: nn.Module) -> Iterator[Any]:
    """The module's `forward` and callable attributes, and transitively the callables that their code refers to."""
    pending_values = [inspect.getattr_static(type(module), "forward"), *vars(module).values()]
    visited_values: dict[int, Any] = {}  # holds references, so that no id is reused
    while pending_values:
        value = pending_values.pop()
        if id(value) in visited_values or isinstance(value, nn.Module | torch.Tensor):
            continue
        visited_values[id(value)] = value
        if isinstance(value, list | tuple | dict):
            pending_values.extend(filter(callable, value.values() if isinstance(value, dict) else value))
        elif isinstance(value, partial):
            pending_values.extend([value.func, *value.args, *value.keywords.values()])
        elif inspect.ismethod(value):
            pending_values.append(value.__func__)
        elif inspect.isfunction(value) and not is_builtin(value):
            pending_values.extend(_resolve_references(value, type(module)))
        elif inspect.isfunction(value) and hasattr(value, "__wrapped__"):
            pending_values.append(value.__wrapped__)
        if callable(value):
            yield value


def _resolve_references(function: Any, module_class: type) -> list[Any]:
    """The globals, class members, closure variables, defaults and package members that `function` refers to."""
    identifiers = _collect_code_identifiers(function.__code__)
    class_namespaces = [vars(base) for base in module_class.__mro__ if base not in nn.Module.__mro__]
    namespaces = [function.__globals__, *class_namespaces]
    values = [namespace[name] for namespace in namespaces for name in identifiers if name in namespace]
    values += [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    package_namespaces = [vars(value) for value in values if isinstance(value, ModuleType)]
    values += [namespace[name] for namespace in package_namespaces for name in identifiers if name in namespace]
    return [value.__func__ if isinstance(value, staticmethod | classmethod) else value for value in values]


def _collect_identifiers(value: Any) -> set[str]:
    """The identifiers in the code of a user-defined function, or the name of a built-in one."""
    if inspect.isfunction(value) and not is_builtin(value):
        return _collect_code_identifiers(value.__code__)
    return {value.__name__} if inspect.isroutine(value) and hasattr(value, "__name__") else set()


def _collect_code_identifiers(code: CodeType) -> set[str]:
    nested_codes = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*map(_collect_code_identifiers, nested_codes))
