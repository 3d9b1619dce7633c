"""The commands that need no network, beside `env-doctor check` with no torch for it to import."""

import shutil

from harness import Row, env_doctor, machine, side_by_side

from gpufix.paths import locate_shipped

PEER = "`env-doctor check`"
IMPOSSIBLE = (
    "torch==2.1.2 torchvision==0.16.2 torchaudio==2.1.2 xformers==0.0.23.post1 "
    "onnxruntime-gpu==1.17.1 ctranslate2==4.4.0"
)
PROJECT = "torch==2.3.1\ntorchvision==0.18.1\nonnxruntime-gpu\ntransformers>=4.40\nnumpy\ntqdm\n"
LOG = """\
torch 1.12.1+cu102 on an NVIDIA A40, driver 535.104.05
Traceback (most recent call last):
  File "train.py", line 88, in <module>
    loss = model(batch.cuda()).mean()
RuntimeError: CUDA error: no kernel image is available for execution on the device
"""


def rows(bench):
    folder = bench.subfolder("offline")
    (folder / "requirements.txt").write_text(PROJECT)
    (folder / "log.txt").write_text(LOG)
    blackwell = machine(bench.folder, "NVIDIA GeForce RTX 5090", "12.0", "580.65.06")
    crowded = {"GPUFIX_CACHE_DIR": str(_tenfold_cache(bench.folder / "tenfold"))}

    def resolve(request, **options):
        words = ["resolve", "--offline", "--python", "3.11", *request.split()]
        return bench.command(*words, **options)

    matrix = ["matrix", "--offline", "--python", "3.11", "--for", folder / "requirements.txt"]
    cases = {
        "`detect`": (bench.command("detect"), 1 / 2),
        "`explain`": (bench.command("explain", folder / "log.txt", status=1), 1 / 2),
        "`resolve --offline torch`": (resolve("torch"), 1 / 2),
        "... with ten times the builds": (resolve("torch", env=crowded), 1 / 2),
        "... torch, torchvision, onnxruntime-gpu": (
            resolve("torch torchvision onnxruntime-gpu"),
            1 / 2,
        ),
        "... six impossible pins": (resolve(IMPOSSIBLE, env=blackwell, status=1), 3 / 2),
        "`matrix`, three GPU packages": (bench.command(*matrix), 1),
    }
    commands = {what: command for what, (command, _) in cases.items()}
    timings = side_by_side({PEER: env_doctor(bench.folder, bench.variables), **commands}, 7)
    for what, (_, goal) in cases.items():
        yield Row(what, timings[what], PEER, timings[PEER], goal)


def _tenfold_cache(folder):
    """A user's cache that makes ten times the builds, none of them of torch or its libraries."""
    source, builds = locate_shipped("knowledge") / "builds", folder / "knowledge" / "builds"
    for copy in range(9):
        for package in filter(lambda path: path.is_dir(), source.iterdir()):
            shutil.copytree(package, builds / f"{package.name}-{copy}", dirs_exist_ok=True)
    return folder
