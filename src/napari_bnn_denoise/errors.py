"""Errors as the widget and the command show them."""


def explain(error: BaseException) -> str:
    """Our own errors name the cause and the cure. Any other is named by its kind, too."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "Out of memory. Close other programs, or denoise a part of the image."
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return f"{error.strerror}{where}. Check the path, its permissions and the free space."
    if isinstance(error, ValueError | TypeError | OSError):
        return str(error)
    return f"Denoising failed ({type(error).__name__}: {error})."
