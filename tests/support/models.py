"""Models that every engine runs."""

from tests.support.graphs import graph


def negation(result="N, 3, H, W"):
    return graph(f"(float[N, 3, H, W] x) => (float[{result}] y) {{ d = Add(x, x) y = Sub(x, d) }}")
