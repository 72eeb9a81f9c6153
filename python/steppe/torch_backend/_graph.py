"""Divides a traced graph into parts that steppe runs, and nodes that stay in PyTorch."""

import collections
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch

import steppe
from steppe._compat.counterparts import steppe_constant
from steppe._nests import map_leaves
from steppe.torch_backend import _support
from steppe.torch_backend._part import Part

_NOT_WORK = ("placeholder", "get_attr", "output")


class _Name(str):
    """Stands in generated code as it is, with no quotes."""

    __repr__ = str.__str__


class _Run:
    """Neighbouring nodes that steppe supports."""

    def __init__(self, nodes: list[Any]) -> None:
        self.nodes = nodes
        inside = set(nodes)
        used = dict.fromkeys(source for node in nodes for source in node.all_input_nodes)
        self.inputs = [source for source in used if source not in inside]
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]

    def misfits(self) -> Iterator[tuple[Any, str]]:
        """The nodes that cannot be in this run. PyTorch's autograd must see what shares memory."""
        for source in itertools.filterfalse(_support.is_passable, self.inputs):
            for user in set(self.nodes).intersection(source.users):
                yield user, "it takes a tuple from PyTorch"
        outside = collections.Counter(m for n in self.inputs for m in _support.memories_of(n))
        for node in self.nodes:
            for target in _support.written_by(node):
                owners = sum(outside[memory] for memory in _support.memories_of(target))
                if owners and _support.example(target).requires_grad:
                    yield node, "it writes to a tensor that has a history in PyTorch"
                elif owners > 1:
                    yield node, "it writes to memory that two of PyTorch's tensors share"
        shared = set(outside)
        for node in self.outputs:
            if not _support.is_passable(node):
                yield node, "PyTorch takes its tuple"
            elif _support.memories_of(node) & shared:
                yield node, "its result shares memory with another of PyTorch's tensors"
            shared |= _support.memories_of(node)
        if all(map(_support.only_describes, self.nodes)):
            yield from ((node, "it only describes memory") for node in self.nodes)

    def to_function(self) -> Callable[..., Any]:
        """Straight-line Python that calls steppe's ops, and frees each value after its last use."""
        names = {node: _Name(f"v{i}") for i, node in enumerate(self.inputs + self.nodes)}
        last_user = {source: node for node in self.nodes for source in node.all_input_nodes}
        scope: dict[str, Any] = {}

        def name_for(constant: Any) -> _Name:
            scope[name := _Name(f"c{len(scope)}")] = constant
            return name

        def translate(leaf: Any) -> _Name:
            is_value = isinstance(leaf, torch.fx.Node)
            return names[leaf] if is_value else name_for(steppe_constant(leaf))

        lines = [f"def part({', '.join(names[node] for node in self.inputs)}):"]
        for node in self.nodes:
            op = _support.op_of(node)
            assert op is not None
            args, kwargs = map_leaves(translate, (node.args, node.kwargs), plain=True)
            given = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
            lines.append(f"{names[node]} = {name_for(op.find(steppe))}({', '.join(given)})")
            spent = (n for n in node.all_input_nodes if last_user[n] is node)
            lines += [f"del {names[n]}" for n in spent if n not in self.outputs]
        lines.append(f"return {tuple(names[node] for node in self.outputs)}")
        scope = {str(name): constant for name, constant in scope.items()}
        exec(compile("\n    ".join(lines), "<steppe part>", "exec"), scope)
        function: Callable[..., Any] = scope["part"]
        return function

    def to_part(self) -> Part:
        written: dict[int, bool] = {}
        for node in self.nodes:
            memories = set[int]().union(*map(_support.memories_of, _support.written_by(node)))
            for i, source in enumerate(self.inputs if memories else ()):
                if _support.memories_of(source) & memories:
                    # PyTorch saves running statistics for backward, so it counts no update.
                    written[i] = written.get(i) or _support.name_of(node) != "batch_norm"
        varying = [i for i, source in enumerate(self.inputs) if _support.varies(source)]
        return Part(self.to_function(), written, varying)


def _runs(reasons: dict[Any, str | None]) -> Iterator[_Run]:
    """A run ends at a node that stays in PyTorch, unless that can go before the whole run.

    It also ends where the program can see a gradient, since that must pass through PyTorch.
    """
    nodes: list[Any] = []
    is_over = False
    for node, reason in reasons.items():
        if (
            reason
            and _support.needs_no_values(node)
            and set(node.all_input_nodes).isdisjoint(nodes)
        ):
            continue
        unpacks = not all(map(_support.is_passable, node.all_input_nodes))
        if nodes and (reason or (is_over and not unpacks)):
            yield _Run(nodes)
            nodes, is_over = [], False
        if not reason:
            nodes.append(node)
            is_over = is_over or _support.shows_its_gradient(node)
    if nodes:
        yield _Run(nodes)


class Division:
    """One graph from `torch.compile`."""

    def __init__(self, module: Any) -> None:
        self._module = module
        work = [node for node in module.graph.nodes if node.op not in _NOT_WORK]
        reasons = _support.obstacles(work)
        # A node that leaves splits its run, which may make other nodes misfits.
        while True:
            self._runs = list(_runs(reasons))
            misfits = dict(misfit for run in self._runs for misfit in run.misfits())
            if not misfits:
                break
            reasons |= misfits
        self._parts = [run.to_part() for run in self._runs]
        self._moved = [collections.Counter(map(_support.name_of, run.nodes)) for run in self._runs]
        self._kept = collections.Counter(
            f"{_support.name_of(node)}, because {reason}"
            for node, reason in reasons.items()
            if reason
        )

    def rewrite(self) -> Callable[..., Any]:
        """The graph with a call in the place of each part. Call it once."""
        # Descriptions outlive the graph, and must not keep its tensors alive.
        module, runs, self._module, self._runs = self._module, self._runs, None, []
        graph = torch.fx.Graph()
        copies: dict[Any, Any] = {}
        endings = {run.nodes[-1]: (run, part) for run, part in zip(runs, self._parts)}
        moved = {node for run in runs for node in run.nodes}
        for node in module.graph.nodes:
            if node not in moved:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            elif node in endings:
                run, part = endings[node]
                call = graph.call_function(_named(part), tuple(copies[n] for n in run.inputs))
                for i, output in enumerate(run.outputs):
                    copies[output] = graph.call_function(operator.getitem, (call, i))
        forward: Callable[..., Any] = torch.fx.GraphModule(module, graph).forward
        return forward

    def describe(self) -> str:
        moved = sum(counts.total() for counts in self._moved)
        lines = [
            f"{moved} ops in steppe, in {len(self._parts)} parts; {self._kept.total()} in PyTorch"
        ]
        for i, (counts, part) in enumerate(zip(self._moved, self._parts), 1):
            listed = ", ".join(f"{count} {name}" for name, count in counts.most_common())
            lines.append(f"  steppe, part {i} ({part.describe()}): {listed}")
        lines += [f"  PyTorch: {count} {why}" for why, count in self._kept.most_common()]
        return "\n".join(lines)


def _named(part: Part) -> Callable[..., Any]:
    """A graph calls only what has a name."""

    def steppe_part(*inputs: Any) -> Any:
        return part.call(inputs)

    return steppe_part
