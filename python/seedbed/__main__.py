"""`python -m seedbed trace`, which `seedbed trace` becomes."""

import argparse
import atexit
import contextlib
import gc
import os
import signal
import sys
from pathlib import Path

from ._library import Error, listed
from ._plan import Plan, checked_seed

_NEEDED = ("torch", "transformers", "diffusers")
_FAILURES = ("no_memory", "no_space", "io_error")  # the other codes are bad input


def parser() -> argparse.ArgumentParser:
    """With the options that cli/options.c has for `trace`."""
    whole = argparse.ArgumentParser(
        "python -m seedbed", description="The other commands are in the program seedbed."
    )
    trace = whole.add_subparsers(required=True, dest="command").add_parser(
        "trace", help="Make a plan from a model's config or its Python code", allow_abbrev=False
    )
    add = trace.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="a config.json, a model's folder or Hub name, or module:function",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        default="-",
        help="where to write the plan (default: standard output)",
    )
    add("--seed", metavar="N", type=int, default=0, help="the plan's own seed (default: 0)")
    add(
        "--class",
        metavar="NAME",
        dest="class_name",
        help="the class to build (default: the config's architectures)",
    )
    add(
        "--trust-remote-code",
        action="store_true",
        help="run the Python code that comes with the config",
    )
    add("--force", action="store_true", help="replace a file that is not a plan")
    return whole


def _say(text: str) -> None:
    """Names come from files, which must not be able to steer a terminal."""
    shown = (each if each.isprintable() else ascii(each)[1:-1] for each in " ".join(text.split()))
    print("seedbed:", "".join(shown), file=sys.stderr)


def _check_output(path: Path, force: bool) -> None:
    """Before the trace, which can be slow."""
    if path.is_dir() or not path.parent.is_dir():
        raise Error(f"cannot write {str(path)!r}: expected a file in a folder that exists")
    if path.suffix == ".safetensors":
        raise Error("trace writes a plan, such as plan.json, from which generate makes the weights")
    if not force and path.is_file() and path.stat().st_size:
        try:
            Plan(path)
        except Error:
            raise Error(f"{str(path)!r} is not a plan; give --force to replace it") from None


def _trace(arguments: argparse.Namespace) -> None:
    seed = checked_seed(arguments.seed)
    output = None if arguments.output == "-" else Path(os.path.expanduser(arguments.output))  # noqa: PTH111
    if output:
        _check_output(output, arguments.force)
    with contextlib.redirect_stdout(sys.stderr):  # what a constructor prints is not the plan
        from .torch._saving import trace_as_saved
        from .torch._sources import constructor

        make = constructor(arguments.source, arguments.class_name, arguments.trust_remote_code)
        gc.freeze()  # or each collection would walk every module that has been imported
        atexit.register(gc.unfreeze)  # or extension modules report leaks
        plan, class_name = trace_as_saved(make, seed)
    if output:
        plan.save(output)
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        sys.stdout.buffer.write(plan.text.encode())
        sys.stdout.flush()

    info = plan._info
    _say(f"{class_name}: {info.tensor_count} tensors, {info.element_count} elements, {plan.dtype}")
    suspects = plan.tensors if '"computed":' in plan.text else {}  # asking each is slow
    if bound := [name for name, each in suspects.items() if plan._is_computed(each.number)]:
        _say(
            f"the constructor computes {listed(bound, 3)} from random numbers, so this plan holds "
            f"for seed {seed} only; trace again with --seed for another"
        )


def main(words: list[str] | None = None) -> int:
    """Returns the exit status. What a user's own function raises is left to give its traceback."""
    arguments = parser().parse_args(words)
    try:
        _trace(arguments)
    except Error as error:
        _say(str(error))
        return 1 if error.code in _FAILURES else 2
    except ModuleNotFoundError as error:
        if error.name not in _NEEDED:
            raise
        _say(f"this needs {error.name}, which {sys.executable} lacks: pip install {error.name}")
        return 1
    except OSError as error:
        _say(str(error))
        return 1
    return 0


if __name__ == "__main__":
    # `-m` puts the working folder first, where a downloaded model may have a torch.py.
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]
    sys.exit(main())
