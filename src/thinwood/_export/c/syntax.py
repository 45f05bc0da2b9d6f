"""How C spells tables, numbers, text and branches, and how two files become one header."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from thinwood._program.tables import Part, SplitTables
from thinwood._utils.arrays import Array

_LINE = 96
_TREES_AT_ONCE = 4  # whose leaves are added in one loop, and so stay in registers
_PUBLIC = r"(predict|label|contributions|category_\d+)(_double)?"
_DEFINITION = r"^static [\w *]*?(\w+)[\[(]|^#define (\w+)|^typedef .*?(\w+)(?:\[.*)?;$"


def type_of(dtype: Any) -> str:
    name = np.dtype(dtype).name
    return {"float32": "float", "float64": "double"}.get(name, f"{name}_t")


def number(dtype: Any, value: float) -> str:
    with np.errstate(over="ignore"):
        text = str(np.array(value).astype(dtype)[()])
    plain = f"{text}f" if dtype == np.float32 else text
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(text, plain)


def array(name: str, values: Array) -> str:
    """Return a constant table. One of records has a type of its own, named after it."""
    kind, lines = type_of(values.dtype), []
    cells = list(map(partial(number, values.dtype), values.tolist())) if kind.isalpha() else []
    if fields := values.dtype.fields:
        members = " ".join(f"{type_of(dtype)} {field};" for field, (dtype, *_) in fields.items())
        kind = f"{name.removesuffix('s')}_t"
        lines = [f"typedef struct {{ {members} }} {kind};"]
    cells = cells or [repr(cell).translate({40: "{", 41: "}"}) for cell in values.tolist()]
    step = max(_LINE // (max(map(len, cells)) + 2), 1)
    lines.append(f"static const {kind} {name}[{len(cells)}] IN_FLASH = {{")
    lines += (f"    {', '.join(cells[at : at + step])}," for at in range(0, len(cells), step))
    return "\n".join([*lines, "};"])


def plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def encoded(value: Any) -> bytes:
    return str(value).encode("utf-8", "backslashreplace")


def strings(values: Iterable[Any]) -> str:
    """Return an initialiser for a macro. All but the plainest bytes are escaped, trigraphs too."""
    unusual = re.compile(rb"[^\w !#%&'()+,.:;<=>@\[\]^{|}~$-]")
    texts = (unusual.sub(lambda byte: b"\\%03o" % ord(byte[0]), encoded(text)) for text in values)
    return "{ \\\n" + "".join(f'    "{text.decode()}", \\\n' for text in texts) + "}"


def branches(
    tables: SplitTables, at: int, conditions: Sequence[str], cell: str, total: str
) -> list[str]:
    """Return a function for each tree of a part, and one that adds them all to some totals.

    A tree gives its leaf's value; or where leaves have several, the place of the first.
    """
    part, lines = tables.parts[at], list[str]()
    width, value = part.values.shape[1], type_of(part.values.dtype)
    places = np.arange(len(part.values)) if part.value_of_leaf is None else part.value_of_leaf
    spell: Callable[[Any], str] = partial(number, part.values.dtype)
    leaves = map(str, width * places) if width > 1 else map(spell, part.values[places, 0])
    splits = zip(
        map(conditions.__getitem__, tables.test_of_split[part.first_split :]),
        tables.n_left[part.first_split :].tolist(),
        strict=True,
    )
    for tree, size in enumerate(part.sizes.tolist()):
        kind = "size_t" if width > 1 else total
        lines += [f"static {kind} tree_{at}_{tree}(const {cell} *row) {{"]
        lines += [*["    (void)row;"] * (not size), *_nested(splits, leaves, size, "    "), "}"]
    lines += ["", f"static void add_trees_{at}(const {cell} *row, {total} *totals) {{"]
    return [*lines, *(f"    {line}" for line in _sums(part, at, value)), "}"]


def _nested(
    splits: Iterator[tuple[str, int]], leaves: Iterator[str], n_splits: int, indent: str
) -> Iterator[str]:
    while n_splits:
        condition, n_left = next(splits)
        if n_left:
            yield f"{indent}if ({condition}) {{"
            yield from _nested(splits, leaves, n_left, f"{indent}    ")
            yield f"{indent}}}"
        else:
            yield f"{indent}if ({condition}) return {next(leaves)};"
        n_splits -= n_left + 1
    yield f"{indent}return {next(leaves)};"


def _sums(part: Part, at: int, value: str) -> Iterator[str]:
    width, trees = part.values.shape[1], range(len(part.sizes))
    if width == 1:
        yield from (f"totals[{part.columns[tree]}] += tree_{at}_{tree}(row);" for tree in trees)
        return
    names, read = "abcd"[: len(trees)], "READ_REAL" if value.isalpha() else "READ"
    yield f"const {value} {', '.join(f'*{name}' for name in names)};"
    for column in np.unique(part.columns).tolist():
        alike = np.flatnonzero(part.columns == column)
        for first in range(0, len(alike), _TREES_AT_ONCE):
            group = dict(zip(names, alike[first:], strict=False))
            yield from (f"{x} = values_{at} + tree_{at}_{tree}(row);" for x, tree in group.items())
            total = f"totals[{column} + k]" if column else "totals[k]"
            terms = " + ".join([total, *(f"{read}({name}[k])" for name in group)])
            yield f"for (size_t k = 0; k < {width}u; k++) {total} = {terms};"


def one_header(header: str, source: str, prefix: str) -> str:
    """Return a header that holds the source too. Its private names get the prefix."""
    source = source.split("\n", 2)[2]  # after the title and the include
    defined = {"".join(groups) for groups in re.findall(_DEFINITION, source, re.MULTILINE)}
    private = "|".join(name for name in defined if not re.fullmatch(f"{prefix}_{_PUBLIC}", name))

    def prefixed(match: re.Match[str]) -> str:
        return f"{prefix}_{match[1]}" if match[1] else match[0]

    source = re.sub(rf"(?s)/\*.*?\*/|\b({private})\b", prefixed, source)
    return header.removesuffix("#endif\n") + f"{source.strip()}\n\n#endif\n"
