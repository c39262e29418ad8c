"""The grammar of `--where`. No text of the user's reaches SQL except as a bound parameter.

condition  = all ("or" all)*
all        = term ("and" term)*
term       = "(" condition ")" | column operator value | column "in" "(" value ("," value)* ")"
"""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import NoReturn

from cbir.baselines.tissue import FEATURES
from cbir.core.errors import UsageError
from cbir.io.names import as_text
from cbir.io.tables import column_name

MAX_LENGTH, MAX_DEPTH = 20_000, 20
NUMERIC_COLUMNS = (*FEATURES, "level_mm", "ventricles_cm2")
TEXT_COLUMNS = ("patient", "volume")
OPERATORS = {
    "=": "=",
    "==": "=",
    "!=": "<>",
    "<>": "<>",
    "<": "<",
    "<=": "<=",
    ">": ">",
    ">=": ">=",
}
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[<>=!]+|[(),]|[^\s<>=!(),'"]+|\S""")
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")  # 007 is text


def compile_where(text: str, metadata_columns: Collection[str]) -> tuple[str, list[object]]:
    """Return SQL over `slices`, `stacks` and `volumes` joined, and its parameters."""
    if len(text) > MAX_LENGTH:
        raise UsageError(f"--where is longer than the limit of {MAX_LENGTH} characters")
    parser = _Parser(as_text(text), metadata_columns)
    sql = parser.condition(0)
    if parser.tokens:
        parser.fail("'and' or 'or'")
    return sql, parser.parameters


class _Parser:
    def __init__(self, text: str, metadata_columns: Collection[str]) -> None:
        self.tokens = _TOKEN.findall(text)[::-1]
        self.metadata_columns = metadata_columns
        self.parameters: list[object] = []

    def fail(self, expected: str) -> NoReturn:
        found = repr(self.tokens[-1]) if self.tokens else "the end"
        raise UsageError(
            f'--where: expected {expected} but found {found}; try "age > 60 and sex = F"'
        )

    def accept(self, word: str) -> bool:
        return bool(self.tokens and self.tokens[-1].lower() == word and self.tokens.pop())

    def expect(self, word: str) -> None:
        if not self.accept(word):
            self.fail(repr(word))

    def word(self, what: str) -> str:
        if not self.tokens or re.fullmatch(r"""[<>=!(),]+|['"]""", self.tokens[-1]):
            self.fail(what)
        return str(self.tokens.pop())

    def condition(self, depth: int) -> str:
        if depth > MAX_DEPTH:
            raise UsageError(f"--where nests deeper than the limit of {MAX_DEPTH}")
        sql = self.term(depth)
        while joint := next((word for word in ("and", "or") if self.accept(word)), None):
            sql += f" {joint} {self.term(depth)}"
        return f"({sql})"

    def term(self, depth: int) -> str:
        if self.accept("("):
            sql = self.condition(depth + 1)
            self.expect(")")
            return sql
        column = column_name(self.word("a column"))
        if self.accept("in"):
            self.expect("(")
            values = [self.word("a value")]
            while self.accept(","):
                values.append(self.word("a value"))
            self.expect(")")
            return self.comparison(column, "=", values)
        if not self.tokens or self.tokens[-1] not in OPERATORS:
            self.fail("one of = != < <= > >= in")
        return self.comparison(column, OPERATORS[self.tokens.pop()], [self.word("a value")])

    def comparison(self, column: str, operator: str, words: list[str]) -> str:
        is_text = column in TEXT_COLUMNS and column not in self.metadata_columns
        is_numeric = not is_text and all(map(_NUMBER.fullmatch, words))
        texts = [word[1:-1] if word[0] in "'\"" else word for word in words]
        values = [float(text) if is_numeric else text.lower() for text in texts]
        test = f"{operator} ANY (SELECT unnest(?))"
        if column in self.metadata_columns:
            self.parameters += [column, values]
            value = "try_cast(value AS DOUBLE)" if is_numeric else "lower(value)"
            return f"volume IN (SELECT volume FROM metadata WHERE name = ? AND {value} {test})"
        self.parameters.append(values)
        if column in TEXT_COLUMNS:
            return f"lower({column}) {test}"
        if column not in NUMERIC_COLUMNS:
            own = [*self.metadata_columns, *TEXT_COLUMNS]
            near = get_close_matches(column, [*own, *NUMERIC_COLUMNS]) or [*own, "csf_share"]
            raise UsageError(
                f"--where: the index has no column {column!r}; it has {', '.join(near)}"
            )
        if not is_numeric:
            raise UsageError(f"--where: {column} is a number, and {words[0]} is not")
        return f"{column} {test}"
