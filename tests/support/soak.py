"""The length of the stress tests: brief by default, and long if SAMEPIX_SOAK is set."""

import os

SOAK = bool(os.environ.get("SAMEPIX_SOAK"))


def scaled(brief, soak):
    return soak if SOAK else brief
