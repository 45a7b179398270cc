"""Finds etcd, the Kubernetes programs and Helm: the ones the user names, else pinned conda-forge builds."""

import asyncio
import contextlib
import fcntl
import os
import platform
import re
import shutil
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kubefront.testing.errors import ControlPlaneError

Progress = Callable[[str, int, int], None]
"""Told a package's name, the bytes downloaded so far and its size. It is called from another thread."""

LATEST = "1.34"
KUBERNETES_PINS = {
    "1.29": "1.29.4",
    "1.30": "1.30.3",
    "1.31": "1.31.4",
    "1.32": "1.32.3",
    "1.33": "1.33.4",
    "1.34": "1.34.3",
}
# Program -> its package and pinned version. None stands for the Kubernetes version that is asked for.
PACKAGES = {
    "etcd": ("etcd", "3.4.16"),
    "helm": ("kubernetes-helm", "4.2.0"),
    "kubectl": ("kubernetes-client", None),
    "kube-apiserver": ("kubernetes-server", None),
    "kube-controller-manager": ("kubernetes-server", None),
    "kube-scheduler": ("kubernetes-server", None),
}
SUBDIRS = {
    ("Linux", "x86_64"): "linux-64",
    ("Linux", "aarch64"): "linux-aarch64",
    ("Linux", "ppc64le"): "linux-ppc64le",
    ("Darwin", "x86_64"): "osx-64",
    ("Darwin", "arm64"): "osx-arm64",
}
OWN_BINARIES = "put your own build in a directory and name that in KUBEFRONT_BINARIES"


@dataclass(frozen=True)
class Package:
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Binaries:
    """Where the programs come from. The first of these that has a program wins.

    1. `paths`, keyed by `PROGRAM-VERSION` (`kube-apiserver-1.32`) or `PROGRAM`.
    2. Files with those names in `directory`, which defaults to `$KUBEFRONT_BINARIES`.
    3. The cache, which is filled from conda-forge once, however many processes ask at the same time.
    """

    def __init__(
        self,
        paths: Mapping[str, str | Path] | None = None,
        *,
        directory: str | Path | None = None,
        cache: str | Path | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._paths = dict(paths or {})
        self._directory = directory or os.environ.get("KUBEFRONT_BINARIES")
        self._progress = progress
        self.cache = Path(cache or os.environ.get("KUBEFRONT_CACHE") or _user_cache()).expanduser().absolute()

    def path(self, program: str, version: str = LATEST) -> Path:
        """The program's absolute path. `version` is that of Kubernetes, as `1.34` or `1.34.3`."""
        own = self._own(program, version)
        if own is None:
            return self.fetch(_package_of(program, version)) / program
        if not (own.is_file() and os.access(own, os.X_OK)):
            raise ControlPlaneError(f"{own}, named as {program}, is not an executable file")
        return own

    def fetch(self, package: Package) -> Path:
        """The `bin` directory of a self-contained conda-forge package, downloaded if need be."""
        home = self.cache / f"{package.name}-{package.version}-{_subdir(package)}"
        if not home.is_dir():
            self.cache.mkdir(parents=True, exist_ok=True)
            with open(f"{home}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not home.is_dir():
                    self._install(package, home)
        return home

    def _own(self, program: str, version: str) -> Path | None:
        names = (f"{program}-{version}", program)
        for name in names:
            if name in self._paths:
                return Path(self._paths[name]).expanduser().absolute()
        if not self._directory:
            return None
        directory = Path(self._directory).expanduser().absolute()
        if not directory.is_dir():
            raise ControlPlaneError(f"{directory}, named as the directory of binaries, is not a directory")
        return next((directory / name for name in names if (directory / name).exists()), None)

    def _install(self, package: Package, home: Path) -> None:
        # The rename comes last, so an interrupted download never looks like a finished one.
        staging = Path(f"{home}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        _run_aside(_download(package, staging, self._progress))
        (staging / "prefix" / "bin").rename(home)
        shutil.rmtree(staging, ignore_errors=True)


def _run_aside(work: Coroutine[None, None, None]) -> None:
    """Run on a thread of its own, as the caller may be inside an event loop. Ctrl-C cancels it."""
    with contextlib.closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as pool:
        task = loop.create_task(work)
        try:
            pool.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kubefront")


def _package_of(program: str, version: str) -> Package:
    if program not in PACKAGES:
        raise ControlPlaneError(f"unknown program {program!r}: choose from {', '.join(PACKAGES)}")
    name, pinned = PACKAGES[program]
    exact = pinned or KUBERNETES_PINS.get(version, version)
    if not re.fullmatch(r"\d+\.\d+\.\d+", exact):
        known = ", ".join(KUBERNETES_PINS)
        raise ControlPlaneError(f"no pinned Kubernetes {version!r}: choose from {known}, or {OWN_BINARIES}")
    return Package(name, exact)


def _subdir(package: Package) -> str:
    system, machine = platform.system(), platform.machine()
    if (system, machine) not in SUBDIRS:
        raise _no_build(package, f"{system} on {machine}")
    return SUBDIRS[system, machine]


def _no_build(package: Package, where: str) -> ControlPlaneError:
    return ControlPlaneError(
        f"conda-forge has no {package} for {where}: use x86-64 Linux (a container will do), or {OWN_BINARIES}"
    )


async def _download(package: Package, staging: Path, progress: Progress | None) -> None:
    try:
        import rattler
    except ImportError:
        raise ControlPlaneError(
            f"fetching {package} needs the extra: pip install 'kubefront[testing]', or {OWN_BINARIES}"
        ) from None

    class Reporter(rattler.InstallerReporter):
        def on_download_progress(self, download_idx: int, done: int, total: int | None) -> None:
            report(done)

    def report(done: int) -> None:
        if progress is not None:
            progress(str(package), done, size)

    subdir, size = _subdir(package), 0
    report(0)
    try:
        index = rattler.Gateway(cache_dir=staging.parent / "index")
        spec = f"{package.name} =={package.version}"
        found = await index.query(["conda-forge"], [rattler.Subdir(subdir)], [spec], recursive=False)
        records = [record for source in found for record in source]
        if not records:
            raise _no_build(package, subdir)
        record = max(records, key=lambda record: record.build_number)
        size = record.size or 0
        # These are Go programs, so their declared dependencies (a kubelet, among others) are left out.
        reporter = Reporter()  # type: ignore[abstract]  # the other callbacks default to doing nothing
        await rattler.install(
            [record], staging / "prefix", staging / "packages", show_progress=False, reporter=reporter
        )
    except ControlPlaneError:
        raise
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise ControlPlaneError(
            f"could not fetch {package} from conda-forge ({cause}): check the network, or {OWN_BINARIES}"
        ) from error
    report(size)
