"""`python -m bench [area...] [--quick]`: run the benchmarks, print a Markdown table and write JSON."""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import sys
from pathlib import Path

from bench.harness import Bench, BenchError
from bench.rows import table


def areas():
    names = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    modules = {name: importlib.import_module(f"bench.{name}") for name in names if not name.startswith("_")}
    return {name: module for name, module in modules.items() if hasattr(module, "run")}


def main():
    known = areas()
    parser = argparse.ArgumentParser(prog="python -m bench", description="Compare kubefront with its peers.")
    parser.add_argument("areas", nargs="*", metavar="area", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a small scale, for a rough figure")
    parser.add_argument(
        "--only", default="", metavar="WORD", help="only an area's parts with this in the name"
    )
    parser.add_argument("--json", type=Path, default=Path("dist/bench.json"), help="default: %(default)s")
    options = parser.parse_args()
    if unknown := [name for name in options.areas if name not in known]:
        parser.error(f"no area {unknown[0]!r}: choose from {', '.join(known)}")

    results, failed = {}, False
    for name in options.areas or known:
        rows = results[name] = []
        try:
            with Bench(quick=options.quick, only=options.only) as bench:
                for row in known[name].run(bench):
                    print(f"{name}: {row.measure}", file=sys.stderr)
                    rows.append(row)
        except (BenchError, OSError) as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            failed = True
        print(f"\n## {name}\n\n{table(rows)}\n", flush=True)

    machine = {"cpus": os.cpu_count(), "platform": platform.platform(), "python": platform.python_version()}
    report = {name: [row.as_json() for row in rows] for name, rows in results.items()}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(
        json.dumps({"machine": machine, "quick": options.quick, "areas": report}, indent=1)
    )
    verdicts = [row.met for rows in results.values() for row in rows if row.met is not None]
    print(f"{sum(verdicts)} of {len(verdicts)} targets met. The figures are in {options.json}.")
    return 1 if failed or not all(verdicts) else 0


if __name__ == "__main__":
    sys.exit(main())
