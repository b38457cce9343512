"""Says what the names of tables and columns suggest: an id, a link or a time. It reads no cells."""

import re
import unicodedata

_ID_WORDS = {"id", "key", "uuid", "guid", "pk", "fk", "sk", "no", "nr", "num", "number", "code"}
_SURE_ID_WORDS = _ID_WORDS - {"no", "nr", "num", "number", "code"}
_TABLE_WORDS = {"dim", "fact", "fct", "tbl", "table", "dataset", "data", "raw", "stg"}
_IRREGULAR = {"people": "person", "children": "child", "movies": "movie", "series": "series"}
PARENTS = {"parent", "manager", "referrer", "supervisor", "boss", "reports", "reply", "referred"}
"""A column with one of these words usually links to its own table."""
ROLES = {
    *("source", "target", "src", "dst", "from", "to", "sender", "receiver", "recipient", "buyer"),
    *("seller", "owner", "author", "creator", "by", "assignee", "payer", "payee", "follower"),
    *("followee", "citing", "cited", "origin", "destination"),
}
"""A column with one of these words names a party to its row, and so may be a link."""
_ENDS = {*ROLES, "orig", "dest", "a", "b"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "on", "dt", "day", "step"}
_PERIODS = {"year", "yr", "month", "period", "yearmonth", "yyyymm", "ym", "fiscalyear", "season"}
_BEGINNINGS = {"created", "creation", "placed", "posted", "start", "started", "signup", "joined"}
_LATER = {
    *("updated", "modified", "deleted", "closed", "end", "ended", "last", "shipped", "delivered"),
    *("delivery", "cancelled", "canceled", "resolved", "returned", "completed", "churn", "churned"),
}
_BIRTHS = {"dob", "birth", "birthday", "birthdate", "born"}
_PLANS = {"due", "expiry", "expires", "estimated"}


def words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", spaced).lower())


def _singular(word: str) -> str:
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    return re.sub(r"(?<=ss|ch|sh|us|.x)es$|(?<![su])s$", "", re.sub("ies$", "y", word))


def flat(name: str) -> str:
    return "".join(words_of(name))


def thing_of(table: str) -> str:
    """Return what one of a table's rows is called, as `orderitem` for `dim_order_items`."""
    words = words_of(table)
    return "".join(map(_singular, [word for word in words if word not in _TABLE_WORDS] or words))


def is_named_as_id(column: str) -> bool:
    words = words_of(column)
    return bool(words) and (words[-1] in _SURE_ID_WORDS or words[0] == "id")


def id_of(column: str, thing: str) -> int:
    """Return 2 if a column is named as a thing's id, 1 if it is with words before that, or else 0."""
    words = words_of(column)
    names = {thing, f"id{thing}", *(thing + each for each in _ID_WORDS)}
    endings = ["".join(map(_singular, words[at:])) for at in range(len(words))]
    return 2 if names & {flat(column), *endings[:1]} else int(bool(names & set(endings)))


def are_named_as_ends(first: str, second: str) -> bool:
    """Return whether two columns differ only in their role, as `from_user` and `to_user` do."""
    words = [words_of(re.sub(r"\d$", " to", column)) for column in (first, second)]
    rests = [[word for word in each if word not in _ENDS] for each in words]
    return rests[0] == rests[1] and rests[0] not in words


def is_named_as_time(column: str) -> bool:
    words = words_of(column)
    starts_so = bool(words) and words[0] in _TIME_WORDS - {"on", "at"}
    return starts_so or bool(_TIME_WORDS & {*words[-1:]})


def is_named_as_period(column: str) -> bool:
    return flat(column) in _PERIODS


def time_rank(column: str, table: str) -> int | None:
    """Say how well a column of dates suits as its table's time: 0 is best, and None is not at all."""
    words = set(words_of(column))
    if words & (_BIRTHS | _PLANS):
        return None
    if words & _LATER:
        return 3
    rest = "".join(each for each in words_of(column) if each not in _TIME_WORDS)
    return 0 if rest in ("", "event", thing_of(table)) else 1 if words & _BEGINNINGS else 2
