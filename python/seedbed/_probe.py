"""Probing and calibrating a layout, as seedbed_probe.h declares it."""

from __future__ import annotations

import ctypes
import enum
import io
import json
import os
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _library as c
from ._plan import _whole_number, checked_seed, checked_threads
from ._source import Source, layout_text

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    Batch = ArrayLike | os.PathLike[str]


class _Options(ctypes.Structure):
    _fields_ = (
        ("version", c_uint),
        ("seed", POINTER(c_uint64)),
        ("mode", c_char_p),
        ("batch_size", c_uint64),
        ("batch", c_char_p),
        ("batch_length", c_size_t),
        ("threads", c_uint),
        ("cancel", POINTER(c.Cancel)),
        ("most_bytes", c_uint64),
        ("admit", c_void_p),
        ("context", c_void_p),
    )


_probe = c.fallible("sb_probe", c_void_p, c_char_p, c_size_t, POINTER(_Options))
_calibrate = c.fallible("sb_calibrate", c_void_p, c_char_p, c_size_t, POINTER(_Options))
_report_parse = c.fallible("sb_report_parse", c_void_p, c_char_p, c_size_t)
_report_json = c.fallible("sb_report_json", c_void_p, c_void_p)
_report_free = c.plain("sb_report_free", None, c_void_p)


class Use(enum.IntEnum):
    """sb_calibration_use"""

    WEIGHT, NORM, BIAS, OUTPUT_BIAS, RECURRENT, TIED_TABLE, ADDED_TABLE, LOGITS = range(8)


class _CalibrationEvidence(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_double)
        for name in (
            *("rms", "std", "fan_in", "variance", "covariance", "rest_variance"),
            *("signal", "loss", "classes"),
        )
    )


_scale = c.plain(
    "sb_calibration_scale", ctypes.c_double, ctypes.c_int, POINTER(_CalibrationEvidence)
)


def calibration_scale(use: Use, **evidence: float) -> float:
    return float(_scale(use, _CalibrationEvidence(**evidence)))


class Report(dict[str, Any]):
    """The JSON that `seedbed probe --json` prints. As a string it is the findings."""

    @property
    def layers(self) -> list[dict[str, Any]]:
        return list(self["layers"])

    @property
    def findings(self) -> list[dict[str, Any]]:
        return list(self["findings"])

    def __str__(self) -> str:
        form = "{code} at {layer!r}\n  cause:  {cause}\n  change: {change}"
        return "\n".join(map(form.format_map, self.findings)) or "No findings."


def _report_from(make: Callable[..., None], *arguments: Any) -> Report:
    report, text = c_void_p(), c_void_p()
    try:
        make(ctypes.byref(report), *arguments)
        _report_json(ctypes.byref(text), report)
    finally:
        _report_free(report)
    return Report(json.loads(c.take_text(text)))


def diagnose(measured: dict[str, Any]) -> Report:
    """The report, with findings, on rows that were measured elsewhere."""
    text = json.dumps(measured, allow_nan=False).encode()
    return _report_from(_report_parse, text, len(text))


def _npy_bytes(batch: Batch) -> bytes:
    if isinstance(batch, str | os.PathLike):
        return Path(batch).expanduser().read_bytes()
    import numpy as np  # slow, and seldom needed

    file = io.BytesIO()
    np.save(file, np.asarray(batch), allow_pickle=False)
    return file.getvalue()


def _options(
    batch: Batch | None, seed: int | None, mode: str, batch_size: int | None, threads: int | None
) -> _Options:
    options = _Options(version=1, mode=c.c_string(mode), threads=checked_threads(threads))
    if seed is not None:
        options.seed = ctypes.pointer(c_uint64(checked_seed(seed)))
    if batch_size == 0:
        raise c.Error("batch_size: expected at least 1 sample")
    options.batch_size = _whole_number(batch_size or 0, "batch_size", 2**63)
    if batch is not None:
        options.batch = npy = _npy_bytes(batch)
        options.batch_length = len(npy)
    return options


def probe(
    layout: Source,
    batch: Batch | None = None,
    *,
    seed: int | None = None,
    mode: str = "train",
    batch_size: int | None = None,
    threads: int | None = None,
) -> Report:
    """Runs a batch forward and backward through a layout, and says whether it will train.

    `batch` is an array or the path of a .npy file. Without it, seeded normal samples are used.
    """
    options = _options(batch, seed, mode, batch_size, threads)
    text = layout_text(layout)
    return _report_from(_probe, text, len(text), options)


def calibrate(
    layout: Source,
    batch: Batch | None = None,
    *,
    seed: int | None = None,
    mode: str = "train",
    batch_size: int | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """The layout with scales written in, which give each layer with weights outputs of std 1."""
    out, options = c_void_p(), _options(batch, seed, mode, batch_size, threads)
    text = layout_text(layout)
    _calibrate(ctypes.byref(out), text, len(text), options)
    return dict(json.loads(c.take_text(out)))
