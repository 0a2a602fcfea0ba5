"""What an export does to a folder. This needs no PyTorch."""

import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from flash_export import folder
from flash_export.console import ExportError

FIRST = ["graph.mlir", "in0.npy", "out0.npy", "out1.npy", "left/in0.npy"]
SECOND = ["graph.mlir", "in0.npy", "out0.npy", "right/in0.npy"]
RECORD = ".flash-export.sha256"


class Folder(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.out = self.scratch / "out"

    def export(self, names, text):
        with folder.replacing(self.out) as place:
            for name in names:
                (place / name).parent.mkdir(exist_ok=True)
                (place / name).write_text(text)

    def state(self):
        """Every entry's kind, and what it holds."""
        return {
            path: (path.lstat().st_mode, path.is_file() and path.read_text())
            for path in self.scratch.rglob("*")
        }

    def assert_refused(self, culprit):
        before = self.state()
        with self.assertRaisesRegex(ExportError, f"in the way(?s:.*)/{culprit}$"):
            self.export(SECOND, "second")
        self.assertEqual(self.state(), before)

    def test_a_second_export_leaves_nothing_of_the_first(self):
        self.export(FIRST, "first")
        self.export(SECOND, "second")
        names = {str(path.relative_to(self.out)) for path in self.out.rglob("*")}
        self.assertEqual(names, {*SECOND, "right", RECORD})
        self.assertEqual({(self.out / name).read_text() for name in SECOND}, {"second"})

    def test_files_of_the_user_stay(self):
        self.export(FIRST, "first")
        mine = [self.out / name for name in ("out1.npy", "out2.npy", "left/notes")]
        for path in mine:
            path.write_text("mine")
        self.export(SECOND, "second")
        self.export(SECOND, "third")
        self.assertEqual([path.read_text() for path in mine], ["mine"] * 3)

    def test_nothing_is_removed_through_a_link(self):
        self.export(FIRST, "first")
        (self.out / "left").symlink_to((self.out / "left").rename(self.scratch / "moved"))
        self.export(SECOND, "second")
        self.assertEqual((self.out / "left/in0.npy").read_text(), "first")

    def test_the_folder_itself_may_be_a_link(self):
        (self.scratch / "real").mkdir()
        self.out.symlink_to("real")
        self.export(FIRST, "first")
        self.export(SECOND, "second")
        self.assertEqual((self.scratch / "real/graph.mlir").read_text(), "second")

    def test_what_is_in_the_way_is_refused(self):
        (self.scratch / "same").write_text("first")
        for kind, make in {
            "file": lambda path: path.write_text("mine"),
            "link": lambda path: path.symlink_to(self.scratch / "same"),
            "link to a folder": lambda path: path.symlink_to(self.scratch / "same.d"),
            "dangling link": lambda path: path.symlink_to("absent"),
            "pipe": os.mkfifo,
        }.items():
            (self.scratch / "same.d").mkdir(exist_ok=True)
            for name in "graph.mlir", "out0.npy", "right", RECORD:
                with self.subTest(kind, name=name):
                    self.out = Path(tempfile.mkdtemp(dir=self.scratch))
                    self.export(FIRST if name != RECORD else [], "first")
                    (self.out / name).unlink(missing_ok=True)
                    make(self.out / name)
                    self.assert_refused(name)

    def test_a_graph_without_a_record_is_the_users(self):
        self.out.mkdir()
        (self.out / "graph.mlir").write_text("mine")
        self.assert_refused("graph.mlir")
        self.assertRaises(ExportError, folder.check, self.out)

    def test_a_failure_at_any_move_changes_nothing(self):
        self.export(FIRST, "first")
        before, rename = self.state(), Path.rename
        for moves in range(len(FIRST) + len(SECOND) + 2):
            outcomes = iter([True] * moves + [False])

            def failing(source, target, outcomes=outcomes):
                if not next(outcomes, True):
                    raise OSError("no space left")
                return rename(source, target)

            with mock.patch.object(Path, "rename", failing), self.assertRaises(OSError):
                self.export(SECOND, "second")
            self.assertEqual(self.state(), before)


if __name__ == "__main__":
    unittest.main()
