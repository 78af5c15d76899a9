"""Time and peak memory of `prepare text` at two sizes, and of opening a corpus of the paper's size.

Each figure is of a fresh process. Peak memory is that of its largest process, workers included.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from random import Random

import numpy as np

from uvlp import folders
from uvlp.data.table import table_files

BLOCK = 100_000
# A child's ru_maxrss starts at its parent's size, so the child reads its own peak from /proc.
_REPORT = """
import json, resource
own, workers = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
print(json.dumps({"cpu_seconds": round(sum(own[:2]) + sum(workers[:2]), 2),
                  "peak_rss_mb": max(peak, workers.ru_maxrss) // 1024}))
"""
_PREPARE = "from uvlp.cli.main import main; main()"
_OPEN = """
import pathlib, sys
from uvlp.data.corpus import Corpus
corpus = Corpus(pathlib.Path(sys.argv[1]))
assert all(corpus[n] for n in range(0, len(corpus), len(corpus) // 100 + 1))
"""


def _measured(program: str, *arguments: object) -> dict[str, float]:
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", program + _REPORT, *map(str, arguments)]
    )
    return {"seconds": round(time.perf_counter() - start, 2), **json.loads(output.splitlines()[-1])}


def _captions() -> list[str]:
    rng = Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 7))) for _ in range(5000)]
    return [" ".join(rng.choices(words, k=rng.randint(5, 15))) for _ in range(BLOCK)]


def _write_text(path: Path, captions: list[str], count: int) -> None:
    """Every tenth line repeats an earlier one."""
    with path.open("w") as file:
        numbers = (n // 20 * 10 + 1 if n % 10 == 0 else n for n in range(count))
        file.writelines(f"{captions[n % BLOCK]} {n}\n" for n in numbers)


def _write_corpus(out: Path, captions: list[str], count: int) -> None:
    rows = [caption.encode() for caption in captions]
    entries = np.zeros(BLOCK, [("start", "<u8"), ("length", "<u4"), ("crc", "<u4")])
    entries["length"], entries["crc"] = list(map(len, rows)), list(map(zlib.crc32, rows))
    entries["start"] = entries["length"].cumsum() - entries["length"]
    block = b"".join(rows)
    with folders.writing(out, "corpus") as folder:
        rows_path, index_path = map(folder.joinpath, table_files("sentences"))
        with rows_path.open("wb") as rows_file, index_path.open("wb") as index_file:
            for _ in range(count // BLOCK):
                index_file.write(entries.tobytes())
                entries["start"] += rows_file.write(block)
        folders.seal(folder, "corpus", {"skipped": {}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=400_000, help="of the smaller input")
    parser.add_argument("--sentences", type=int, default=70_000_000, help="of the opened corpus")
    options, captions, results = parser.parse_args(), _captions(), {}
    with tempfile.TemporaryDirectory() as scratch:
        text, out = Path(scratch, "text.txt"), Path(scratch, "corpus")
        for count in (options.lines, 10 * options.lines):
            _write_text(text, captions, count)
            for flags in ([], ["--drop-duplicates"]):
                name = " ".join([f"prepare {count} lines", *flags])
                results[name] = _measured(_PREPARE, "prepare", "text", text, "--out", out, *flags)
        _write_corpus(out, captions, options.sentences)
        results[f"open {options.sentences} sentences"] = _measured(_OPEN, out)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
