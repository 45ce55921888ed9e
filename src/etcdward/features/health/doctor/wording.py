"""Amounts as findings give them."""


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def mebibytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f}".removesuffix(".0") + " MiB"
