"""Loopback indexes that hold a small wheel for each build in the knowledge base.

A page and its wheels are made when first asked for. Any other name gets a few plain releases.
"""

import re
import threading
from contextlib import contextmanager
from urllib.parse import unquote

from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import group_requirements
from support.servers import lay_out_onnxruntime, lay_out_pypi, lay_out_pytorch, serve
from support.stacks import SHIPPED
from support.wheels import make_wheel

SOURCES = "pypi,pytorch,onnxruntime"
_PLAIN = ("0.1", "1.19.5", "1.26.4", "3.20.3", "59.5.0", "99.0")
_PAGE = re.compile(r"/(?:simple|whl/(cu\d+)|.*/(onnxruntime-cuda-\d+)/pypi/simple)/([\w.-]+)/")


class _Requests(list):
    """The server records each request before it answers, which is when the page is made."""

    def __init__(self, root):
        self.root, self.made, self.lock = root, set(), threading.Lock()

    def append(self, request):
        if page := _PAGE.fullmatch(unquote(request.path)):
            with self.lock:
                if page[0] not in self.made:
                    self.made.add(page[0])
                    _publish(self.root, page[3], page[1] or page[2] or "")


def _publish(root, name, index):
    folder = root / "made" / index
    if name not in packages():
        lay_out_pypi(root, [make_wheel(folder, name, version) for version in _PLAIN])
        return
    builds = {
        build.full_version: build
        for build in SHIPPED.builds(name, "linux-64")
        if build.index == index and build.source in SOURCES.split(",") and not build.yanked
    }
    wheels = [_wheel(folder, build) for build in builds.values()]
    if not index:
        lay_out_pypi(root, wheels)
    else:
        (lay_out_pytorch if index.startswith("cu") else lay_out_onnxruntime)(root, index, wheels)


def _wheel(folder, build):
    """Of its requirements, those on known packages. The plain releases would meet no others."""
    texts = group_requirements(build)
    requires = [line for name in sorted(texts.keys() & packages().keys()) for line in texts[name]]
    minors = sorted(int(python[2:]) for python in build.pythons)
    pythons = f">=3.{minors[0]},<3.{minors[-1] + 1}" if minors else build.requires_python
    return make_wheel(
        folder, build.name, build.full_version, requires=requires, requires_python=pythons
    )


@contextmanager
def replica(root):
    """Yields the mirrors, as `gpufix.resolve` takes them."""
    with serve(root) as server:
        server.requests = _Requests(root)
        yield [
            f"pypi={server.url}/simple",
            f"pytorch={server.url}/whl",
            f"onnxruntime={server.url}/PublicPackages/_packaging",
        ]
