"""The library's messages name Python's keywords. A command's user must read its flags."""

import re
from collections.abc import Collection

_RENAMED = {"sample_weight": "weights", "random_state": "seed", "n_jobs": "jobs"}
_QUOTED = r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")"""  # which is the user's own text
_WITH_ITS_FLAG = r"\w+(?:=\([^)]*\))? \((?P<flag>--[\w-]+) on the command line\)"
_SETTING = r"\b(?P<verb>[Ss]et|With) (?P<set>\w+) (?:set )?to '(?P<value>\w+)'"
_ASSIGNED = r"\b(?P<assigned>\w+)='(?P<word>\w+)'"
# A plain word, such as "size", is a keyword only in these phrases.
_KEYWORD = (
    r"(?<![\w./\\-])(?:[a-z]+(?:_[a-z]+)+(?![\w/\\=-]|\.\w)|^\w+(?= is | and \w+ would| needs )"
    r"|(?<=^size and )\w+|(?<=[Ll]eave )\w+(?= out\b| at )|(?<=leave out )\w+|(?<=[Ss]et )cpu)"
)
_ALL = re.compile(
    "|".join([_WITH_ITS_FLAG, _SETTING, _ASSIGNED, _QUOTED, f"(?P<keyword>{_KEYWORD})"])
)


def with_flags(message: str, parameters: Collection[str]) -> str:
    """Return the message with a flag for each keyword that is among a command's parameters."""

    def flag(keyword: str) -> str | None:
        name = _RENAMED.get(keyword, keyword)
        return f"--{name.replace('_', '-')}" if name in parameters else None

    def spelled(match: re.Match[str]) -> str:
        if match["set"] and (setting := flag(match["set"])):
            verb = {"Set": "Pass", "set": "pass"}.get(match["verb"], match["verb"])
            return f"{verb} {setting} {match['value']}"
        if match["assigned"] and (setting := flag(match["assigned"])):
            return f"{setting} {match['word']}"
        return match["flag"] or flag(match["keyword"] or "") or match[0]

    def of_line(line: str) -> str:
        if line.startswith("  "):  # of a table
            return line
        return re.sub(
            r"thinwood\.(prune|compress|select|export)\b", r"thinwood \1", _ALL.sub(spelled, line)
        )

    return "\n".join(map(of_line, message.split("\n")))
