"""Where the device runtime, the native sources and the templates are: wheel or checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_bundle" if (_PACKAGE / "_bundle").is_dir() else _PACKAGE.parent.parent

CRT_DIR = _ROOT / "crt"
NATIVE_DIR = _ROOT / "native"
TEMPLATES_DIR = _ROOT / "template_project"
