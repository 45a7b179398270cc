"""`python -m tests.soak [--seconds N] [--seed N] [--plant FAULT]`."""

import argparse
import collections
import functools
import sys
from pathlib import Path

from tests.soak.planted import FAULTS, OUTSIDE_THE_HISTORY
from tests.soak.run import soak

SHOWN_OF_EACH_KIND = 5


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description="Work under faults, and check.")
    parser.add_argument("--seconds", type=float, default=600, help="how long faults go on (default: 600)")
    parser.add_argument("--seed", type=int, default=1, help="for the clients' choices and the faults' order")
    parser.add_argument(
        "--plant", choices=[*FAULTS, *OUTSIDE_THE_HISTORY], help="give the gateways a bug for it to find"
    )
    options = parser.parse_args()

    logs = Path(f"dist/soak-{options.seed}")
    say = functools.partial(print, flush=True)
    violations = soak(options.seconds, options.seed, plant=options.plant, logs=logs, say=say)
    counts = collections.Counter()
    for violation in violations:
        counts[violation.kind] += 1
        if counts[violation.kind] <= SHOWN_OF_EACH_KIND:
            print(violation)
    print(f"FAILED: {dict(counts)}. The logs are in {logs}." if violations else "Passed.")
    return bool(violations)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(f"error: {error}")
