"""Core ATen is covered, and a seeded subset of PyTorch's samples for it matches."""

import random

from cinn_py.frontend.torch.registry import find_converter
from docs import generate_aten_coverage
from tests.torch.samples import DTYPES, ERRORS, cases_of, core_infos
from tests.torch.verdicts import error_verdict, verdicts


def test_every_core_op_has_a_converter():
    assert len(ops := generate_aten_coverage.core_ops()) >= 193
    assert [op for op in ops if not find_converter(op)] == []


def test_the_coverage_page_is_current():
    written = generate_aten_coverage.PAGE.read_text(encoding="utf-8")
    assert written == generate_aten_coverage.page(), "run `python -m docs.generate_aten_coverage`"


def test_samples_match_or_are_refused():
    draw = random.Random(0)
    cases = [case for info in draw.sample(core_infos(), 40) for case in cases_of(info, draw.choice(DTYPES), 1)]
    results = verdicts(cases)
    assert [reason for verdict, reason in results if verdict not in ("matches", "matches float32", "refused")] == []
    assert sum(verdict != "refused" for verdict, _ in results) >= 0.95 * len(cases)


def test_samples_that_eager_mode_refuses_raise():
    cases = [case for info in core_infos() for case in cases_of(info, ERRORS, 2)]
    results = [error_verdict(case) for case in random.Random(0).sample(cases, 12)]
    assert [reason for verdict, reason in results if "raises" not in verdict] == []
