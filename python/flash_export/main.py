"""The flash-export command."""

import sys
import traceback

from . import environment, options
from .console import ExportError, say, step


def main(version: str) -> int:
    chosen = None
    try:
        chosen = options.parse(sys.argv[1:], version)
        environment.enter()
        with step("starting PyTorch"):
            from .export import export
        export(chosen)
    except (ExportError, OSError) as error:
        if chosen and chosen.traceback:
            traceback.print_exc()
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
