"""Packs the installed onceflow into a wheel again, so that a project deploys just what was installed, from anywhere."""

import base64
import hashlib
import io
from importlib.metadata import distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import onceflow
from onceflow.bundle import bundle_root

_BUNDLE = ("template.yaml", "functions/**/*", "layers/Makefile", "layers/requirements.txt")
_WHEEL = "Wheel-Version: 1.0\nGenerator: onceflow\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def installed_wheel() -> tuple[str, bytes]:
    """The file's name and content, which is the same each time."""
    installed = distribution("onceflow")
    info = f"onceflow-{installed.version}.dist-info"
    files = _files(Path(onceflow.__file__).parent, ("**/*",), "onceflow")
    files |= _files(bundle_root(), _BUNDLE, "onceflow/_bundle")  # an editable install has it elsewhere
    files = dict(sorted(files.items()))
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_hash(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for name, content in files.items():
            entry = ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, ZIP_DEFLATED)
    return f"onceflow-{installed.version}-py3-none-any.whl", packed.getvalue()


def _files(root: Path, patterns: tuple[str, ...], under: str) -> dict[str, bytes]:
    paths = (path for pattern in patterns for path in root.glob(pattern) if path.is_file() and path.suffix != ".pyc")
    return {f"{under}/{path.relative_to(root).as_posix()}": path.read_bytes() for path in paths}


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
