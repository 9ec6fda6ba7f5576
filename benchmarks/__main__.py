"""Run fastreg beside its peers, and print a Markdown table. Progress goes to standard error."""

import argparse
import subprocess
import sys
from pathlib import Path

from . import nist, report, stages, threshold
from .data import reference_folder

HERE = Path(__file__).parent
PROFILES = {
    "all": ["test_targets", "test_breadth"],
    "targets": ["test_targets"],
    "breadth": ["test_breadth"],
    "threshold": ["test_threshold"],
}
TABLES = {"nist": nist.table, "stages": stages.table}  # from reference data; nothing is timed


def _arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    profiles = [*PROFILES, *TABLES]
    add("profile", nargs="?", default="all", choices=profiles, help="all: targets and breadth")
    add("-k", default="", metavar="WORDS", help="pytest's filter, such as 'LWLR and 20kx8'")
    add("--worst-first", action="store_true", help="sort by ratio over target")
    add("--scale", type=float, default=1.0, help="shrink the shapes; 0.01 is a smoke run")
    add("--full", action="store_true", help="threshold: also run the very slow direct solves")
    add("--json", type=Path, help="where to save the results (.benchmarks/PROFILE.json)")
    add("--load", type=Path, metavar="JSON", help="print saved results instead of running")
    add("--plot", type=Path, help="threshold: where to save the picture (beside the JSON)")
    return parser.parse_args()


def _run(args, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    suites = [f"{HERE / 'test_suites.py'}::{suite}" for suite in PROFILES[args.profile]]
    options = ["-q", "-rfE", "--tb=short", "--benchmark-quiet", f"--benchmark-json={path}"]
    options += ["-k", args.k, f"--scale={args.scale}", *(["--full"] if args.full else [])]
    command = [sys.executable, "-m", "pytest", *suites, *options]
    return subprocess.run(command, stdout=sys.stderr, check=False).returncode


def main():
    args = _arguments()
    if args.profile in TABLES:
        if not (folder := reference_folder()):
            return "Set FASTREG_REFERENCE_DATA to the folder that CONTRIBUTING.md describes."
        return print(TABLES[args.profile](folder))
    path = args.load or args.json or HERE.parent / ".benchmarks" / f"{args.profile}.json"
    status = 0 if args.load else _run(args, path)
    has_results = path.exists() and path.stat().st_size
    records, about = report.load(path, PROFILES[args.profile]) if has_results else ([], "")
    if not records:
        return f"{path} holds no results of the profile {args.profile!r}."
    if args.profile == "threshold":
        print(threshold.table(records), about, sep="\n\n")
        threshold.plot(records, picture := args.plot or path.with_suffix(".png"))
        print(f"The plot is in {picture}.", file=sys.stderr)
    else:
        print(report.ratios(records, args.worst_first), about, sep="\n\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
