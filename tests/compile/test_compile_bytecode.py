"""Python whose bytecode, or whose library code, differs from one release to the next."""

import cProfile
import sys
import textwrap
from types import SimpleNamespace

import pytest

from steppe._compile.guards import bytecode
from support.compiling import CALLS, assert_falls_back, assert_replays, batches, each

PRELUDE = """
import copy, dataclasses, functools, inspect, typing, warnings
class Config: pass
config, space, config.kind = Config(), SimpleNamespace(kind=1), 1
KIND, NAME, TEMPLATE, DEFAULT = 1, "kind", "{0.kind}", SimpleNamespace(kind=1)
def change():
    global KIND
    KIND = config.kind = space.kind = 20
"""


def scenario_of(source):
    """`source` defines `read`, whose result differs after `change`."""

    def scenario(compile):
        scope = {"__name__": "program", "SimpleNamespace": SimpleNamespace}
        exec(PRELUDE + textwrap.dedent(source), scope)
        read = scope["read"]
        run = compile(lambda x: x * read())
        yield from map(run, batches(4))
        before = read()
        scope["change"]()
        assert read() != before
        yield from map(run, batches(4))

    return scenario


def since(minor, source):
    too_old = sys.version_info < (3, minor)
    return pytest.param(source, marks=pytest.mark.skipif(too_old, reason=f"needs 3.{minor}"))


READS = {
    "comprehension": "read = lambda: sum([KIND * i for i in range(3)])",
    "generator in all": "read = lambda: all(KIND < 9 for _ in range(3))",
    "slice": "read = lambda: len('abc'[:KIND])",
    "getattr of two locals": "read = lambda a=config, b=NAME: getattr(a, b)",
    "getattr of either name": "read = lambda: getattr(config, NAME if KIND else 'other')",
    "== with either value": "read = lambda: space == (DEFAULT if NAME else 0)",
    "conversion": "read = lambda: len(f'{space!r:>1}')",
    "format of unpacked arguments": "read = lambda: int(TEMPLATE.format(*[config]))",
    "format by keyword": "read = lambda: int('{it.kind}'.format(it=config))",
    "format of a base class": """
        class Text(str):
            def fill(self):
                return int(*map(super().format, [config]))
        text = Text(TEMPLATE)
        read = lambda: text.fill()
    """,
    "after print": "read = lambda: print(*[], end='') or (lambda: KIND)()",
    "with": """
        class Scope:
            __enter__, __exit__ = lambda self: KIND, lambda self, *error: None
        def read():
            with Scope() as kind:
                return kind
    """,
    "match": """
        def read():
            match config:
                case Config(kind=1):
                    return 1
            return 2
    """,
    "handler for other errors": """
        def read():
            try:
                return {1: 2}[KIND]
            except (AttributeError, KeyError):
                return 3
    """,
    "dataclass": """
        @dataclasses.dataclass
        class Options:
            kind: int
        config = Options(1)
        read = lambda: dataclasses.replace(config).kind
    """,
    "annotations of a class": """
        class Options:
            first: int
        read = lambda: len(Options.__annotations__)
        change = lambda: Options.__annotations__.update(second=int)
    """,
    "signature": """
        class Layer:
            def forward(self, x: typing.Optional[Config], kind: int = 1) -> int: ...
        layer = Layer()
        read = lambda: KIND * len(inspect.signature(layer.forward).parameters)
    """,
    "warnings": """
        def read():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                warnings.warn("ignored")
            return KIND
    """,
    "type parameters": since(
        12,
        """
        class Box[T]:
            def get[U](self) -> T:
                return KIND
        read = lambda: Box().get()
        """,
    ),
    "lazy alias in a class": since(
        12,
        """
        def read():
            class Scope:
                type Alias = KIND
            return Scope.Alias.__value__
        """,
    ),
    "copy.replace": since(13, "read = lambda: len(repr(copy.replace(space)))"),
    "placeholder": since(
        14,
        """
        power = functools.partial(pow, functools.Placeholder, 2)
        read = lambda: power(KIND)
        """,
    ),
    "template string": since(14, "read = lambda: t'{config.kind}'.values[0]"),
}


@each(READS)
def test_a_change_is_seen(entry):
    assert_replays(scenario_of(entry), at_least=CALLS)


@pytest.mark.parametrize(
    "clause",
    [
        "except:",
        "except (KeyError, ValueError):",
        "except* ValueError:",
        "except errors():",
        "except ValueError if KIND else KeyError:",
        "except (*errors(), KeyError):",
        "except KeyError: pass\n    except errors():",
    ],
)
def test_a_handler_that_may_catch_an_error_of_a_kernel(clause):
    source = f"""
errors = lambda: (ValueError,)
def read():
    try:
        return KIND
    {clause}
        pass
"""
    assert "catches errors" in assert_falls_back(scenario_of(source)).explanation


def test_a_newer_python_runs_eagerly(monkeypatch):
    monkeypatch.setattr(bytecode, "NEWEST_PYTHON", (3, sys.version_info.minor - 1))
    assert "bytecode" in assert_falls_back(scenario_of("read = lambda: KIND")).explanation


def test_calls_from_a_debugger_run_eagerly():
    def scenario(compile):
        results = []

        def prompt(frame, event, argument):
            sys.settrace(None)
            results.extend(scenario_of("read = lambda: KIND")(compile))

        earlier = sys.gettrace()
        sys.settrace(prompt)
        (lambda: None)()
        sys.settrace(earlier)
        return results

    assert_falls_back(scenario)


def test_calls_under_a_profiler_replay():
    with cProfile.Profile():
        assert_replays(scenario_of("read = lambda: KIND"), at_least=CALLS)
