"""Migrates pickles of format 1, which held objects' own attributes and a result's whole plan.

Of the planner's objects only attributes are read, and no method is called. So their classes may
change freely, as long as the names in those pickles still lead to something that takes the
attributes. tests/released has such pickles.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from samepix.core.geometry import Blocks
from samepix.core.trace import Geometry, Move, Run, StoredTraces
from samepix.core.views import host_view
from samepix.pickles import batch_of


class BoxPlan:
    """Receives the attributes of the class of that name, which planned a call's boxes."""


def tensor_attributes(state: Mapping[str, Any]) -> dict[str, Any]:
    traces = _traces(state["_trace"])
    return {**state, "_view": host_view(*state["_view"]), "_trace": traces and traces.row(0)}


def batch_attributes(state: Mapping[str, Any]) -> dict[str, Any]:
    parts = [(values, _traces(plan)) for values, plan in state["_parts"]]
    batch = batch_of(state["_whole"], parts, state["_device"], state["_source_index"])
    return {**state, **vars(batch)}


def model_arguments(state: Mapping[str, Any]) -> dict[str, Any]:
    _, precision, outputs, options = state["_settings"]
    return {
        "source": state["_source"],
        "preprocess": state["_pipelines"] or None,
        "device": state["_device"],
        "engine": state["_engine_name"],
        "precision": precision,
        "outputs": outputs,
        "options": options,
    }


def _traces(plan: Any) -> StoredTraces | None:
    if plan is None:
        return None
    if type(plan).__name__ == "CutPlan":
        return StoredTraces(plan.result, plan.rows, plan.grid, list(_pieces(plan)))
    runs = list(_boxes(plan)) if type(plan).__name__ == "BoxPlan" else [Run(_geometry(plan))]
    return StoredTraces(plan.result, 1, (1, 1, 1), runs)


def _pieces(cut: Any) -> Iterator[Run]:
    for (plan, _, _), start, end in zip(cut.pieces, cut.starts, cut.starts[1:], strict=False):
        geometry = _geometry(plan)
        if cut.shared is not None:
            source, moves = _geometry(cut.shared)
            geometry = Geometry(source, moves + geometry.moves)
        yield Run(geometry, end - start, plan.blocks and Blocks(*plan.blocks[:2]))


def _boxes(plan: Any) -> Iterator[Run]:
    """Each case was planned for one box, whose crop is the first move."""
    for (left, top, right, bottom), case in zip(plan._boxes.tolist(), plan._cases, strict=True):
        source, moves = _geometry(plan._plans[case])
        crop = Move("frame", (bottom - top, right - left), (top, left))
        yield Run(Geometry(source, (crop, *moves[1:])))


def _geometry(plan: Any) -> Geometry:
    source, moves = tuple(plan.source[:2]), []
    for step, _, (height, width, *_), op in plan.steps:
        kind, size = type(step).__name__, (height, width)
        if kind == "Reorient" and op is None:
            source = size
        elif kind == "Reorient":
            moves.append(Move("turn", size, tuple(step.orientation)))
        elif kind == "Reframe":
            moves.append(Move("frame", size, tuple(step.rect[:2])))
        elif kind == "Resample":
            moves.append(Move("resize", size))
        elif kind == "Remap":
            warp = "padded warp" if step.border == "constant" else "warp"
            moves.append(Move(warp, size, step.inverse))
    return Geometry(source, tuple(moves))
