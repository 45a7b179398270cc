"""Running the real command."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "kubefront"]


def kubefront(*arguments, env=None, command=COMMAND):
    result = subprocess.run(
        [*command, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result


def refusal(*arguments, **options):
    """The one line that a failed command printed."""
    result = kubefront(*arguments, **options)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line
