"""A loopback conda channel whose Python is the running one."""

import hashlib
import sys
from pathlib import Path

from gpufix.conda.records import CondaPackage
from gpufix.machine.host import get_running_python
from support.channels import Channel

SITE = f"lib/python{get_running_python()}/site-packages"


class Forge:
    def __init__(self, shop):
        self.shop, self.channel = shop, Channel(shop.server.folder / "forge")
        real = Path(sys.executable).resolve()
        # With pyvenv.cfg, a copy of the interpreter takes the prefix for its own.
        files = {"bin/python": real.read_bytes(), "pyvenv.cfg": f"home = {real.parent}\n"}
        version = f"{get_running_python()}.1"
        self.python = self.locked(self.channel.add("python", version, files=files), ())

    def distribution(self, name, version, **options):
        add = self.channel.add_distribution
        return self.locked(
            add(name, version, "0", python=get_running_python(), **options), ("python",)
        )

    def locked(self, path, depends):
        name, version, build = path.name.removesuffix(".tar.bz2").rsplit("-", 2)
        hashes = {
            kind: hashlib.new(kind, path.read_bytes()).hexdigest() for kind in ("md5", "sha256")
        }
        url = f"{self.shop.server.url}/forge/linux-64/{path.name}"
        fields = {"name": name, "version": version, "build": build, "depends": depends}
        return CondaPackage(url=url, **fields, **hashes)

    def lock(self, conda=(), pip=(), **fields):
        channels = (f"{self.shop.server.url}/forge",)
        conda = (self.python, *conda)
        self.shop.lock(*pip, file="conda-lock.yml", conda=conda, channels=channels, **fields)
