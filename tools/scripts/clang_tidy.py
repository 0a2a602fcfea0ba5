"""Runs clang-tidy on the files that have not already passed it as they are now.

A pass is remembered under a digest of all that could change the verdict: the tool's version, its
configuration, the flags, and the content of the file and of each header that it includes. The
checkout's own path is left out, so that checkouts share the cache.

Files that use MLIR start from the build's precompiled header. That saves time only together with
the plugin in TidyScope.cpp.
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TIDY = "clang-tidy-22"
PLUGIN = Path(__file__).resolve().with_name("TidyScope.cpp")
PLUGIN_FLAGS = ["-std=c++20", "-DNDEBUG", "-isystem", "/usr/lib/llvm-22/include"]

# Prefixes of flags that only g++ takes.
_GCC_FLAGS = ("-fno-gnu-unique", "-fno-lifetime-dse", "-fschedule-insns", "-fno-tree-", "--param=")


@dataclass
class Unit:
    source: Path
    flags: list[str]
    precompiled: str | None = None
    includes: list[Path] | None = None  # None if preprocessing fails; clang-tidy will say why.


@functools.cache
def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _unit(source: Path, entry: dict[str, str]) -> Unit:
    """`source` with an entry's flags, less the entry's input and output."""
    words = iter(shlex.split(entry["command"].replace("-Xclang -include", "-include"))[1:])
    unit = Unit(source, ["-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument"])
    for word in words:
        if word in ("-o", "-c", "-include-pch", "-include"):
            value = next(word for word in words if word != "-Xclang")
            if word == "-include-pch":
                unit.precompiled = value
            elif word == "-include" and "cmake_pch" not in value:
                unit.flags += [word, value]
        elif not word.startswith(_GCC_FLAGS):
            unit.flags.append(word)
    return unit


@dataclass
class Project:
    root: Path
    build: Path
    cache: Path

    def _make(self, target: str) -> None:
        command = ["cmake", "--build", str(self.build), "--target", target]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    def _make_plugin(self, version: str) -> Path:
        name = hashlib.sha256(f"{version} {_digest(PLUGIN)}".encode()).hexdigest()
        plugin = self.cache / f"{name}.so"
        if not plugin.exists():
            draft = plugin.with_suffix(f".{os.getpid()}")
            flags = [*PLUGIN_FLAGS, "-shared", "-fPIC", "-o", str(draft)]
            subprocess.run(["clang++-22", *flags, str(PLUGIN)], check=True)
            draft.rename(plugin)
        return plugin

    def _units(self, files: list[Path]) -> list[Unit]:
        database = self.build / "compile_commands.json"
        if not database.exists():
            sys.exit(f"lint: clang-tidy needs {database}; run tools/scripts/build first")
        if (self.build / "include/flash").exists():
            self._make("FlashGenerated")
        entries = {Path(entry["file"]): entry for entry in json.loads(database.read_text())}
        compiled = [file for file in entries if file.suffix == ".cpp"]

        units = []
        for file in files:
            if file == PLUGIN:
                units.append(Unit(file, PLUGIN_FLAGS))
            elif file.suffix in (".c", ".cpp") and file in entries:
                units.append(_unit(file, entries[file]))
            elif file.suffix == ".cpp":
                # This build leaves the file out, so it borrows the flags of its nearest relative.
                kin = max(compiled, key=lambda other: len(os.path.commonpath([file, other])))
                units.append(_unit(file, entries[kin]))
        return units

    def _find_includes(self, units: list[Unit], jobs: int) -> None:
        entries = [
            {
                "directory": str(self.build),
                "file": str(unit.source),
                "arguments": ["/usr/bin/clang-22", *unit.flags, "-c", str(unit.source)],
            }
            for unit in units
        ]
        with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
            json.dump(entries, database)
            database.flush()
            scan = ["clang-scan-deps-22", f"-compilation-database={database.name}", "-j", str(jobs)]
            rules = subprocess.run(scan, capture_output=True, text=True, check=False).stdout
        by_source = {unit.source: unit for unit in units}
        for rule in rules.replace("\\\n", " ").splitlines():
            _, source, *headers = (self.build / word for word in shlex.split(rule))
            by_source[source].includes = [source, *headers]

    def _marker(self, unit: Unit, version: str) -> Path | None:
        if unit.includes is None:
            return None
        configuration = [folder / ".clang-tidy" for folder in unit.source.parents]
        files = [file for file in configuration if file.exists()] + [PLUGIN, *unit.includes]
        text = "\n".join([version, *unit.flags, *(f"{file} {_digest(file)}" for file in files)])
        text = text.replace(str(self.build), "BUILD").replace(str(self.root), "ROOT")
        return self.cache / hashlib.sha256(text.encode()).hexdigest()

    def _tidy(self, unit: Unit, marker: Path | None, plugin: Path) -> bool:
        command = [TIDY, "--quiet", f"--load={plugin}", str(unit.source), "--", *unit.flags]
        if unit.precompiled:
            command += ["-include-pch", unit.precompiled]
        done = subprocess.run(command, cwd=self.build, capture_output=True, text=True, check=False)
        complaints = f"\n{done.stdout}{done.stderr}" if done.returncode else ""
        print(f"clang-tidy: {unit.source.relative_to(self.root)}{complaints}", flush=True)
        if marker and not done.returncode:
            marker.touch()
        return not done.returncode

    def check(self, files: list[Path], jobs: int) -> bool:
        """Checks the sources among `files`, and with them the headers that they include."""
        units = self._units(files)
        if not units:
            return True
        self._find_includes(units, jobs)
        self.cache.mkdir(parents=True, exist_ok=True)
        version = subprocess.check_output([TIDY, "--version"], text=True)
        marked = [(unit, self._marker(unit, version)) for unit in units]
        due = [(unit, marker) for unit, marker in marked if not (marker and marker.exists())]
        print(
            f"clang-tidy: {len(units) - len(due)} of {len(units)} files passed before", flush=True
        )
        if any(unit.precompiled for unit, _ in due):
            self._make("FlashPrecompiled")
        plugin = self._make_plugin(version)
        with ThreadPoolExecutor(jobs) as pool:
            verdicts = list(pool.map(lambda job: self._tidy(job[0], job[1], plugin), due))
        return all(verdicts)
