"""Peers: the tools that orch is compared with, installed from their registries on first use."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from measurements import Options


def install_from_pypi(prefix: Path, *packages: str) -> None:
    """Also installs Python into `prefix`, since the system's may be too old for `packages`."""
    create_command = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create_command, "-p", prefix, "python=3.12", "pip"], check=True)
    subprocess.run(
        [
            prefix / "bin/python",
            "-m",
            "pip",
            "install",
            "-q",
            "--root-user-action=ignore",
            *packages,
        ],
        check=True,
    )


def install_from_crates_io(prefix: Path, *packages: str) -> None:
    subprocess.run(["cargo", "install", "-q", "--locked", "--root", prefix, *packages], check=True)


# Maps a peer's name to its (install function, executable name, packages).
PEERS: dict[str, tuple[Callable[..., None], str, list[str]]] = {
    "orkestra": (install_from_pypi, "orkestra", ["orkestra-runtime==0.5.5"]),
    "prek": (install_from_pypi, "prek", ["prek==0.6.3"]),
    "cc-toolgate": (install_from_crates_io, "cc-toolgate", ["cc-toolgate@0.6.3"]),
    "lancedb": (
        install_from_pypi,
        "python",
        ["lancedb==0.42.1", "onnxruntime", "tokenizers", "huggingface_hub"],
    ),
}


def ensure_peer(options: Options, name: str) -> Path:
    """Returns the executable of the peer `name`, installing it if necessary."""
    if name in options.peer_overrides:
        return options.peer_overrides[name]
    install, program, packages = PEERS[name]
    prefix = options.cache_directory / packages[0].replace("==", "@")
    if not (prefix / "installed").exists():
        install(prefix, *packages)
        (prefix / "installed").touch()
    return prefix / "bin" / program
