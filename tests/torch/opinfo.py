"""Surveys the converters on PyTorch's own samples: `python -m tests.torch.opinfo --help`."""

import argparse
import json
import logging
import sys
import time
from collections import Counter
from pathlib import Path

from tests.torch.samples import DTYPES, ERRORS, GROUPS, cases_of, core_infos
from tests.torch.verdicts import error_verdict, verdicts

_PER_PROGRAM = 24


def surveyed(info, groups, cap):
    """A record for each group: how many samples got each verdict, and the reasons."""
    start = time.process_time()
    # In order, samples that need the same kernel share a program, which compiles it once.
    cases = [case for group in groups if group in DTYPES for case in sorted(cases_of(info, group, cap), key=str)]
    results = [result for i in range(0, len(cases), _PER_PROGRAM) for result in verdicts(cases[i : i + _PER_PROGRAM])]
    errors = cases_of(info, ERRORS, cap) if ERRORS in groups else []
    pairs = list(zip(cases + errors, results + [error_verdict(case) for case in errors], strict=True))
    for group in groups:
        own = [result for case, result in pairs if case.group == group]
        yield {
            "key": [info.full_name, group, cap],
            "counts": Counter(verdict for verdict, _ in own),
            "reasons": [f"{verdict}: {reason}" for verdict, reason in own if reason],
            "seconds": (time.process_time() - start) / len(groups),
        }


def survey(infos, groups, cap, log, again):
    """The log keeps each finished entry, so that a survey can be stopped and taken up again."""
    records = {tuple(record["key"]): record for record in map(json.loads, log.read_text().splitlines())}
    for info in infos:
        left = [group for group in groups if info.name in again or (info.full_name, group, cap) not in records]
        for record in surveyed(info, left, cap):
            records[tuple(record["key"])] = record
            with log.open("a") as file:
                print(json.dumps(record), file=file)
    return {group: [records[info.full_name, group, cap] for info in infos] for group in groups}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="where results are kept; entries that it holds are not run again")
    parser.add_argument("--cap", type=int, default=sys.maxsize, help="the most samples for each entry and group")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--again", nargs="+", default=(), metavar="OP", help="run these even if the log holds them")
    options, infos = parser.parse_args(), core_infos()
    options.log.touch()
    logging.disable(logging.ERROR)  # PyTorch logs a traceback for each sample that it refuses
    failures = seconds = 0
    for group, records in survey(infos, options.groups, options.cap, options.log, options.again).items():
        counts = sum((Counter(record["counts"]) for record in records), Counter())
        print(*(reason + "\n" for record in records for reason in record["reasons"]), sep="", end="")
        print(f"{group}: {counts.total()} samples, {dict(counts)}")
        seconds += sum(record["seconds"] for record in records)
        failures += counts["wrong"] + counts["crashed"]
    print(f"{seconds:.0f} CPU seconds")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
