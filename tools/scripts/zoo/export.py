#!/usr/bin/env python3
"""Exports the models of docs/models.md, all in one process because PyTorch is slow to start."""

import sys

from cases import CASES, ROOT, parse_arguments, zoo_parser

sys.path.insert(0, str(ROOT / "python"))
from flash_export import environment, options
from flash_export.console import ExportError


def main() -> int:
    args = parse_arguments(zoo_parser(__doc__))
    environment.enter()
    from flash_export.export import export

    failed = 0
    for name in args.names:
        try:
            export(options.parse([*CASES[name].arguments(), "-o", str(args.zoo / name)]))
        except ExportError as error:
            failed += 1
            print(f"{name}: {error}")
    print(f"{len(args.names) - failed} exported, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
