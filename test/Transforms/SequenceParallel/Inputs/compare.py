"""compare.py PREFIX RESULTS RANKS ARGUMENT... -- MPIRUN...

Runs flash-run on one rank, and expects the same results on each of the comma-separated RANKS.
"""

import json
import subprocess
import sys

prefix, count, all_ranks, *rest = sys.argv[1:]
arguments, mpirun = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
files = [f"{prefix}.{number}.npy" for number in range(int(count))]
command = ["flash-run", "-O0", "--threads=1", *arguments]

subprocess.run([*command, *(f"--output={file}" for file in files)], check=True)
for ranks in all_ranks.split(","):
    checks = ["--tolerance=1e-5", "--benchmark=1", *(f"--expect={file}" for file in files)]
    run = subprocess.run([*mpirun, "-n", ranks, *command, *checks], capture_output=True, text=True)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert "remark" not in run.stderr, "something was not spread"
    assert run.stdout.count(" matches ") == len(files), "each message is printed once"
    assert json.loads(run.stdout.splitlines()[-1])["exchanged_bytes"] > 0
