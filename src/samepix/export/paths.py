"""Converts plain Python that branches on an image's size, such as a size rule, to ONNX.

The function runs once for each path through its branches, with sizes that are values of the graph.
The results are then merged into values that select a path when the graph runs.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from samepix.arithmetic.expression import Number
from samepix.errors import PipelineError
from samepix.export.graph import Graph, Value

T = TypeVar("T")
Kind = TypeVar("Kind", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Fork(Generic[T]):
    condition: Value
    then: "Tree[T]"
    otherwise: "Tree[T]"


Tree: TypeAlias = Fork[T] | PipelineError | T


class Action(NamedTuple, Generic[Kind]):
    """Something that the graph does to the image, if ``condition`` holds."""

    kind: Kind
    numbers: tuple[Number, ...] = ()
    condition: Value | bool = True


def explore(graph: Graph, function: Callable[[], T], given: tuple[bool, ...] = ()) -> Tree[T]:
    """Return every result or error of ``function`` whose first branches go as ``given``."""
    answers: dict[str, bool] = {}
    undecided: list[Value] = []

    def decide(condition: Value) -> bool:
        if condition.name not in answers:
            is_open = len(answers) >= len(given)
            answers[condition.name] = is_open or given[len(answers)]
            if is_open:
                undecided.append(condition)
        return answers[condition.name]

    tree: Tree[T]
    outside, graph.decide = graph.decide, decide
    try:
        tree = function()
    except PipelineError as error:
        tree = error
    finally:
        graph.decide = outside
    for condition in reversed(undecided):
        earlier = list(answers.values())[: list(answers).index(condition.name)]
        tree = Fork(condition, tree, explore(graph, function, (*earlier, False)))
    return tree


def _leaves(tree: Tree[Any]) -> Iterator[Any]:
    if isinstance(tree, Fork):
        yield from _leaves(tree.then)
        yield from _leaves(tree.otherwise)
    else:
        yield tree


def _merged(tree: Tree[Any], pick: Callable[[Any], Number]) -> Number:
    """Return the result of ``pick`` for the path that is taken. It returns None for "any value".

    If all paths give the same Python number or bool, that is the result.
    """
    if not isinstance(tree, Fork):
        return pick(tree)
    then, otherwise = _merged(tree.then, pick), _merged(tree.otherwise, pick)
    if then is None or otherwise is None:
        return otherwise if then is None else then
    if then is otherwise or (Value not in (type(then), type(otherwise)) and then == otherwise):
        return then
    if isinstance(then, bool) or getattr(then, "dtype", None) == "bool":
        return _either(tree.condition, then, otherwise)
    return tree.condition.graph.where(tree.condition, then, otherwise)


def _either(condition: Value, then: Value | bool, otherwise: Value | bool) -> Value:
    """Select between bools, which ONNX Runtime's Where does not support."""
    if then is True:
        return condition if otherwise is False else condition | otherwise
    if then is False:
        return ~condition if otherwise is True else ~condition & otherwise
    if isinstance(otherwise, bool):
        return ~condition | then if otherwise else condition & then
    return (condition & then) | (~condition & otherwise)


def errors(tree: Tree[T]) -> dict[str, Value | bool]:
    """Return the message of each error that a path ends in, with the condition for that error."""

    def when(message: str) -> Number:
        return _merged(tree, lambda leaf: isinstance(leaf, PipelineError) and str(leaf) == message)

    messages = dict.fromkeys(str(leaf) for leaf in _leaves(tree) if isinstance(leaf, PipelineError))
    return {message: when(message) for message in messages}


def in_sequence(tree: Tree[list[Action[Kind]]]) -> list[Action[Kind]]:
    """Merge the actions of all paths into one list, each with the condition under which it runs."""
    paths = [leaf for leaf in _leaves(tree) if not isinstance(leaf, PipelineError)]
    orders = dict.fromkeys(tuple(action.kind for action in actions) for actions in paths)
    kinds: list[Kind] = []
    for order in sorted(orders, key=len, reverse=True):
        _positions(order, kinds)
    positions = {order: _positions(order, kinds) for order in orders}
    by_position = {
        id(path): dict(zip(positions[tuple(action.kind for action in path)], path, strict=True))
        for path in paths
    }

    def action_at(position: int) -> Action[Kind]:
        found = {path: own[position] for path, own in by_position.items() if position in own}

        def number(index: int) -> Number:
            return _merged(tree, lambda x: found[id(x)].numbers[index] if id(x) in found else None)

        count = max((len(action.numbers) for action in found.values()), default=0)
        condition = _merged(tree, lambda x: id(x) in found if id(x) in by_position else None)
        return Action(kinds[position], tuple(map(number, range(count))), condition)

    return [action for action in map(action_at, range(len(kinds))) if action.condition is not False]


def _positions(order: Sequence[Kind], kinds: list[Kind]) -> list[int]:
    """Return the position in ``kinds`` of each item of ``order``, inserting missing items."""
    positions, position = [], 0
    for kind in order:
        if kind not in kinds[position:]:
            kinds.insert(position, kind)
        positions.append(kinds.index(kind, position))
        position = positions[-1] + 1
    return positions
