"""Runs the code of a fix as it is printed."""

import re
import textwrap

import pytest

from tb_opgraph.analysis.diagnosis.advice import Setup
from tb_opgraph.model.capture import OptimizerNote

HALVES = "bfloat16", "float16"


def blocks_of(fix):
    return [textwrap.dedent(each) for each in re.findall(r"(?:^ {4}.*\n?)+", fix, re.MULTILINE)]


def apply(fix, **names):
    """Runs its first block with only the user's own variables, and returns them afterwards."""
    exec(blocks_of(fix)[0], names)
    return names


def finding_of(snapshot, code):
    return next((each for each in snapshot.findings if each.code == code), None)


def printed_code(advice, memory_advice):
    """Each block of code in a framework's fixes, once, as a test parameter."""
    setups = [Setup(optimizers=[OptimizerNote("SGD")], half=half) for half in HALVES]
    texts = [
        (code, fix.for_job(setup))
        for code, fixes in advice.fixes.items()
        for fix in fixes
        for setup in setups
    ]
    texts += advice.other_fixes.items()
    texts += [("recompute", memory_advice.recompute), ("half", memory_advice.half_precision)]
    # The lines that start a capture are run by the capture's own tests.
    found = {b: code for code, text in texts for b in blocks_of(text) if "tb_opgraph." not in b}
    return [pytest.param(block, id=code) for block, code in found.items()]
