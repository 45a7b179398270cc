"""`python -m tests.differential [--count N] [--seed N]`."""

import argparse
import sys

from tests.differential.compare import run
from tests.support import Plane

parser = argparse.ArgumentParser(prog="python -m tests.differential")
parser.add_argument("--count", type=int, default=100_000, help="requests (default: %(default)s)")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--shown", type=int, default=20, help="undocumented differences to print")
options = parser.parse_args()
with Plane() as plane:
    outcomes, faults = run(plane, options.count, options.seed, options.shown)
for outcome, count in outcomes.most_common():
    print(f"{count:8,}  {outcome}")
print(f"{len(faults):8,}  undocumented differences")
sys.exit(bool(faults))
