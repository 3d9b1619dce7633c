"""A project folder with a loopback index, to apply small locks of real wheels in."""

import hashlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpufix import __version__
from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import get_builds_path, get_stamp_path, get_user_knowledge
from gpufix.cli.main import main
from gpufix.environment.discovery import find_environment
from gpufix.environment.inventory import Inventory
from gpufix.indexes.uv_settings import find_uv
from gpufix.lockfiles.model import Download, Header, Lock, PipPackage
from gpufix.machine.host import get_running_python
from gpufix.output.files import write_lock
from gpufix.target import Gpu, Target
from support.servers import Server, lay_out_pypi
from support.wheels import make_wheel

AMPERE = ("--gpu", "RTX 3090", "--driver", "550.54.14")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def changes(self):
        return {(change["action"], change["name"]) for change in self.json["changes"]}


@dataclass
class Workshop:
    folder: Path
    server: Server
    capture: object

    def wheel(self, name, version="1.0", **options):
        """Publish a wheel on the default index, and return it as a lock has it."""
        path = make_wheel(self.server.folder / "made", name, version, **options)
        lay_out_pypi(self.server.folder, [path])
        served = (f for f in self.server.folder.glob(f"packages/*/*/*/{path.name}"))
        same = next(file for file in served if file.read_bytes() == path.read_bytes())
        return self.locked(name, version, same)

    def locked(self, name, version, path):
        """The file `path`, which the server serves, as a lock has it."""
        url = f"{self.server.url}/{path.relative_to(self.server.folder).as_posix()}"
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        file = Download(path.name, url, digest, path.stat().st_size)
        files = {"wheels": (file,)} if path.suffix == ".whl" else {"sdist": file}
        return PipPackage(name=name, version=version, **files)

    def lock(self, *pip, file="pylock.toml", python=None, platform="linux-64", stack=(), **fields):
        gpus = (Gpu("GeForce RTX 3090", "8.6"),)
        python = python or get_running_python()
        target = Target(gpus=gpus, driver="550.54.14", platform=platform, python=python)
        header = Header(target=target, stack=stack)
        write_lock(self.folder / file, Lock(header=header, pip=pip, **fields))

    def run(self, *words):
        self.capture.readouterr()
        status = main(["apply", *map(str, words)])
        return Result(status, *self.capture.readouterr())

    def apply(self, *words):
        """Apply, which must succeed."""
        result = self.run("--yes", "--json", *words)
        assert result.status == 0, result.err
        return result

    def installed(self, env=".venv"):
        found = Inventory(find_environment(str(env))).distributions
        return {d.name: d.version for d in found if d.name not in ("pip", "setuptools")}

    def python(self, code, env=".venv"):
        """What `code` prints in the environment."""
        variables = {k: v for k, v in os.environ.items() if k != "LD_LIBRARY_PATH"}
        command = [self.folder / env / "bin/python", "-c", code]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def uv(self, *words, env=".venv"):
        """Change the environment behind gpufix's back."""
        command = [find_uv(), "pip", *map(str, words), "--quiet", "--python", str(env)]
        subprocess.run(command, check=True)


def teach(name, version, source="pypi", **fields):
    """Add a build to the user's knowledge base."""
    known = {"source": source, "platform": "linux-64", "evidence": "measured"}
    build = Build(name=name, version=version, **known | fields)
    path = get_builds_path(get_user_knowledge(), name, "linux-64", source)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(msgspec.json.encode(build) + b"\n")
    get_stamp_path(path).write_text(__version__)


def contents(folder):
    """Every path under `folder`, with its mode and its bytes or link."""
    found = {}
    for path in Path(folder).rglob("*"):
        link = path.is_symlink() and path.readlink()
        found[path.relative_to(folder)] = (
            path.lstat().st_mode,
            link or (path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()),
        )
    return found


def publish_on_day(shop, name, version, day, code="", **options):
    """Put a wheel of one module on the default index, as uploaded on `day`."""
    files = {f"{name}/__init__.py": code}
    wheel = make_wheel(shop.server.folder / "made", name, version, files=files, **options)
    lay_out_pypi(shop.server.folder, [wheel], uploaded=f"{day}T00:00:00Z")
