"""Picks the command, and turns the ways that it can end into messages and exit codes."""

import atexit
import gc
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from importlib import import_module

from uvlp.errors import STOPPED_EARLY, Stopped, UserError

COMMANDS = {  # name: (module, what it does)
    "demo": ("training", "the whole path on generated scenes, in a few minutes"),
    "doctor": ("doctor", "check this machine, and say how to cure what fails"),
    "shapes": ("data", "generate scenes of coloured shapes, with boxes and sentences"),
    "detect": ("detection", "label pictures with a detector, or extract region features"),
    "prepare images": ("images", "pictures and their boxes to a store"),
    "prepare text": ("text", "text files to a corpus"),
    "prepare task": ("tasks", "a task's data set to a store, ahead of fine-tuning"),
    "inspect": ("pictures", "draw a store's samples as the model gets them"),
    "dictionary": ("regions", "learn WFH's dictionary from a store's region features"),
    "expressions": ("data", "list what REM would be taught about a file of boxes"),
    "verify": ("data", "check every byte of a store, corpus, checkpoint or export"),
    "pretrain": ("training", "pre-train; the same command again resumes"),
    "finetune": ("tasks", "fine-tune for a task; the same command again resumes"),
    "evaluate": ("tasks", "score a model on a task"),
    "ablate": ("tasks", "run a table of ablations from either paper"),
    "profile": ("training", "measure speed and memory, and say where the time goes"),
    "fetch": ("training", "download a recipe's weights, for nodes with no network"),
    "export": ("models", "copy a run's model to a folder of its own"),
    "ground": ("models", "point at what a phrase describes"),
    "predict": ("models", "answer with a fine-tuned model"),
    "explain": ("pictures", "draw the patches that each word attends to"),
    "tsne": ("regions", "draw WFH's text, region and hallucinated features"),
}
INTERRUPTED = 130


def _usage() -> str:
    lines = [f"  {name:16}{summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(["usage: uvlp COMMAND [--help]", "", *lines])


def _call(command: Callable[..., None], prog: str, arguments: list[str]) -> None:
    """A command takes either its flags, or a recipe and a dataclass of options."""
    import tyro

    if options := command.__annotations__.get("options"):
        from uvlp.cli.recipes import parse, parse_for_model

        takes_a_model = "model" in command.__annotations__
        command(*(parse_for_model if takes_a_model else parse)(options, prog, arguments))
    else:
        tyro.cli(command, prog=prog, args=arguments)


def _dispatch(arguments: list[str]) -> None:
    for name, (module, _) in COMMANDS.items():
        words = name.split()
        if arguments[: len(words)] == words:
            command = getattr(import_module(f"uvlp.cli.{module}"), "_".join(words))
            _call(command, f"uvlp {name}", arguments[len(words) :])
            return
    if arguments == ["--version"]:
        from importlib.metadata import version

        print(version("uvlp"))
        return
    if arguments and not {"-h", "--help"} & set(arguments):
        raise UserError(f"no command `{' '.join(arguments[:2])}`\n{_usage()}")
    print(_usage())


def _fail(message: str, code: int) -> None:
    # Ranks that fail together all know why. The others wait, or the launcher could kill the
    # first rank before it has spoken; a failure that is theirs alone is then still heard.
    if os.environ.get("RANK", "0") != "0":
        time.sleep(3)
    print(message, file=sys.stderr, flush=True)
    sys.exit(code)


def main(arguments: Sequence[str] | None = None) -> None:
    given = sys.argv[1:] if arguments is None else arguments
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its threads do not survive a fork
    # The libraries make a million objects that live for ever. Searching them for garbage, over and
    # over as they load and again at exit, takes four seconds.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    try:
        # DeepSpeed's launcher adds --local_rank, and its users add --deepspeed out of habit.
        _dispatch(
            [
                word
                for word in given
                if not word.startswith("--local_rank=") and word != "--deepspeed"
            ]
        )
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, OSError) as error:
        _fail(f"uvlp: {error}", 1)
    except ImportError as error:
        _fail(f"uvlp: a library does not load ({error}); `uvlp doctor` says how to cure that", 1)
    except sqlite3.OperationalError as error:
        _fail(f"uvlp: cannot keep a working table ({error}); set TMPDIR to a disk with room", 1)
    except BrokenExecutor:
        _fail("uvlp: a worker was killed, perhaps for lack of memory; free some and run again", 1)
    except Stopped as stop:
        _fail(str(stop), STOPPED_EARLY)
    except KeyboardInterrupt:
        _fail("uvlp: interrupted", INTERRUPTED)
