"""The store's errors, and the base of every error that `cbir` raises on purpose."""


class CbirError(Exception):
    """An error that a user can put right. Its message is one line, fit to show to them."""


class StoreError(CbirError):
    """An index cannot be opened or written."""


class DamageError(StoreError):
    """A file of an index is not as it was committed."""


def damaged(path: object, cause: str, remedy: str = "run `cbir index repair`") -> DamageError:
    """Return the error for such a file."""
    return DamageError(f"{path}: the index is damaged ({cause}): {remedy}")
