"""Progress and errors, as the user sees them."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


class ExportError(Exception):
    """A failure whose message is complete: it is shown without a traceback."""


def say(message: str) -> None:
    print(f"flash-export: {message}", file=sys.stderr, flush=True)


def summarise(error: BaseException) -> str:
    """The start of a library's message, which may go on for pages."""
    lines = [line.strip()[:300] for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: " + "\n  ".join(lines[:3])


@contextmanager
def step(activity: str) -> Iterator[None]:
    """Announces a stretch of work, and names it in whatever a library raises meanwhile."""
    say(f"{activity} ...")
    start = time.monotonic()
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"{activity} failed: {summarise(error)}") from error
    if (seconds := time.monotonic() - start) >= 5:
        say(f"  took {seconds:.0f} s")
