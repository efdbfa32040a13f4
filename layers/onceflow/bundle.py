"""Finds the deployable bundle: template.yaml, functions/ and the layer's build files."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def bundle_root() -> Path:
    """The copy inside the installed package or, in a checkout, the checkout itself."""
    installed = _PACKAGE / "_bundle"
    return installed if installed.is_dir() else _PACKAGE.parents[1]


def template_path() -> Path:
    return bundle_root() / "template.yaml"
