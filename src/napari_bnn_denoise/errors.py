"""Errors as the widget and the command show them."""

import re


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for this on CUDA only; on MPS and the CPU it says so in a RuntimeError."""
    words = f"{type(error).__name__} {error}" if isinstance(error, RuntimeError) else ""
    return isinstance(error, MemoryError) or bool(re.search("OutOfMemory|out of memory|can't allocate memory", words))


def explain(error: BaseException) -> str:
    """Our own errors name the cause and the cure. Any other is named by its kind, too."""
    if is_out_of_memory(error):
        return "Out of memory. Close other programs, or denoise a part of the image."
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return f"{error.strerror}{where}. Check the path, its permissions and the free space."
    if isinstance(error, ValueError | TypeError | OSError):
        return str(error)
    return f"Denoising failed ({type(error).__name__}: {error})."
