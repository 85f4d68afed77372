"""`treadle.profiler` in its older spelling."""

from __future__ import annotations

from typing import Any

from treadle import profiler
from treadle.profiler import _EventList as EventList
from treadle.profiler import record_function

__all__ = ["EventList", "profile", "record_function"]


class profile(profiler.profile):
    """The options that choose devices change nothing, since every device is watched."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        use_cpu: bool = True,
        use_kineto: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.enabled = enabled

    def __enter__(self) -> Any:
        return super().__enter__() if self.enabled else None

    def __exit__(self, *exception: object) -> None:
        if self.enabled:
            super().__exit__(*exception)

    @property
    def function_events(self) -> EventList:
        return self.events()
