"""Progress and errors, as the user sees them."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


class ExportError(Exception):
    """A failure whose message is complete: it is shown without a traceback."""


def say(message: str) -> None:
    print(f"flash-export: {message}", file=sys.stderr, flush=True)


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
        lines = [line[:300] for line in str(error).splitlines() if line.strip()]
        cause = "\n  ".join(lines[:6])
        raise ExportError(f"{activity} failed: {type(error).__name__}: {cause}") from error
    if (seconds := time.monotonic() - start) >= 5:
        say(f"  took {seconds:.0f} s")
