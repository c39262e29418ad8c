"""The store's errors, and the base of every error that `cbir` raises on purpose."""


class CbirError(Exception):
    """An error that a user can put right. Its message is one line, fit to show to them."""


class StoreError(CbirError):
    """An index cannot be opened or written."""


def damaged(path: object, cause: str) -> StoreError:
    """Return the error for a file that is not as it was committed."""
    return StoreError(
        f"{path}: the index is damaged ({cause}): restore it from a copy, or index the scans again"
    )
