"""A machine behind three mirrors, each with a password of its own, and a project to work on."""

import base64
import sys
from pathlib import Path
from urllib.parse import quote

from gpufix.cli.main import main
from gpufix.machine.host import get_running_python
from support.applying import AMPERE, Result, Workshop
from support.forge import Forge
from support.locking import Site
from support.servers import serve

SECRET = "hunter2"
TAG = "cp{0}{1}-cp{0}{1}-linux_x86_64".format(*sys.version_info)


class Node:
    def __init__(self, root, servers, capture, monkeypatch):
        self.root, self.home, self.cache = root, root / "home", root / "scratch" / "cache"
        self._servers, self._capture, self._monkeypatch = servers, capture, monkeypatch
        self.said, self.mirrors, self._logins = "", {}, []
        self.pypi, self.pytorch = self._site("pypi", "simple"), self._site("pytorch", "whl")
        self.shop = Workshop(Path.cwd(), self.pypi.server, capture)
        self.pytorch.add(
            "torch", "2.0.1+cu118", "cu118", tag=TAG, requires=["plain", "triton==2.0.0"]
        )
        self.pypi.add("plain", "1.0")
        self.pypi.add("numpy", "1.26.4")
        self.pypi.add("triton", "2.0.0")
        self.pypi.add_sdist("built", "1.0")
        Path("requirements.txt").write_text("torch==2.0.1+cu118\nbuilt\n")

    def add_channel(self):
        self.conda = self._site("conda-forge", "forge")
        self.forge = Forge(Workshop(Path.cwd(), self.conda.server, self._capture))
        self.forge.distribution("six", "1.0")
        self.forge.distribution("pip", "1.0")
        Path("environment.yml").write_text(
            "channels: [conda-forge, nodefaults]\n"
            "dependencies: [six, {pip: [torch==2.0.1+cu118, built]}]\n"
        )

    def _site(self, source, path):
        (folder := self.root / "servers" / source).mkdir(parents=True)
        login = ("me", f"{SECRET}/@{source}")
        server = self._servers.enter_context(serve(folder, auth=login))
        address = server.url.replace("://", f"://me:{quote(login[1], safe='')}@")
        self._logins.append(base64.b64encode(":".join(login).encode()))
        self.mirror(source, f"{address}/{path}")
        return Site(folder, server)

    def mirror(self, source, url):
        self.mirrors[source] = url
        self._monkeypatch.setenv("GPUFIX_MIRRORS", " ".join(map("=".join, self.mirrors.items())))

    def shut_down(self):
        self._servers.close()

    def run(self, *words, status=0):
        self._capture.readouterr()
        result = Result(main(list(map(str, words))), *self._capture.readouterr())
        self.said += result.out + result.err
        assert result.status == status, result.out + result.err
        return result

    def resolve(self, *words, file="requirements.txt", target=AMPERE, status=0):
        options = ["--python", get_running_python(), "--source", ",".join(self.mirrors), *target]
        return self.run("resolve", "--for", file, *options, *words, status=status)

    def apply(self, *words, status=0):
        return self.run("apply", "--yes", "--json", "--no-check", *words, status=status)

    def works(self, env=".venv"):
        return self.shop.python("import torch, plain, built; print(torch.origin)", env) == "cu118"

    def files_in(self, name):
        folder = self.root / name
        return [str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()]

    def leaks(self):
        """The files that hold a password, in their name or their bytes, and what was printed."""
        marks = [SECRET.encode(), *self._logins]
        found = [
            str(path.relative_to(self.root))
            for path in self.root.rglob("*")
            if path.is_file() and not path.is_symlink() and "site-packages/pip/" not in str(path)
            if any(mark in bytes(path) + path.read_bytes() for mark in marks)
        ]
        return found + [line for line in self.said.splitlines() if SECRET in line]
