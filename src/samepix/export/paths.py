"""Renders plain Python that branches on an image's size, such as a size rule.

The function is run once for each way through its branches, with sizes that are values of the
graph. What the runs return is then merged into values that choose when the graph runs.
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
    """All that ``function`` can return or refuse, once its first branches go as ``given``."""
    answers: dict[str, bool] = {}
    open_questions: list[Value] = []

    def decide(condition: Value) -> bool:
        if condition.name not in answers:
            is_open = len(answers) >= len(given)
            answers[condition.name] = is_open or given[len(answers)]
            open_questions.extend([condition] * is_open)
        return answers[condition.name]

    tree: Tree[T]
    outside, graph.decide = graph.decide, decide
    try:
        tree = function()
    except PipelineError as error:
        tree = error
    finally:
        graph.decide = outside
    for depth, condition in reversed(list(enumerate(open_questions))):
        tree = Fork(condition, tree, explore(graph, function, (*given, *[True] * depth, False)))
    return tree


def _leaves(tree: Tree[Any]) -> Iterator[Any]:
    if isinstance(tree, Fork):
        yield from _leaves(tree.then)
        yield from _leaves(tree.otherwise)
    else:
        yield tree


def _merged(tree: Tree[Any], pick: Callable[[Any], Number]) -> Number:
    """What ``pick`` gives for the path that is taken. It gives None where any value will do.

    If all paths give the same Python number or truth value, that is the result.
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
    """`Graph.where` for truth values, which ONNX Runtime's Where does not take."""
    if then is True:
        return condition if otherwise is False else condition | otherwise
    if then is False:
        return ~condition if otherwise is True else ~condition & otherwise
    if isinstance(otherwise, bool):
        return ~condition | then if otherwise else condition & then
    return (condition & then) | (~condition & otherwise)


def refusals(tree: Tree[T]) -> dict[str, Value | bool]:
    """The message of each error that some path ends in, and when it does."""

    def when(message: str) -> Number:
        return _merged(tree, lambda leaf: isinstance(leaf, PipelineError) and str(leaf) == message)

    messages = dict.fromkeys(str(leaf) for leaf in _leaves(tree) if isinstance(leaf, PipelineError))
    return {message: when(message) for message in messages}


def in_sequence(tree: Tree[list[Action[Kind]]]) -> list[Action[Kind]]:
    """One list of tasks for all paths, each with the condition under which it is done."""
    paths = [leaf for leaf in _leaves(tree) if not isinstance(leaf, PipelineError)]
    orders = dict.fromkeys(tuple(task.kind for task in tasks) for tasks in paths)
    kinds: list[Kind] = []
    for order in sorted(orders, key=len, reverse=True):
        _places(order, kinds)
    places = {order: _places(order, kinds) for order in orders}
    placed = {
        id(tasks): dict(zip(places[tuple(task.kind for task in tasks)], tasks, strict=True))
        for tasks in paths
    }

    def task_at(place: int) -> Action[Kind]:
        tasks = {path: found[place] for path, found in placed.items() if place in found}

        def number(index: int) -> Number:
            return _merged(tree, lambda x: tasks[id(x)].numbers[index] if id(x) in tasks else None)

        count = max((len(task.numbers) for task in tasks.values()), default=0)
        condition = _merged(tree, lambda x: id(x) in tasks if id(x) in placed else None)
        return Action(kinds[place], tuple(map(number, range(count))), condition)

    return [task for task in map(task_at, range(len(kinds))) if task.condition is not False]


def _places(order: Sequence[Kind], kinds: list[Kind]) -> list[int]:
    """Where each of ``order`` comes in ``kinds``, which gains those that it lacks."""
    places, place = [], 0
    for kind in order:
        if kind not in kinds[place:]:
            kinds.insert(place, kind)
        places.append(kinds.index(kind, place))
        place = places[-1] + 1
    return places
