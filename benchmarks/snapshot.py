"""Record the generated code of the benchmark models and ops, or compare it with a record.

    python snapshot.py record FOLDER [NAME ...] [--targets avx2 avx512 aarch64]
    python snapshot.py compare FOLDER [NAME ...]

Record before a change that should alter no kernel, and compare after it. A snapshot holds the graph, and each kernel's
workload key, knobs, loop nest and LLVM text. A NAME is a case of race_ops.py, a model that setup_peers.sh made, or the
folder of any Paddle model. The default is every case and every model.
"""

import argparse
import difflib
import itertools
import multiprocessing
import sys
from collections.abc import Iterator
from pathlib import Path

from race_ops import BENCH, CASES, Ids

from cinn_py import NetBuilder, inspect, load_paddle_model
from cinn_py.graph.program import Program

TARGETS = ["avx2", "avx512", "aarch64"]
LINES_SHOWN = 12


def program_of(name: str) -> tuple[Program, list[object] | None]:
    if name not in CASES:
        return load_paddle_model(BENCH / "models" / name), None
    builder = NetBuilder(name)
    types = [("int64", x.shape) if isinstance(x, Ids) else ("float32", x) for x in CASES[name].inputs]
    output = CASES[name].ours(builder, *(builder.create_input(*spec, f"in{i}") for i, spec in enumerate(types)))
    return builder.build(), [output]


def sections(name: str, target: str) -> Iterator[str]:
    inspection = inspect(*program_of(name), target=target)
    yield inspection.graph
    for key, kernel in {kernel.key: kernel for kernel in inspection.kernels}.items():
        yield from (f"==== {kernel.name} {key} {dict(kernel.options)}", kernel.loops, kernel.llvm)


def snapshot(name: str, target: str) -> str:
    return "\n".join(sections(name, target))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--jobs", type=int, help="processes; default: one for each core")
    args = parser.parse_args()
    names = args.names or [*sorted(folder.name for folder in (BENCH / "models").iterdir()), *CASES]
    jobs, changed = list(itertools.product(names, args.targets)), 0
    args.folder.mkdir(parents=True, exist_ok=True)
    # Each job gets a new process, since terms are printed in the order in which the process first made them.
    with multiprocessing.get_context("fork").Pool(args.jobs, maxtasksperchild=1) as pool:
        for (name, target), text in zip(jobs, pool.starmap(snapshot, jobs, chunksize=1), strict=True):
            path = args.folder / f"{Path(name).name}.{target}.txt"
            if args.action == "record":
                path.write_text(text)
            elif text != (recorded := path.read_text()):
                changed += 1
                path.with_suffix(".new").write_text(text)
                difference = difflib.unified_diff(recorded.splitlines(), text.splitlines(), n=0, lineterm="")
                print(f"{path} differs from {path.with_suffix('.new').name}:")
                print(*itertools.islice(difference, 2, LINES_SHOWN), sep="\n")
    print(f"{len(jobs)} recorded" if args.action == "record" else f"{changed} of {len(jobs)} changed")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
