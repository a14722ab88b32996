"""Inverses and homographies in OpenCV's order of operations, as a last bit can move a sample."""

from collections.abc import Sequence

from samepix.core.symbolic import float32, where

Matrix = tuple[float, ...]  # row-major: 6 entries if affine, or else 9
Points = Sequence[Sequence[float]]

# A determinant this much smaller than its terms is only their rounding error.
_CANCELLED = 2.0**-50


def inverse(matrix: Matrix) -> Matrix | None:
    """Return the inverse, or None if the matrix is singular or its inverse overflows float32."""
    result = _affine_inverse(matrix) if len(matrix) == 6 else _perspective_inverse(matrix)
    return result if result and all(abs(entry) <= 3.4e38 for entry in result) else None


def _affine_inverse(matrix: Matrix) -> Matrix | None:
    a, b, c, d, e, f = matrix
    determinant = a * e - b * d
    if abs(determinant) <= _CANCELLED * (abs(a * e) + abs(b * d)):
        return None
    scale = 1 / determinant
    a, b, d, e = e * scale, b * -scale, d * -scale, a * scale
    return a, b, -a * c - b * f, d, e, -d * c - e * f


def _perspective_inverse(matrix: Matrix) -> Matrix | None:
    a, b, c, d, e, f, g, h, i = matrix
    determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    terms = a * e * i, a * f * h, b * d * i, b * f * g, c * d * h, c * e * g
    if abs(determinant) <= _CANCELLED * sum(map(abs, terms)):
        return None
    scale = 1 / determinant
    cofactors = (
        *(e * i - f * h, c * h - b * i, b * f - c * e),
        *(f * g - d * i, a * i - c * g, c * d - a * f),
        *(d * h - e * g, b * g - a * h, a * e - b * d),
    )
    return tuple([cofactor * scale for cofactor in cofactors])


def homography(source: Points, target: Points) -> Matrix | None:
    """Return ``cv2.getPerspectiveTransform`` of four float32 point pairs, or None if singular."""
    across, down = [], []
    for (x, y), (u, v) in zip(source, target, strict=True):
        xu, yu, xv, yv = map(float32, (-x * u, -y * u, -x * v, -y * v))
        across.append((x, y, 1.0, 0.0, 0.0, 0.0, xu, yu, u))
        down.append((0.0, 0.0, 0.0, x, y, 1.0, xv, yv, v))
    solution = _solved([*across, *down])
    return None if solution is None else (*solution, 1.0)


def _solved(rows: list[tuple[float, ...]]) -> list[float] | None:
    """Solve by Gaussian elimination with partial pivoting. A row ends in its right-hand side."""
    pivots = []
    while rows:
        pivot, rows = _pivoted(rows)
        if abs(pivot[0]) < 100 * 2.0**-52:
            return None
        pivots.append(pivot)
        reciprocal = -1 / pivot[0]
        factors = [row[0] * reciprocal for row in rows]
        rows = [
            tuple([own + factor * other for own, other in zip(row[1:], pivot[1:], strict=True)])
            for row, factor in zip(rows, factors, strict=True)
        ]
    solution: list[float] = []
    for first, *later, total in reversed(pivots):
        for entry, known in zip(later, solution, strict=True):
            total -= entry * known
        solution.insert(0, total / first)
    return solution


def _pivoted(rows: list[tuple[float, ...]]) -> tuple[tuple[float, ...], list[tuple[float, ...]]]:
    """Return the pivot row, and the other rows after the pivot has been swapped to the top."""
    position, pivot = 0, rows[0]
    for index, row in enumerate(rows[1:], 1):
        position, pivot = where(abs(row[0]) > abs(pivot[0]), (index, row), (position, pivot))
    return pivot, [where(position == index, rows[0], row) for index, row in enumerate(rows[1:], 1)]
