"""Uses Flash as another project would: installed, then moved, and far from the checkout."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parents[1]
BUILD = Path(os.environ["FLASH_BUILD"])
FILECHECK = os.environ["FLASH_FILECHECK"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise AssertionError(f"{command} exited with {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def is_elf(file):
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


class Routes(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="flash-")))
        self.prefix = self.scratch / "moved"
        shutil.copytree(HERE / "Examples", self.scratch / "examples")

    def install(self, *components):
        first = self.scratch / "installed"
        for component in components or ("Runtime", "Tools", "Development"):
            run("cmake", "--install", BUILD, "--prefix", first, "--component", component)
        first.rename(self.prefix)

    def follow(self, example, **variables):
        """Runs an example's commands, and holds what they print to its expected.txt."""
        folder = self.scratch / "examples" / example
        environment = {**os.environ, "FLASH": str(self.prefix), **variables}
        printed = run("sh", "-e", "run.sh", cwd=folder, env=environment)
        run(FILECHECK, folder / "expected.txt", input=printed)

    def test_tools(self):
        self.install("Runtime", "Tools")
        self.follow("tools")

    def test_no_way_back(self):
        """Nothing installed could fall back on the checkout, the build or the first prefix."""
        self.install()
        files = [file for file in self.prefix.rglob("*") if file.is_file()]
        self.assertIn(self.prefix / "bin/flash-run", files)
        for file in files:
            if is_elf(file):
                text = run("readelf", "--dynamic", file)
            elif file.suffix == ".a" or file.is_relative_to(self.prefix / "share/doc"):
                continue
            else:
                text = file.read_text()
            for place in (SOURCE, BUILD, self.scratch):
                self.assertNotRegex(text, rf"(?<![\w.}}]){re.escape(str(place))}/", file)

    def test_find_package(self):
        self.install("Runtime", "Development")
        self.follow("find-package")

    def test_headers(self):
        """What the docs name is installed with all that it includes, and our internals are not."""
        self.install("Runtime", "Development")
        include = self.prefix / "include"
        wanted = {"flash/InitAll.h", "flash/Pipelines/Pipeline.h", "flash/Conversion/Passes.h"}
        if (self.prefix / "lib/libflashhost.so").exists():
            wanted |= {f"flash/Host/{name}.h" for name in ("Executable", "Pipeline", "flashhost")}
        for file in filter(Path.is_file, include.rglob("*")):
            wanted.update(re.findall(r'^#?include "(flash[^"]*)"', file.read_text(), re.MULTILINE))
        self.assertEqual([name for name in wanted if not (include / name).exists()], [])
        for name in "flash/Analysis", "flash/Support", "flash/Runner/Driver.h":
            self.assertFalse((include / name).exists(), name)

    def test_fetch_content(self):
        # The working tree, rather than its last commit, is what is being tested.
        origin = self.scratch / "origin"
        for part in ("cmake", "include", "lib", "python", "runtime"):
            shutil.copytree(SOURCE / part, origin / part)
        shutil.copy(SOURCE / "CMakeLists.txt", origin)
        git = ("git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.com")
        run(*git, "init", "--initial-branch=main")
        run(*git, "add", ".")
        run(*git, "commit", "--message=Flash", "--no-gpg-sign")
        self.follow("fetch-content", FLASH_URL=origin.as_uri(), CXX=os.environ["FLASH_CXX"])

    def test_plugin(self):
        self.install("Tools")
        self.follow("plugin")

    def test_c_api(self):
        self.install("Runtime", "Development")
        self.follow("c-api")

    def test_ahead_of_time(self):
        self.install("Runtime", "Tools")
        self.follow("ahead-of-time")

    def test_runtime(self):
        # With the compiler installed too, the example shows that it is not looked for.
        self.install("Runtime", "Development")
        self.follow("runtime")

    def test_exports(self):
        self.install("Runtime")
        library = self.prefix / "lib/libflashrt.so"
        self.assertIn("soname: [libflashrt.so.0]", run("readelf", "--dynamic", library))
        exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library)
        header = "".join(x.read_text() for x in (self.prefix / "include/flashrt").glob("*.h"))
        declared = re.findall(r"^FLASHRT_API[^(]*\b(\w+)\(", header, re.MULTILINE)
        self.assertIn("flashrt_attention_forward", declared)
        self.assertCountEqual(exported.split(), declared)

    def test_packages(self):
        folder = self.scratch / "packages"
        quick = ("-D", "CPACK_DEBIAN_COMPRESSION_TYPE=gzip")
        run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, *quick)

        (archive,) = folder.glob("flash-*.tar.gz")
        self.prefix.mkdir()
        run("tar", "-xf", archive, "--strip-components=1", "-C", self.prefix)
        self.follow("tools")

        depends = {}
        for package in folder.glob("*.deb"):
            run("dpkg-deb", "--extract", package, self.scratch / "root")
            listed = run("dpkg-deb", "--field", package, "Depends").split(",")
            depends[package.name.split("_")[0]] = {entry.split()[0] for entry in listed}
        self.follow("tools", FLASH=str(self.scratch / "root/usr"))

        self.assertEqual(
            set(depends) - {"flash-mpi"}, {"flash-runtime", "flash-tools", "flash-dev"}
        )
        self.assertLessEqual({"libdnnl2", "libstdc++6"}, depends["flash-runtime"])
        self.assertNotRegex(" ".join(depends["flash-runtime"]), "mlir|llvm|mpi")
        self.assertLessEqual({"flash-runtime", "libmlir-22", "python3"}, depends["flash-tools"])
        self.assertLessEqual({"flash-runtime", "libmlir-22-dev"}, depends["flash-dev"])
