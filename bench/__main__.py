"""`python -m bench [area...] [--quick]`: run the benchmarks, print a Markdown table and write JSON."""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import signal
import sys
import time
import traceback
from pathlib import Path

from bench.harness import COMPILED_BUILD, Bench, BenchError
from bench.rows import table

FIRST = ("forwarding", "informers", "cache", "static_origin")


class OutOfTime(KeyboardInterrupt):
    """Of this kind, because an event loop would log any other exception and carry on."""


def areas():
    """The most telling first, for a run that is cut short."""
    names = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    modules = {name: importlib.import_module(f"bench.{name}") for name in (*FIRST, *names) if name[0] != "_"}
    return {name: module for name, module in modules.items() if hasattr(module, "run")}


def run_area(name, module, options):
    """The area's rows, and why it stopped early if it did."""
    rows = []
    signal.alarm(options.limit)
    try:
        with Bench(quick=options.quick, only=options.only) as bench:
            for row in module.run(bench):
                print(f"{name}: {row.measure}", file=sys.stderr)
                rows.append(row)
    except OutOfTime:
        return rows, f"it took more than {options.limit} s"
    except Exception as error:
        if not isinstance(error, BenchError | OSError):
            traceback.print_exc()
        return rows, str(error) or repr(error)
    finally:
        signal.alarm(0)
    return rows, None


def _out_of_time(*_):
    raise OutOfTime


def main():
    known = areas()
    parser = argparse.ArgumentParser(prog="python -m bench", description="Compare kubefront with its peers.")
    parser.add_argument("areas", nargs="*", metavar="area", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a small scale, for a rough figure")
    parser.add_argument(
        "--only", default="", metavar="WORD", help="only an area's parts with this in the name"
    )
    parser.add_argument(
        "--limit", type=int, default=900, metavar="SECONDS", help="for each area (default: %(default)s)"
    )
    parser.add_argument("--json", type=Path, default=Path("dist/bench.json"), help="default: %(default)s")
    options = parser.parse_args()
    if unknown := [name for name in options.areas if name not in known]:
        parser.error(f"no area {unknown[0]!r}: choose from {', '.join(known)}")
    if not COMPILED_BUILD.is_dir():
        parser.error("there is no compiled build: run `make compiled`")

    signal.signal(signal.SIGALRM, _out_of_time)
    machine = {"cpus": os.cpu_count(), "platform": platform.platform(), "python": platform.python_version()}
    report = {"machine": machine, "quick": options.quick, "only": options.only, "areas": {}, "errors": {}}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    verdicts = []
    for name in options.areas or known:
        began = time.monotonic()
        rows, error = run_area(name, known[name], options)
        print(f"\n## {name} ({time.monotonic() - began:.0f} s)\n\n{table(rows)}\n", flush=True)
        if error:
            print(f"error: {name}: {error}", file=sys.stderr)
            report["errors"][name] = error
        report["areas"][name] = [row.as_json() for row in rows]
        options.json.write_text(json.dumps(report, indent=1))
        verdicts += [row.met for row in rows if row.met is not None]

    print(f"{sum(verdicts)} of {len(verdicts)} targets met. The figures are in {options.json}.")
    if report["errors"]:
        print(f"These areas did not finish: {', '.join(report['errors'])}.")
    return 1 if report["errors"] or not all(verdicts) else 0


if __name__ == "__main__":
    sys.exit(main())
