"""Files that appear whole or not at all."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def partial_prefix(path: Path) -> str:
    """Of the hidden folder in which a file is written. It is short, because the name may be as long as is allowed."""
    return f".partial-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}-"


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write a file or a Zarr folder to, and move it to `path` on success."""
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=partial_prefix(path), dir=path.parent) as scratch:
        partial = Path(scratch, "new")
        yield partial
        if partial.is_file():
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        elif path.is_dir():
            path.rename(Path(scratch, "old"))
        partial.replace(path)


def require_room(folder: Path, size: int) -> None:
    """Fail now, not after the work, if `size` bytes cannot be written to a folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"Cannot write to the folder {folder}: {error.strerror}. Choose another folder.") from error
    free = shutil.disk_usage(folder).free
    if free < size:
        raise OSError(
            f"The results need {size / 1e9:.2f} GB in {folder}, which has {free / 1e9:.2f} GB free. "
            "Make room or choose another folder."
        )
