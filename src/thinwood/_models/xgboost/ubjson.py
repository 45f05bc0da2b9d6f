"""Whether a binary model file is whole. XGBoost crashes the process on some that are not."""

_SCALAR_BYTES = dict(zip(b"ZTFiUCIlLdD", (0, 0, 0, 1, 1, 1, 2, 4, 8, 4, 8), strict=True))


def is_whole_ubjson(content: bytes) -> bool:
    """XGBoost believes the lengths in its binary format, also those that pass the end."""
    try:
        return _end_of_value(content, 0) <= len(content)
    except (IndexError, KeyError, RecursionError):
        return False


def _end_of_value(content: bytes, at: int) -> int:
    marker, at = content[at], at + 1
    if marker == ord("S"):
        return sum(_length(content, at))
    if marker == ord("{"):
        while content[at] != ord("}"):
            at = _end_of_value(content, sum(_length(content, at)))  # past a key and its value
        return at + 1
    if marker != ord("["):
        return at + _SCALAR_BYTES[marker]
    if content[at] == ord("$"):  # items of one type, as in [$d#
        start, count = _length(content, at + 3)
        return start + count * _SCALAR_BYTES[content[at + 1]]
    if content[at] == ord("#"):
        at, count = _length(content, at + 1)
        for _ in range(count):
            at = _end_of_value(content, at)
        return at
    while content[at] != ord("]"):
        at = _end_of_value(content, at)
    return at + 1


def _length(content: bytes, at: int) -> tuple[int, int]:
    """Where the counted things start, and how many they are."""
    end = at + 1 + _SCALAR_BYTES[content[at]]
    return end, int.from_bytes(content[at + 1 : end], "big")
