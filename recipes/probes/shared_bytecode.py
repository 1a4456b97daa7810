"""Bytecode that short-lived environments share. Compiling it takes longer than installing them."""

from __future__ import annotations

import _imp
import hashlib
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any


def share_bytecode(folder: Path) -> None:
    """A module is found by its content, so a patched file never gets another's code."""
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        file = folder / hashlib.sha256(MAGIC_NUMBER + data).hexdigest()
        if file.exists():
            code = marshal.loads(file.read_bytes())
            _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
            return code
        code = compile_source(loader, data, path, *more, **options)
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(marshal.dumps(code))
        draft.replace(file)
        return code

    sys.dont_write_bytecode = True
    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]
