"""Points a tool's outputs at files of every kind, all in the current folder.

Usage: check_outputs.py flash-opt|flash-run
"""

import os
import stat
import subprocess
import sys
from pathlib import Path

GRAPH = """func.func @main(%x: f32) -> (f32, f32) {
  %y = arith.negf %x : f32
  return %y, %x : f32, f32
}"""


def run(*command, **streams):
    subprocess.run(command, check=True, **{"stdout": subprocess.PIPE, **streams})


def snapshot():
    return {
        path: (path.lstat().st_ino, path.is_file() and path.read_bytes())
        for path in Path().rglob("*")
    }


def refuses(message, *command, **streams):
    """The command fails with the message, and leaves every file as it was."""
    before = snapshot()
    done = subprocess.run(command, capture_output=True, text=True, check=False, **streams)
    assert done.returncode == 1 and message in done.stderr, (command, done.stderr)
    assert snapshot() == before, command


def other_names(name):
    """Other spellings of a file, and links to it."""
    os.symlink(name, f"soft-{name}")
    names = [name, f"folder/../{name}", str(Path(name).absolute()), f"here/soft-{name}"]
    if Path(name).exists():
        os.link(name, f"hard-{name}")
        names.append(f"hard-{name}")
    return names


def check_kinds(name, command):
    """`command` gives the words that write one output to a path."""
    run(*command(name))
    contents = Path(name).read_bytes()
    assert contents

    os.mkfifo(f"{name}.pipe")
    os.symlink(f"{name}.pipe", f"{name}.to-pipe")
    reader = os.open(f"{name}.pipe", os.O_RDONLY | os.O_NONBLOCK)
    for path in f"{name}.pipe", f"{name}.to-pipe":
        run(*command(path))
        assert os.read(reader, 1 << 16) == contents and Path(path).is_fifo()

    # First the link's target is missing, and then it is private.
    link, target = Path(f"folder/{name}.link"), Path(f"{name}.target")
    link.symlink_to(".." / target)
    run(*command(link))
    assert link.is_symlink() and target.read_bytes() == contents
    target.write_text("old")
    target.chmod(0o600)
    run(*command(link))
    assert link.is_symlink() and target.read_bytes() == contents
    assert stat.S_IMODE(target.stat().st_mode) == 0o600

    # A log that the shell has opened for appending keeps what it holds.
    log = Path(f"{name}.log")
    log.write_text("earlier")
    with log.open("ab") as stream:
        run(*command(f"/dev/fd/{stream.fileno()}"), pass_fds=[stream.fileno()])
    assert log.read_bytes() == b"earlier" + contents

    os.symlink(f"{name}.loop", f"{name}.loop")
    refuses("levels of symbolic links", *command(f"{name}.loop"))
    refuses("Is a directory", *command("folder"))
    refuses("No such file", *command("absent/file"))
    if os.geteuid() != 0:
        target.chmod(0o400)
        refuses("it is read-only", *command(target))


def check_flash_opt():
    tool = ("flash-opt", "graph")
    check_kinds("result", lambda path: (*tool, "-o", path))
    check_kinds("report", lambda path: (*tool, f"--flash-report=output={path}"))

    for path in other_names("graph"):
        refuses("it is also the graph", *tool, f"--flash-report=output={path}")
    with open("graph") as graph:
        refuses("it is also the graph", "flash-opt", "--flash-report=output=graph", stdin=graph)
    for path in other_names("new"):
        refuses("it is also the output", *tool, f"--flash-report=output={path}", "-o", "new")
    for path in "result", "result.pipe", "folder/result.link", "graph":
        refuses("unknown target", *tool, "--flash-legalize=target=abacus", "-o", path)

    refuses("it is also the graph", *tool, "--mlir-generate-reproducer=graph")
    twice = subprocess.run(
        [*tool, *["--flash-report=output=twice"] * 2], capture_output=True, check=False
    )
    assert b"an earlier output" in twice.stderr

    run(*tool, "-o", "graph")
    assert Path("graph").read_bytes() == Path("result").read_bytes()


def check_flash_run():
    tool = ("flash-run", "graph", "-O0")
    check_kinds("array", lambda path: (*tool, "--seed=1", "--output", path))

    for path in other_names("new"):
        refuses("it is also the output 'new'", *tool, "--output=new", "--output", path)
    for path in other_names("graph"):
        refuses("it is also the graph", *tool, "--output=new", "--output", path)
    for path in other_names("array"):
        refuses("it is also the output 'array'", *tool, "--output=array", "--output", path)
        refuses("it is also the input 'array'", *tool, "--input=array", "--output", path)
        refuses("it is also the expected result", *tool, "--expect=array", "--output", path)

    for name, role in ("graph", "the graph"), ("array", "the output"):
        with open(name, "r+b") as file:
            flags = "--output=array", f"--output=/dev/fd/{file.fileno()}"
            refuses(f"it is also {role}", *tool, *flags, pass_fds=[file.fileno()])

    # --emit replaces what it has made, and nothing else.
    run(*tool, "--emit=model")
    run(*tool, "--emit=model")
    caller = "void caller_on_words(void); void flash_graph(void) { caller_on_words(); }"
    run("cc", "-xc", "-c", "-", "-o", "caller.o", input=caller.encode())
    refuses("--emit did not make the file", *tool, "--emit=caller")
    for suffix in "h", "o":
        Path(f"own_{suffix}.{suffix}").write_text("int mine;")
        refuses("--emit did not make the file", *tool, f"--emit=own_{suffix}")
        os.symlink("graph", f"graph_{suffix}.{suffix}")
        refuses("it is also the graph", *tool, f"--emit=graph_{suffix}")
    os.symlink("both.o", "both.h")
    refuses("it is also the output 'both.o'", *tool, "--emit=both")


Path("graph").write_text(GRAPH)
os.mkdir("folder")
os.symlink(".", "here")
{"flash-opt": check_flash_opt, "flash-run": check_flash_run}[sys.argv[1]]()
