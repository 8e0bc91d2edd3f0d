"""Measure everything again: run each command that the results name, in their order."""

import argparse
import shlex
import subprocess
import sys

from record import ROOT, TOPICS, results_of


def commands(topics: list[str]) -> list[str]:
    rows = (row for topic in topics for result in results_of(topic).values() for row in result["rows"])
    return list(dict.fromkeys(row["run"]["command"] for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)}; by default all")
    parser.add_argument("--list", action="store_true", help="print the commands, and run none")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(TOPICS):
        parser.error(f"there is no topic {', '.join(unknown)}")
    failed = []
    for command in commands(options.topics or list(TOPICS)):
        print(command, flush=True)
        if (
            not options.list
            and subprocess.run([sys.executable, *shlex.split(command)[1:]], cwd=ROOT).returncode
        ):
            failed.append(command)
    sys.exit("These failed:\n" + "\n".join(failed) if failed else 0)
