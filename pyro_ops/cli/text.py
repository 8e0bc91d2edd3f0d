"""Tables, counts and names on the console."""


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def escaped(name: str) -> str:
    """A name from a file, with any control characters spelled out, so that two names stay distinct."""
    return name if name.isprintable() else repr(name)
