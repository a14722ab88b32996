"""Measures `samepix.identify` and `samepix.check` on seeded recipes written with other libraries.

The status is 1 if either is right on less than 95% of them, or if check names a wrong cause.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections import Counter

import mistakes
import recipes

import samepix as sp

MIN_FRACTION = 0.95
_PAIRS = 0.3  # the fraction of checks that have two mistakes at once


def measure_identify(count, seed, folder):
    seconds, exact = [], 0
    for index in range(count):
        draw = random.Random(f"identify {seed} {index}")
        recipe, path = recipes.drawn(draw), mistakes.photo_file(draw, folder)
        tensor = recipe(path)
        start = time.perf_counter()
        found = sp.identify(path, tensor)
        seconds.append(time.perf_counter() - start)
        # Verify the claim independently.
        if found.exact and found.pipeline(path).numpy().tobytes() == tensor.tobytes():
            exact += 1
        else:
            print(f"identify missed recipe {index}: {recipe}\n{found}", file=sys.stderr)
    print(
        f"identify: exact on {exact} of {count}; median {statistics.median(seconds):.2f} s, "
        f"slowest {max(seconds):.2f} s"
    )
    return exact >= MIN_FRACTION * count


def _kinds(index, draw):
    first = mistakes.KINDS[index % len(mistakes.KINDS)]
    others = [
        kind for kind in mistakes.KINDS if kind != first and mistakes.go_together({first, kind})
    ]
    return [first, draw.choice(others)] if draw.random() < _PAIRS else [first]


def measure_check(count, seed, folder):
    verdicts, pairs = Counter(), 0
    for index in range(count):
        draw = random.Random(f"check {seed} {index}")
        kinds = _kinds(index, draw)
        pipeline, images, expected = mistakes.planted(kinds, draw, folder)
        report = sp.check(pipeline, images, devices=["cpu"], against=expected)
        named = {cause.kind for cause in report.diagnosis.causes} if report.diagnosis else set()
        verdict = "right" if named == set(kinds) else "wrong" if named - set(kinds) else "missed"
        verdicts[verdict] += 1
        pairs += len(kinds) > 1
        if verdict != "right":
            print(
                f"check {verdict} on case {index}, {kinds}: {pipeline}\n{report}", file=sys.stderr
            )
    print(
        f"check: named just the planted mistakes in {verdicts['right']} of {count} ({pairs} had "
        f"two), left some unexplained in {verdicts['missed']}, named a wrong one in "
        f"{verdicts['wrong']}"
    )
    return verdicts["right"] >= MIN_FRACTION * count and not verdicts["wrong"]


def main():
    parts = {"identify": measure_identify, "check": measure_check}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--recipes", type=int, default=280, help="for each of the two")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chosen = [parts[options.only]] if options.only else parts.values()
        passed = [measure(options.recipes, options.seed, folder) for measure in chosen]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
