"""What a terminal shows while gpufix works: the present step, and a bar for each download."""

from collections.abc import Callable, Iterable
from time import monotonic

from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Column

from gpufix.system.processes import find_lock_holder
from gpufix.system.progress import Meter, list_meters

_QUIET_SECONDS = 10
"""After this long with no news, the line says that gpufix is waiting."""
_LOCK_SECONDS = 2
"""How often to look whether a tool waits for a lock."""


class Display(Progress):
    """`get_step` gives the words for the first line. They are never read as markup."""

    def __init__(self, get_step: Callable[[], str], console: Console | None = None) -> None:
        console = console or Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        text = TextColumn(
            "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
        )
        name = TextColumn("  {task.description}", markup=False)
        numbers = (DownloadColumn(), TimeRemainingColumn())
        self._bars = Progress(
            name, BarColumn(), *numbers, console=console, speed_estimate_period=120
        )
        self._get_step, self._shown = get_step, dict[Meter, TaskID]()
        self._news: tuple[object, float] = None, monotonic()
        self._holder: str | None = None
        self._last_look = monotonic()
        columns = (SpinnerColumn("line"), TimeElapsedColumn(), text)
        super().__init__(
            *columns,
            console=console,
            transient=True,
            expand=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self.add_task("", total=None)

    def get_renderables(self) -> Iterable[RenderableType]:
        done, step = {meter: meter.measure() for meter in list_meters()}, self._get_step()
        for meter in self._shown.keys() - done.keys():
            self._bars.remove_task(self._shown.pop(meter))
        for meter, size in done.items():
            if meter not in self._shown:
                self._shown[meter] = self._bars.add_task(
                    meter.name, total=meter.total, completed=size
                )
            self._bars.update(self._shown[meter], completed=min(size, meter.total))
        if self._news[0] != (state := (step, done)):
            self._news = state, monotonic()
        for task in self.tasks:
            task.description = self._describe(step)
        yield self.make_tasks_table(self.tasks)
        if done:
            yield self._bars.make_tasks_table(self._bars.tasks)

    def _describe(self, step: str) -> str:
        now = monotonic()
        if now - self._last_look >= _LOCK_SECONDS:
            self._holder, self._last_look = find_lock_holder(), now
        if self._holder:
            return f"Waiting for a lock that {self._holder} holds. {step}"
        quiet = now - self._news[1]
        return f"{step} (waiting, {quiet:.0f} s)" if quiet >= _QUIET_SECONDS else step
