"""What pip's files and variables say: https://pip.pypa.io/en/stable/topics/configuration/."""

import configparser
import os
import sys
from pathlib import Path

import platformdirs

from gpufix.errors import InputError
from gpufix.system.textfiles import read_text


def pip_settings() -> dict[str, str]:
    """What `pip install` would be given, by option name."""
    parser = _Parser(strict=False)
    for path in filter(os.path.isfile, _files()):
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            # The parser's own message quotes the line, which may hold a password.
            remedy = "Correct it; `pip config list` shows the fault."
            raise InputError("not a pip settings file", where=str(path), remedy=remedy) from None
    sections = [parser[name] for name in ("global", "install") if name in parser]
    pairs = [pair for section in sections for pair in section.items()]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {parser.optionxform(name): value.strip() for name, value in pairs if value}


class _Parser(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        """pip takes `index_url` and `--index-url` for `index-url`, in any file."""
        name = optionstr.lower().replace("_", "-").removeprefix("--")
        return "timeout" if name == "default-timeout" else name


def _files() -> list[Path]:
    """In rising priority."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    folders = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True, multipath=True)
    name, legacy = ("pip.ini", "pip") if os.name == "nt" else ("pip.conf", ".pip")
    system = [*folders.site_config_dir.split(os.pathsep), "/etc"]
    on_mac = [f"{Path.home()}/.config/pip"] if sys.platform == "darwin" else []
    user = [f"{Path.home()}/{legacy}", *on_mac, folders.user_config_dir]
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    if chosen and Path(chosen).is_file():
        return [*(Path(folder, name) for folder in (*system, active)), Path(chosen)]
    return [Path(folder, name) for folder in (*system, *user, active)]
