"""How long the tests of this folder run: briefly, or at length if SAMEPIX_SOAK is set."""

import os

SOAK = bool(os.environ.get("SAMEPIX_SOAK"))


def scaled(brief, soak):
    return soak if SOAK else brief
