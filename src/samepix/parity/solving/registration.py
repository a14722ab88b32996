"""Image registration: measures which part of an image a tensor shows, to a fraction of a pixel.

Likely windows are scored on thumbnails, and the best are refined by Gauss-Newton steps from coarse
to fine. Colours are regressed out, so channel order, gray and normalisation do not matter.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import PIL.Image

from samepix.core.dtypes import Array
from samepix.core.geometry import Rect, Size, round_up
from samepix.parity.solving.pixels import clear_of_padding, unpadded

_BILINEAR = PIL.Image.Resampling.BILINEAR
_LEVELS = (24, 48, 96, 192)  # the sides of the thumbnails that refinement goes through
_MAX_STEPS = 8  # on each level
_CONVERGED = 0.01  # a step this small, in thumbnail pixels, ends a level
_MAX_MISFIT = 0.5  # the unexplained fraction of the contrast at which refinement gives up
_MARGIN = 0.1  # how far outside the image a window may reach, as a fraction of its side
_MIN_SIDE = 6  # smaller tensors cannot be located
_ZOOMS = [0.94**step for step in range(12)]
_TEMPLATE = 20  # the side of the tensor's thumbnail in the exhaustive search
# Sides of the image's thumbnail in that search. They give windows down to a sixth of the image on
# each axis independently, and down to a twentieth for windows that keep their aspect ratio.
_SWEPT = sorted({round(_TEMPLATE * 1.07**step) for step in range(45)})
_FREELY_SWEPT = 6 * _TEMPLATE
_MAX_DISTORTION = math.log(1.5)


class Interval(NamedTuple):
    """A range on one axis of the image, in pixels."""

    start: float
    length: float

    def part(self, start: float, length: float, of: float) -> "Interval":
        """Divide this interval into ``of`` steps, and return the interval of some of them."""
        return Interval(self.start + self.length * start / of, self.length * length / of)


Window = tuple[Interval, Interval]  # rows and columns


class Located(NamedTuple):
    """``rect`` of the tensor shows ``window`` of the image."""

    rect: Rect
    window: Window
    misfit: float  # the fraction of the tensor's contrast that this leaves unexplained


class Locator:
    """Locates one tensor in one image, both HWC."""

    def __init__(self, image: Array, tensor: Array) -> None:
        self._size: Size = image.shape[0], image.shape[1]
        self._canvas: Size = tensor.shape[0], tensor.shape[1]
        self._image = _as_picture(image)
        self._reductions: dict[Size, tuple[PIL.Image.Image, Size]] = {}
        self._content = unpadded(tensor)
        self._rect = clear_of_padding(self._content, self._canvas)
        self._tensor = PIL.Image.fromarray(_brightness(tensor[self._rect.slices]))
        self._thumbnails: dict[int, Array] = {}

    def usual(self) -> Located | None:
        """Return the best match that starts from a stretch, a centre crop or a letterbox."""
        return self._best(self._usual_windows(), 2)

    def anywhere(self) -> Located | None:
        """Return the best match that starts from any crop."""
        return self._best(self._swept_windows(), 6)

    def _best(self, windows: Iterable[Window], count: int) -> Located | None:
        if min(self._rect.size) < _MIN_SIDE:
            return None
        ranked = sorted(windows, key=lambda window: self._step(window, _LEVELS[0])[0])
        found = filter(None, map(self._refined, ranked[:count]))
        return min(found, key=lambda located: located.misfit, default=None)

    def _usual_windows(self) -> Iterator[Window]:
        (height, width), (down, across) = self._size, self._canvas
        ratios = height / down, width / across
        covering, fitting = ((down * ratio, across * ratio) for ratio in sorted(ratios))
        windows = [(Interval(0, fitting[0]), Interval(0, fitting[1])), self._centred(fitting, 1)]
        windows += [self._centred(size, zoom) for zoom in _ZOOMS for size in (self._size, covering)]
        rect, content = self._rect, self._content
        for rows, columns in windows:
            rows = rows.part(rect.top, rect.height, down)
            yield rows, columns.part(rect.left, rect.width, across)
        if content.size != self._canvas:
            yield (
                Interval(0, height).part(rect.top - content.top, rect.height, content.height),
                Interval(0, width).part(rect.left - content.left, rect.width, content.width),
            )

    def _centred(self, size: tuple[float, float], zoom: float) -> Window:
        rows, columns = (
            Interval((whole - side * zoom) / 2, side * zoom)
            for whole, side in zip(self._size, size, strict=True)
        )
        return rows, columns

    def _swept_windows(self) -> Iterator[Window]:
        """Yield where the tensor's thumbnail correlates best with the image's, at every scale."""
        height, width = self._size
        small = min(height, 2 * _SWEPT[-1]), min(width, 2 * _SWEPT[-1])
        whole = self._view((Interval(0, height), Interval(0, width)), small)
        assert whole is not None
        image = PIL.Image.fromarray(_brightness(whole))
        coarse = image.resize([min(side, 2 * _FREELY_SWEPT) for side in image.size], _BILINEAR)
        template = np.asarray(self._tensor.resize((_TEMPLATE, _TEMPLATE), _BILINEAR))
        peaks = []
        for down, across in self._swept_sizes():
            source = coarse if max(down, across) <= _FREELY_SWEPT else image
            thumbnail = np.asarray(source.resize((across, down), _BILINEAR))
            score, top, left = _best_correlation(thumbnail, template)
            rows = Interval(0, height).part(top, _TEMPLATE, down)
            peaks.append((score, (rows, Interval(0, width).part(left, _TEMPLATE, across))))
        yield from (window for _, window in sorted(peaks, reverse=True)[:24])

    def _swept_sizes(self) -> Iterator[Size]:
        square_pixels = self._size[1] / self._size[0] * self._rect.height / self._rect.width
        for down in _SWEPT:
            for across in _SWEPT:
                distortion = abs(math.log(across / down / square_pixels))
                stretch = abs(math.log(across / down))
                free = max(down, across) <= _FREELY_SWEPT
                if distortion < 0.04 or (free and min(distortion, stretch) < _MAX_DISTORTION):
                    yield down, across

    def _refined(self, window: Window) -> Located | None:
        misfit = math.inf
        for level in _LEVELS:
            for _ in range(_MAX_STEPS):
                misfit, window, moved = self._step(window, level)
                if moved < _CONVERGED:
                    break
            if not misfit < _MAX_MISFIT:
                return None
            if level >= max(self._rect.size):
                break
        return Located(self._rect, window, misfit)

    def _step(self, window: Window, level: int) -> tuple[float, Window, float]:
        """Return the window's misfit, a better window, and how far it moved."""
        size = min(level, self._rect.height), min(level, self._rect.width)
        view = self._view(window, size)
        if view is None:
            return math.inf, window, 0.0
        if level not in self._thumbnails:
            self._thumbnails[level] = _smoothed(
                np.asarray(self._tensor.resize(size[::-1], _BILINEAR), np.float64)
            )
        wanted = self._thumbnails[level]
        colors = [np.ones_like(wanted), *map(_smoothed, np.moveaxis(view, 2, 0))]
        model = sum(w * color for w, color in zip(_weights(colors, wanted), colors, strict=True))
        misfit = float(np.std(wanted - model) / (np.std(wanted) or math.nan))
        if not math.isfinite(misfit):
            return math.inf, window, 0.0
        down, across = np.gradient((model + wanted) / 2)
        rows, columns = (np.arange(1.5, side - 1) / side for side in size)
        motions = [down, down * rows[:, None], across, across * columns]
        top, taller, left, wider = np.clip(_weights([*colors, *motions], wanted)[-4:], -2, 2)
        better = (
            window[0].part(top, size[0] + taller, size[0]),
            window[1].part(left, size[1] + wider, size[1]),
        )
        return misfit, better, max(map(abs, (top, top + taller, left, left + wider)))

    def _view(self, window: Window, size: Size) -> Array | None:
        """Return the window at this size, or None if it reaches too far outside the image."""
        rows, columns = window
        down, across = (
            1 << max(math.floor(math.log2(span.length / side / 2)), 0)
            for span, side in zip(window, size, strict=True)
        )
        image, (above, beside) = self._reduced(down, across)
        top, left = rows.start / down + above, columns.start / across + beside
        bottom, right = top + rows.length / down, left + columns.length / across
        if min(top, left) < 0 or bottom > image.height or right > image.width:
            return None
        view = image.resize(size[::-1], _BILINEAR, box=(left, top, right, bottom))
        return np.atleast_3d(np.asarray(view, np.float64))

    def _reduced(self, down: int, across: int) -> tuple[PIL.Image.Image, Size]:
        """Return the image reduced by integer factors and padded, and the size of the padding."""
        if (down, across) not in self._reductions:
            pixels = np.asarray(self._image.reduce((across, down)))
            above, beside = (math.ceil(side * _MARGIN) for side in pixels.shape[:2])
            margins = [(above, above), (beside, beside), (0, 0)][: pixels.ndim]
            padded = PIL.Image.fromarray(np.pad(pixels, margins, "edge"))
            self._reductions[down, across] = padded, (above, beside)
        return self._reductions[down, across]


def _as_picture(pixels: Array) -> PIL.Image.Image:
    if pixels.dtype != np.uint8:
        wide = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = np.rint((wide - wide.min()) * (255 / (np.ptp(wide) or 1))).astype(np.uint8)
    return PIL.Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])


def _brightness(pixels: Array) -> Array:
    planes = [plane.astype(np.float64) for plane in np.moveaxis(pixels[..., :3], 2, 0)]
    return np.asarray(sum((x - x.mean()) / (x.std() or 1) for x in planes), np.float32)


def _smoothed(plane: Array) -> Array:
    """Blur enough for finite differences to be gradients. This drops a pixel on each side."""
    rows = plane[:-2] + 2 * plane[1:-1] + plane[2:]
    smoothed: Array = rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]
    return smoothed


def _weights(terms: list[Array], wanted: Array) -> Array:
    """Return the least-squares weights of planes, which may be linearly dependent."""
    basis = np.reshape(terms, (len(terms), -1))
    # einsum keeps this on one thread; waking BLAS's pool takes longer than the sums.
    products = np.einsum("ik,jk->ij", basis, basis)
    norms = np.sqrt(products.diagonal()) + 1e-12
    moments = np.einsum("ik,k->i", basis, wanted.ravel()) / norms
    scaled, *_ = np.linalg.lstsq(products / np.outer(norms, norms), moments, rcond=1e-10)
    weights: Array = scaled / norms
    return weights


def _best_correlation(image: Array, template: Array) -> tuple[float, int, int]:
    """Return the highest normalised cross-correlation, and its row and column."""
    side = len(template)
    template = template - template.mean()
    padded = [round_up(length, 16) for length in image.shape]
    spectrum = np.fft.rfft2(image, padded) * np.fft.rfft2(template, padded).conj()
    products = np.fft.irfft2(spectrum, padded)[: len(image) - side + 1, : image.shape[1] - side + 1]
    sums = np.zeros((2, image.shape[0] + 1, image.shape[1] + 1))
    sums[:, 1:, 1:] = np.array([image, image * image], np.float64).cumsum(1).cumsum(2)
    rows = sums[:, side:] - sums[:, :-side]
    total, squares = rows[:, :, side:] - rows[:, :, :-side]
    spread = np.maximum(squares - total * total / side**2, 0) + 1e-3
    scores = products / np.sqrt(spread * (np.square(template).sum() + 1e-3))
    top, left = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores[top, left]), int(top), int(left)
