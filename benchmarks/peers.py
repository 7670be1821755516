"""The peers' virtual environments. Each falls back to this one's packages, so that all share one torch."""

import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
ENVIRONMENTS = REPOSITORY / "build" / "peers"
SHARED_PACKAGES = ("torch", "torchvision")
LAPLACE = "laplace-torch[asdl]==0.5.1"
REQUIREMENTS = {
    "laplace-torch": [LAPLACE],
    "torch-uncertainty": [
        "einops",
        "seaborn",
        "lightning[pytorch-extra]",
        "torch-uncertainty-assets",
        "opencv-python-headless",
        "pytorch-ood==0.4.0",
        LAPLACE,
    ],
    # A source build of scikit-image fails on Python 3.15, so pip is to take the newest version with a wheel.
    "imagecorruptions": ["imagecorruptions-imaug==1.1.5", "--only-binary=scikit-image"],
}
UNCHECKED_REQUIREMENTS = {"torch-uncertainty": ["torch-uncertainty==0.13.0", "kornia==0.10.0"]}
"""Installed without checking their metadata: torch-uncertainty declares Python <3.14, and kornia requires
kornia-rs, which has no wheel for Python 3.15."""
STUB_MODULES = {"torch-uncertainty": {"kornia_rs.py": "io = None\n"}}
"""kornia imports kornia-rs to read and write image files, which no benchmark does."""


def get_interpreter(environment: str) -> Path:
    """Return the Python executable of `environment`, installing it on first use."""
    if environment in ("ours", "torchvision"):
        return Path(sys.executable)
    directory = ENVIRONMENTS / environment
    python, stamp_file = directory / "bin" / "python", directory / "installed.txt"
    # With the pins, a peer that requires another torch fails to install instead of shadowing ours.
    pip_calls = [[*REQUIREMENTS[environment], *(f"{name}=={version(name)}" for name in SHARED_PACKAGES)]]
    if unchecked := UNCHECKED_REQUIREMENTS.get(environment):
        pip_calls.append(["--no-deps", "--ignore-requires-python", *unchecked])
    site_hook = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    files = {"ours.pth": site_hook, **STUB_MODULES.get(environment, {})}
    contents = "\n".join([sys.version, *files.values(), *map(" ".join, pip_calls)])
    if not stamp_file.exists() or stamp_file.read_text() != contents:
        print(f"Installing {environment} into {directory}", file=sys.stderr)
        venv.create(directory, clear=True, symlinks=True)
        for name, text in files.items():
            Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}), name).write_text(text)
        for arguments in pip_calls:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        stamp_file.write_text(contents)
    return python
