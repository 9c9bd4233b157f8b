"""From the interpreter's arrays to a layout.

Numbers that one region alone uses are drawn there. Shared ones belong to the first tensor that
holds them as they are, or else to a hidden source that is keyed by its first user's name.
"""

import collections
import functools
import math
from typing import Any

import numpy as np
from jax.numpy import finfo

from .._library import Error
from . import _values as v
from ._complex import Complex
from ._values import Array, Base, Draw, Join, Product, Step, View

Init = dict[str, Any]

MOST_LITERALS = 1 << 24  # as in any plan
_PLAIN = ("uniform", "normal", "truncated_normal")
_AFFINE = ("scale", "divide", "shift")


def _mask(sparsity: float) -> Init:
    ones = {"type": "constant", "value": 1.0}
    return {"type": "sparse", "sparsity": min(max(sparsity, 0), 1), "exact": False, "init": ones}


def _is_mask(init: Init) -> bool:
    return bool(init["type"] == "sparse" and init["init"]["type"] == "constant")


def _above(init: Init, bound: float) -> Init | None:
    if init["type"] == "uniform" and init["low"] < init["high"]:
        return _mask((bound - init["low"]) / (init["high"] - init["low"]))
    if _is_mask(init) and init["init"]["value"] <= bound < 0:
        return _mask(1 - init["sparsity"])
    return None


def _after(init: Init, step: Step) -> Init | None:
    """The distribution after a step, if a plan has one."""
    name, number = step
    if name == "above":
        return _above(init, number)
    if name == "clamp":
        is_idle = "low" in init and number[0] <= init["low"] and init["high"] <= number[1]
        return init if is_idle else None
    if name not in _AFFINE or not math.isfinite(number) or number == 0:
        return None
    if name == "shift" and init["type"] in ("orthogonal", "sparse"):
        return None
    if init["type"] == "sparse":
        return init | {"init": _after(init["init"], step)}
    moved = dict(init)
    for key in {"mean", "low", "high", "value", "std", "gain"} & set(init):
        if name != "shift":
            moved[key] = init[key] * number if name == "scale" else init[key] / number
        elif key != "std":
            moved[key] = init[key] + number
        moved[key] = abs(moved[key]) if key in ("std", "gain") else moved[key] + 0.0
    if "low" in moved:
        moved["low"], moved["high"] = sorted((moved["low"], moved["high"]))
    return moved


def _folded(init: Init, users: list[View]) -> tuple[Init, int]:
    """The distribution after the first steps that all users take, and how many those are."""
    count = 0
    for steps in zip(*(user.steps for user in users), strict=False):
        if len(set(steps)) > 1 or (moved := _after(init, steps[0])) is None:
            break
        init, count = moved, count + 1
    left = {name for user in users for name, _ in user.steps[count:]}
    if init["type"] == "uniform" and left - {*_AFFINE, "cast", "clamp"}:
        # JAX's uniform leaves out one end, on which log(1 - u) and floor(n * u) rely.
        eps = float(finfo(users[0].base.dtype).eps)  # type: ignore[no-untyped-call]
        margin = (init["high"] - init["low"]) * eps / 2
        init = init | {"low": init["low"] + margin, "high": init["high"] - margin}
    return init, count


def _sparse(factors: list[Init | None]) -> Init | None:
    for mask, values in (factors, factors[::-1]):
        if mask and values and _is_mask(mask) and values["type"] in _PLAIN:
            return mask | {"init": _after(values, ("scale", mask["init"]["value"]))}
    return None


def _side_by_side(x: Complex) -> Array:
    """A plan's views take the parts of complex numbers as a last axis of 2."""
    pairs = v.stack([x.real, x.imag], len(x.real.shape))
    if isinstance(pairs, View):
        return pairs
    return np.ascontiguousarray(pairs).view(f"c{2 * pairs.itemsize}")[..., 0]


class Writer:
    def __init__(self, values: dict[str, Array | Complex]) -> None:
        arrays = {
            name: _side_by_side(x) if isinstance(x, Complex) else x for name, x in values.items()
        }
        self.complex = {
            name
            for name, array in arrays.items()
            if isinstance(values[name], Complex) and isinstance(array, View)
        }
        self.literal_count = 0
        self.users: dict[Base, list[View]] = collections.defaultdict(list)
        self._made = functools.cache(self._describe)
        for array in arrays.values():
            self._count(array)
        sizes: collections.Counter[str] = collections.Counter()
        for array in arrays.values():
            if "float" in array.dtype.name:
                sizes[array.dtype.name] += math.prod(array.shape)
        self.dtype = max(sizes, key=sizes.__getitem__, default="float32")
        self.owners: dict[Base, str] = {}
        for name, array in arrays.items():
            if isinstance(array, View) and name not in self.complex and self._is_as_made(array):
                self.owners.setdefault(array.base, name)
        self.sources: list[Init] = []
        self.source_counts: collections.Counter[str] = collections.Counter()
        self.tensors = [self._tensor(name, name, array) for name, array in arrays.items()]
        sources = {source["name"]: source for source in self.sources}
        for tensor in self.tensors:  # a plain view leaves its key to the source that it brought
            source = sources.get(f"{tensor['name']}#0")
            if source and tensor["init"].get("source") == source["name"] and "parts" not in tensor:
                source["key"] = tensor["name"]

    def _count(self, array: Array) -> None:
        if not isinstance(array, View):
            return
        base = array.base
        self.users[base].append(array)
        if not isinstance(base, Draw) and len(self.users[base]) == 1:
            for each in base.factors if isinstance(base, Product) else (p for _, p in base.parts):
                self._count(each)

    def _describe(self, base: Base) -> tuple[Init | None, int]:
        """The one initializer that describes a base, if any, and how many steps it has taken in."""
        init: Init | None
        if isinstance(base, Draw):
            init = base.init
        elif isinstance(base, Product):
            init = _sparse([self._alone(each) for each in base.factors])
        else:
            init, *rest = (self._alone(p) if isinstance(p, View) else None for _, p in base.parts)
            if init and (init["type"] == "orthogonal" or any(each != init for each in rest)):
                init = None
        return _folded(init, self.users[base]) if init else (None, 0)

    def _is_as_made(self, view: View) -> bool:
        init, count = self._made(view.base)
        is_in_place = view.is_whole and (init is not None or view.shape == view.base.shape)
        return is_in_place and len(view.steps) == count

    def _alone(self, view: View) -> Init | None:
        """The initializer of numbers that nothing else uses. Their order does not matter."""
        if len(self.users[view.base]) > 1 or view.repeats:
            return None
        init, count = self._made(view.base)
        if init is None or (init["type"] == "orthogonal" and not view.is_whole):
            return None
        # Every draw is made in f32, and then rounded.
        rounding = [("cast", view.dtype.name)] if view.base.dtype.itemsize != 2 else []
        return init if list(view.steps[count:]) in ([], rounding) else None

    def _literal(self, user: str, array: np.ndarray[Any, Any]) -> Init:
        if array.size == 0:
            return {"type": "zeros"}
        if (only := v.only_value(array)) is not None and not only.imag:
            return {"type": "constant", "value": only.real.item()}
        if array.dtype.kind == "c":
            array = np.ascontiguousarray(array).view(array.real.dtype)
        elif array.ndim == 2 and np.count_nonzero(array) == min(array.shape):
            gain = v.only_value(array.diagonal())
            if gain is not None and 0 < gain < math.inf:
                return {"type": "identity", "gain": float(gain)}
        self.literal_count += array.size
        if self.literal_count > MOST_LITERALS:
            cause = "is not random, and takes the plan past 2^24 literal values"
            raise Error(f"cannot plan {user!r}, which {cause}", "too_large")
        return {"type": "data", "values": array.ravel().tolist()}

    def _region(self, user: str, array: Array) -> Init:
        if not isinstance(array, View):
            return self._literal(user, array)
        return self._alone(array) or self._view(user, array)

    def _view(self, user: str, array: View) -> Init:
        base = array.base
        steps = array.steps[self._made(base)[1] :]
        if base not in self.owners:
            self.owners[base] = name = f"{user}#{self.source_counts[user]}"
            self.source_counts[user] += 1
            self.sources.append(self._tensor(name, user, base))
        return {
            "type": "view",
            "source": self.owners[base],
            "offset": array.offset,
            "sizes": list(array.shape),
            "strides": list(array.strides),
            "map": [name if number is None else {name: number} for name, number in steps],
        }

    def _tensor(self, name: str, user: str, what: Array | Base) -> Init:
        tensor: Init = {"name": name, "shape": list(what.shape)}
        if name in self.complex:
            assert isinstance(what, View)
            init = self._alone(what)  # which draws both parts, unless it is a mask
            init = init if init and init["type"] in _PLAIN else self._view(user, what)
            dtype = f"complex{16 * what.dtype.itemsize}"
            return tensor | {"shape": what.shape[:-1], "dtype": dtype, "init": init}
        if what.dtype.name != self.dtype:
            tensor["dtype"] = what.dtype.name
        if isinstance(what, View) and self.owners.get(what.base) == name:
            what = what.base
        if not isinstance(what, Base):
            return tensor | {"init": self._region(user, what)}
        if init := self._made(what)[0]:
            return tensor | {"init": init}
        if not isinstance(what, Join):
            raise Error(
                f"cannot plan {user!r}, which depends on `mul` of two random arrays; a plan has "
                "that only for a mask and a plain draw that are used for nothing else"
            )
        tensor |= {"init": {"type": "zeros"}, "parts": []}
        for at, part in what.parts:
            init = self._region(user, part)
            if part.shape == what.shape and init["type"] != "identity":
                tensor["init"] = init
            else:
                box = ",".join(f"{cut.start}:{cut.stop}" for cut in v.window(at, part.shape))
                tensor["parts"].append({"slice": box, "init": init})
        return tensor
