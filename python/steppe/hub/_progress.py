"""A progress bar: tqdm's if that is installed, and otherwise rich's under the same name."""

from collections.abc import Iterable, Iterator
from typing import Any, Self


class Bar:
    """The part of tqdm's interface that downloads use. Its other keywords only choose a look."""

    def __init__(
        self,
        iterable: Iterable[Any] = (),
        total: float | None = None,
        disable: bool = False,
        **look: Any,
    ) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self.iterable, self.total, self.n = iterable, total, 0.0
        self._progress = Progress(console=Console(stderr=True), disable=disable)
        self._task = self._progress.add_task(look.get("desc") or "", total=total)

    def update(self, n: float = 1) -> None:
        self.n += n
        self._progress.start()
        self._progress.update(self._task, completed=self.n, total=self.total)

    def close(self) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def __iter__(self) -> Iterator[Any]:
        with self:
            for item in self.iterable:
                yield item
                self.update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _find() -> Any:
    try:
        return __import__("tqdm").tqdm
    except ImportError:
        return Bar


tqdm = _find()
