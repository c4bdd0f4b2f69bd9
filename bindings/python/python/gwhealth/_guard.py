"""Keeps a fault of an integration from reaching the gateway that it watches."""

import time
from types import TracebackType

from ._log import log

# How long the report tells of a fault that has not come again.
TOLD_SECONDS = 300


class Guard:
    """Swallows an exception and logs it once. Its text is left out, since that could hold a prompt."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._logged: set[tuple[str, str]] = set()
        self._latest = ""
        self._latest_at = 0.0
        self._lasting = ""

    @property
    def trouble(self) -> str | None:
        """A sentence for the deep report, while something is not being recorded."""
        is_recent = time.monotonic() - self._latest_at < TOLD_SECONDS
        if cause := self._lasting or (is_recent and self._latest):
            return f"gwhealth cannot record everything with this version of {self._host}: {cause}."
        return None

    def note(self, place: str, cause: str) -> None:
        self._latest, self._latest_at = cause, time.monotonic()
        if (place, cause) not in self._logged:
            self._logged.add((place, cause))
            message = f"cannot record; this {self._host} version may be unsupported"
            log("ERROR", message, place=place, error=cause)

    def make_lasting(self) -> None:
        """Keeps telling of the faults so far, since what fails at the start is not tried again."""
        self._lasting = self._lasting or self._latest

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not (isinstance(error, Exception) and traceback):
            return False
        missing = error.name if isinstance(error, AttributeError | ImportError) else None
        cause = f"{missing} is missing" if missing else type(error).__name__
        self.note(traceback.tb_frame.f_code.co_name, cause)
        return True
