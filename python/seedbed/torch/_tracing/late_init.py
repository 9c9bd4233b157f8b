"""Init code that a model leaves to its caller, as torchtitan's leave `init_weights()`."""

import contextlib
import dis
import inspect
import itertools
import re
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch

from ..._library import Error
from .views import remembered

_METHODS = ("init_weights", "init_weight", "initialize_weights", "init_parameters", "init_params")
# torchtitan's other name for it. Alone it means nothing: recurrent models start their state so.
_WATCHED = (*_METHODS, "init_states")
# The random ones. A method that only writes constants is often optional, as timm's zero_init_last.
_INITIALIZER = re.compile(r"(\w+_)?(normal|uniform)_|orthogonal_|sparse_")
# Reading a class's code takes a millisecond. With the names of all the methods that it had then.
_READ = weakref.WeakKeyDictionary[type, tuple[list[str], list[str]]]()


class _Watched:
    """Stands in for a method in a class, and notes the modules that it is taken from."""

    def __init__(self, cls: type, name: str, used: weakref.WeakSet[Any]) -> None:
        self.cls, self.name, self.used = cls, name, used
        self.own = vars(cls).get(name)

    def __get__(self, module: Any, owner: type) -> Any:
        subject = owner if module is None else module
        self.used.add(subject)
        if self.own is None:  # only now, since transformers swaps its base class's for a while
            return getattr(super(self.cls, subject), self.name)
        return self.own.__get__(module, owner)

    def remove(self) -> None:
        if self.own is None:
            delattr(self.cls, self.name)
        else:
            setattr(self.cls, self.name, self.own)


@remembered
def _names_in(code: CodeType) -> frozenset[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*inner)


@remembered
def _draws_in_place(code: CodeType) -> bool:
    names = _names_in(code)
    is_copied = names & {"data", "copy_"} and names & {"rand", "randn", "rand_like", "randn_like"}
    return bool(is_copied) or any(map(_INITIALIZER.fullmatch, names))


@remembered
def _gives_nothing(code: CodeType) -> bool:
    """But `self`, perhaps. A method that draws a sample or a state returns it."""
    return all(
        (step if step.opname == "RETURN_CONST" else before).argrepr in ("None", "self")
        for before, step in itertools.pairwise(dis.get_instructions(code))
        if step.opname in ("RETURN_CONST", "RETURN_VALUE")
    )


def _plain(function: Any) -> Any:
    """The function under its decorators, if it is written in Python."""
    inner = inspect.unwrap(function) if inspect.isfunction(function) else None
    return inner if inspect.isfunction(inner) else None


def _draws(function: Any, depth: int = 2) -> bool:
    """Itself, or through the functions that its module knows."""
    code = function.__code__
    called = map(_plain, map(function.__globals__.get, _names_in(code) if depth else ()))
    return _draws_in_place(code) or any(_draws(each, depth - 1) for each in called if each)


def _methods(cls: type) -> dict[str, Any]:
    """Those that the class's authors wrote."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        for name, each in () if base in torch.nn.Module.__mro__ else vars(base).items():
            each = (each.own or found.get(name)) if isinstance(each, _Watched) else each
            found[name] = each if inspect.isfunction(each) else None
    return {name: each for name, each in found.items() if each}


def _other_init_methods(methods: dict[str, Any]) -> list[str]:
    """Init code under any name: what reaches a random initializer, and has no result."""
    functions = {name: _plain(each) for name, each in methods.items()}
    codes = {
        name: function.__code__
        for name, function in functions.items()
        if function and not str(function.__module__).startswith("torch.")
        if not (name.startswith("__") or function.__name__.startswith("__"))  # DeepSpeed's alias
    }
    found = new = {name for name in codes if _draws(functions[name])}
    while new := {name for name, code in codes.items() if new & _names_in(code)} - found:
        found = found | new
    return [name for name, code in codes.items() if name in found and _gives_nothing(code)]


class LateInit(contextlib.ExitStack):
    """Watches the init methods of the modules that are built inside it."""

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[type, list[str]] = {}  # of each class's init methods
        self._built = weakref.WeakKeyDictionary[torch.nn.Module, list[str]]()  # with those names
        # Modules, or classes as in Net.init_weights(net), that ran a method of a usual name. Their
        # parts' init is up to them, which does not follow from any other name.
        self._used = weakref.WeakSet[Any]()
        self._used_otherwise = weakref.WeakSet[Any]()

    def add(self, module: torch.nn.Module) -> None:
        cls = type(module)
        if cls not in self._names:
            methods = _methods(cls)
            usual = [name for name in _WATCHED if name in methods]
            if not usual and _READ.get(cls, (None,))[0] != list(methods):
                _READ[cls] = list(methods), _other_init_methods(methods)
            self._names[cls] = usual or _READ[cls][1]
            for name in self._names[cls]:
                watched = _Watched(cls, name, self._used if usual else self._used_otherwise)
                setattr(cls, name, watched)
                self.callback(watched.remove)
        if self._names[cls]:
            self._built[module] = self._names[cls]

    def check(self, model: torch.nn.Module) -> None:
        """Refuses a model whose init method never ran."""
        if model in self._used or not self._built:
            return
        for path, module in _models(model, "model", _size(model)):
            if not (names := self._built.get(module)):
                continue
            public = (name for name in names if name != "init_states" and name[0] != "_")
            name = next((name for name in public if _takes_nothing(module, name)), None)
            if name and not self._has_run(module, names[0] in _WATCHED):
                raise Error(
                    f"cannot trace {type(module).__name__}: its {name}() was never called, so its "
                    "weights are not those that it trains from. Add this line to the function "
                    f"that builds it:\n    {path}.{name}()\n"
                    f"If it is meant to go without, add this one:\n    {path}.{name} = None",
                    "invalid_layout",
                )
            if names[0] in _WATCHED:
                self._used.update(module.modules())

    def _has_run(self, module: torch.nn.Module, is_usual: bool) -> bool:
        """Some of timm's classifiers leave it to the encoder that is defined beside them."""
        if not is_usual and any(each in self._used_otherwise for each in (module, type(module))):
            return True
        return type(module) in self._used or any(
            part in self._used and type(part).__module__ == type(module).__module__
            for _, part in _models(module, "", _size(module))
        )


def _takes_nothing(module: torch.nn.Module, name: str) -> bool:
    try:
        inspect.signature(getattr(module, name)).bind()
    except (AttributeError, TypeError):
        return False
    return True


def _size(module: torch.nn.Module) -> int:
    return sum(p.numel() for p in module.parameters() if not torch.nn.parameter.is_lazy(p))


def _models(module: torch.nn.Module, path: str, size: int) -> Iterator[tuple[str, torch.nn.Module]]:
    """The module, and those that it wraps. A small part is a layer, whose init is optional."""
    if 3 * _size(module) >= max(size, 1):
        yield path, module
        for key, child in module.named_children():
            step = f".{key}" if key.isidentifier() else f".get_submodule({key!r})"
            yield from _models(child, path + step, size)
