"""Learns which of a model's outputs have the batch axis, from the shapes of its runs."""

import threading
from collections.abc import Collection, Mapping

from samepix.core.views import View


class BatchAxes:
    """What the runs so far show. One run can disprove a batch axis, and proof takes two row counts.

    ``declared`` says whether each output has the axis, with None where the model leaves that open.
    """

    def __init__(self, declared: Mapping[str, bool | None]) -> None:
        self._declared = declared
        self._lacking = {name for name, known in declared.items() if known is False}
        self._counts: dict[str, set[int]] = {}  # row counts that an output's first axis matched
        self._ranks: dict[str, int] = {}  # of the outputs for several rows
        self._odd_ranks: dict[str, set[int]] = {}  # of the outputs for one row, if axis 0 was not 1
        self._lock = threading.Lock()
        self.is_declared = bool(declared) and None not in declared.values()
        self.blank_counts: set[int] = set()  # the sizes of the batches of zeros that were tried
        self.takes_many = True  # False once the model has rejected a batch

    def observe(self, outputs: Mapping[str, View], count: int, lacking: Collection[str]) -> None:
        """Record the outputs of a run of ``count`` rows, and those known to lack the axis."""
        with self._lock:
            self._lacking.update(lacking)
            for name, view in outputs.items():
                if self._declared.get(name):
                    continue
                counts, rank = self._counts.setdefault(name, set()), len(view.shape)
                if count > 1:
                    self._ranks[name] = rank
                if view.shape[:1] == (count,):
                    if len(counts) < 2:
                        counts.add(count)
                elif count > 1:
                    self._lacking.add(name)
                else:
                    self._odd_ranks.setdefault(name, set()).add(rank)

    def _is_disproved(self, name: str) -> bool:
        """Return whether an output has no batch axis, and did not just lose it to a squeeze."""
        squeezed = self._ranks.get(name, 0) - 1
        return name in self._lacking or bool(self._odd_ranks.get(name, set()) - {squeezed})

    def has_axis(self, name: str, view: View) -> bool:
        """Return whether the first axis of one row's observed output is the batch's."""
        if self._declared.get(name):
            return True
        with self._lock:
            is_alike = not self._ranks or len(view.shape) == self._ranks.get(name)
            return is_alike and not self._is_disproved(name)

    def rests_on_one_row(self, outputs: Mapping[str, View]) -> bool:
        """Return whether a first axis is assumed to be the batch axis only because it was 1."""
        return not self.blank_counts and any(
            not self._declared.get(name) and self.has_axis(name, view)
            for name, view in outputs.items()
        )

    @property
    def may_batch(self) -> bool:
        """Whether nothing so far rules out several rows in one run."""
        return self.takes_many and not self._lacking

    def can_batch(self, count: int) -> bool:
        """Return whether a run of ``count`` rows is valid if its outputs have ``count`` rows."""
        with self._lock:
            return self.may_batch and all(
                len(counts | {count}) > 1 and not self._is_disproved(name)
                for name, counts in self._counts.items()
            )
