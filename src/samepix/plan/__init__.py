"""Turns ops into as few stages as exactness allows. No device is needed."""

from collections.abc import Sequence

from samepix.core.geometry import Blocks
from samepix.core.spec import ImageSpec
from samepix.core.trace import Run
from samepix.ops import Op
from samepix.ops.base import Region
from samepix.ops.lowering import Lowering
from samepix.plan.fuse import fuse
from samepix.plan.stage import Stage
from samepix.runtime.fork_safety import lazy


class Plan(Lowering):
    """A lowering together with its fused stages."""

    rows, grid = 1, (1, 1, 1)  # for each image

    def __init__(
        self,
        ops: Sequence[Op],
        source: ImageSpec,
        region: Region | None = None,
        blocks: Blocks | None = None,
        limited: bool = True,
    ) -> None:
        super().__init__(ops, source, region, limited)
        self.blocks = blocks
        self.stacked = source.stacked
        self.shape, self.dtype = self.result.shape, self.result.dtype

    @property
    def cases(self) -> list["Plan"]:
        """The plans that run, as in `CutPlan`."""
        return [self]

    def runs(self) -> list[Run]:
        return [Run(self.geometry)]

    def row(self, index: int) -> Lowering:
        return self

    @lazy
    def stages(self) -> list[Stage]:
        return fuse(self, self.blocks)

    @lazy
    def cpu_stages(self) -> list[Stage]:
        """Stages that store along rows, since a CPU would store a column one value at a time."""
        return fuse(self, self.blocks, separate_rotations=True)

    @lazy
    def uniform_stages(self) -> list[Stage]:
        """Stages that use the same kernels for every image size, so that a GPU launches fewer."""
        stages = fuse(self, self.blocks, idle_resizes=True)
        return stages if len(stages) == len(self.stages) else self.stages

    @lazy
    def short_stages(self) -> list[Stage]:
        """Stages that resample one axis each, which bounds the work for one output pixel."""
        return fuse(self, self.blocks, separate_passes=True)
