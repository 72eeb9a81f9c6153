"""Makes `import torch`, and the import of any of its submodules, give steppe's.

`torch.X` is the very module `steppe.X`. Only `torch` itself is a module of its own, since its name
and version are PyTorch's.

A child process runs this file by its path, so it imports steppe only on demand. Otherwise a fork
server would load steppe, and all of its children would draw the same random numbers.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# These are no part of the API, or need PyTorch itself.
_ONLY_STEPPES = {"__main__", "_manual", "torch_backend"}
# PyTorch installs these beside `torch`, and they would load its libraries.
_PYTORCHS_OTHER_PACKAGES = ("functorch", "torchgen")


def counterpart(name: str) -> str | None:
    """The name of steppe's module for `torch.X`, if there is one."""
    ours = "steppe" + name.removeprefix("torch")
    if name.split(".")[1] in _ONLY_STEPPES:
        return None
    try:
        return ours if ours in sys.modules or importlib.util.find_spec(ours) else None
    except ModuleNotFoundError:  # its parent is absent, or is not a package
        return None


def is_stand_in(module: object) -> bool:
    """Whether `module` is the `torch` that holds steppe's names."""
    lookup = getattr(module, "__dict__", {}).get("__getattr__")
    return getattr(lookup, "__module__", None) == __name__


def _register_loaded(package: str) -> None:
    """Lists the loaded modules of `package` under PyTorch's names too.

    Python binds a module to its parent on the first import. Left to happen a second time, that
    would overwrite a function that is named after its module.
    """
    for name, module in sys.modules.copy().items():
        is_inside = name != "steppe" and f"{name}.".startswith(f"{package}.")
        if is_inside and module is not None and name.split(".")[1] not in _ONLY_STEPPES:
            sys.modules.setdefault("torch" + name.removeprefix("steppe"), module)
            # PyTorch's may be a package, and a search in a plain module would raise.
            vars(module).setdefault("__path__", [])


def _fill(torch: ModuleType) -> None:
    """Gives a plain module steppe's names. A subclass would be slower, and would not pickle."""
    import steppe
    from steppe import _sharing, torch_version
    from steppe._compat import tensor_types

    def get(name: str) -> Any:
        if name == "__all__":
            names = (name for name in {*dir(steppe)} - steppe._LAZY if not name.startswith("_"))
            return sorted(name for name in names if not isinstance(get(name), ModuleType))
        if name.startswith("__"):
            raise AttributeError(f"module 'torch' has no attribute {name!r}")
        return vars(torch).setdefault(name, getattr(steppe, name))

    def list_names() -> list[str]:
        return sorted({*vars(torch), *dir(steppe)} - _ONLY_STEPPES)

    for name, value in vars(steppe).items():
        if not name.startswith("__"):
            setattr(torch, name, value)
    vars(torch).update(
        __doc__=steppe.__doc__,
        __file__=steppe.__file__,
        __version__=torch_version.__version__,
        __getattr__=get,
        __dir__=list_names,
    )
    _register_loaded("steppe")
    tensor_types.use_pytorchs_names()
    _sharing.share_whatever_is_sent()


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "torch":
            return _fill(module)
        assert module.__spec__ is not None
        ours = importlib.import_module(module.__spec__.loader_state)
        vars(ours).setdefault("__path__", [])
        # The import gives whatever is under its name afterwards.
        sys.modules[module.__name__] = ours
        _register_loaded(ours.__name__)


def _spec(name: str, **details: Any) -> ModuleSpec:
    loader: Any = _Loader()
    return ModuleSpec(name, loader, is_package=True, **details)


class _Torch:
    """Comes before all other finders."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "torch":
            spec = _spec(name, origin=os.path.join(_PACKAGE, "__init__.py"))
            spec.has_location = True
            return spec
        if name == "mpi4py.MPI":
            importlib.import_module("steppe.distributed._job").before_mpi_loads()
        if not name.startswith("torch."):
            return None
        if ours := counterpart(name):
            return _spec(name, loader_state=ours)
        # A probe must get None. Only an import gets the error, in place of Python's own.
        if sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
            from steppe._compat import manual

            message = f"steppe has no counterpart of {name}. See {manual.page()}"
            raise ModuleNotFoundError(message, name=name)
        return None


class _Safetensors:
    """Comes after all other finders, and so serves only where that package is not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in ("safetensors", "safetensors.torch"):
            return _spec(name, loader_state="steppe.safetensors")
        return None


class _Metadata:
    """Answers for the distribution `torch` before an installed PyTorch can."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        is_wanted = (getattr(context, "name", None) or "torch").lower() == "torch"
        if is_wanted and getattr(context, "path", sys.path) == sys.path:
            from steppe._compat.metadata import StandIn

            yield StandIn()


def _redirect_children() -> None:
    """`multiprocessing` starts each new interpreter through one function, as `python -c CODE`."""
    import multiprocessing.util

    start = multiprocessing.util.spawnv_passfds
    prelude = (
        "from importlib.machinery import SourceFileLoader as Loader; "
        f"scope = {{'__name__': 'steppe._compat.redirect', '__file__': {__file__!a}}}; "
        "exec(Loader('', scope['__file__']).get_code(''), scope); scope['redirect_torch'](); "
    )

    def start_redirected(path: Any, args: Sequence[Any], passfds: Sequence[int]) -> int:
        args = list(args)
        if "-c" in args:
            code = args.index("-c") + 1
            args[code] = prelude + args[code]
        return start(path, args, passfds)

    multiprocessing.util.spawnv_passfds = start_redirected


def redirect_torch() -> None:
    """Holds for the rest of the process, for its forks, and for what `multiprocessing` starts."""
    if "torch" in sys.modules:
        raise RuntimeError("`torch` has already been imported, so steppe cannot take its place")
    sys.meta_path[:] = [_Torch(), _Metadata(), *sys.meta_path, _Safetensors()]
    for name in _PYTORCHS_OTHER_PACKAGES:
        if importlib.util.find_spec(name):
            sys.modules[name] = None  # type: ignore[assignment]
    _redirect_children()


def become_torch(name: str) -> None:
    """Turns the module that `steppe alias` installs into `torch`. Installed aliases call this."""
    module = sys.modules[name]
    assert module.__spec__ is not None
    module.__path__ = module.__spec__.submodule_search_locations = []
    module.__package__ = "torch"
    _fill(module)
    sys.meta_path.insert(0, _Torch())
