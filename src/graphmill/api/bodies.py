"""The bodies of requests and answers, from which the OpenAPI description is made."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from graphmill.prediction.requests import MOST_REASONS

Row = dict[str, Any]
MOST_TOP = 1000


def _field(description: str, default: Any = None, **rules: Any) -> Any:
    return Field(default, description=description, **rules)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def size(self) -> int:
        """Return the number of ids and rows."""
        values = list(vars(self).values())
        values += [rows for value in values if isinstance(value, dict) for rows in value.values()]
        return sum(len(value) for value in values if isinstance(value, list))


class Ranked(Body):
    top: int = _field("The number of answers.", 10, ge=1, le=MOST_TOP)


class Predict(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"ids": ["an id"]}]})
    ids: list[Any] | None = _field("The nodes or entities to score. Default: the new ones.")
    nodes: list[Row] | None = _field("New rows of the node table.")
    edges: list[Row] | None = _field("New rows of the edge table.")
    rows: dict[str, list[Row]] | None = _field(
        "For a database, new rows by the name of their table."
    )
    pairs: list[Row] | None = _field("For a model of links or of triples, the links to score.")
    time: Any = _field("For a database, the moment of the prediction. Default: now.")
    probabilities: bool = _field("Whether to add the probability of each class.", False)
    interval: float | None = _field("For amounts, the level of a range to add, such as 0.8.")


class Recommend(Ranked):
    model_config = ConfigDict(json_schema_extra={"examples": [{"ids": ["a user"], "top": 10}]})
    ids: list[Any] = _field("The users, stored or new.", ...)
    edges: list[Row] | None = _field(
        'Pairs that came after training, such as a basket. Each is like {"user": "visitor", "item": 7}, '
        "or has the columns of the training data. Its user must be among the ids. Without a time or "
        "an order, each comes after the one before."
    )
    candidates: list[Any] | None = _field("The only items to choose from.")
    exclude_known: bool | None = _field("Whether to leave out a user's own items.")
    where: str | None = _field("A condition in SQL on the items' columns.", max_length=10_000)
    max_per: str | None = _field("The most items that may share a column's value, such as brand=2.")
    reasons: int | None = _field(
        "How many of the user's items to name for each.", ge=1, le=MOST_REASONS
    )

    def size(self) -> int:
        """Count each user once for every ten items that are asked for."""
        return super().size() + len(self.ids) * ((self.top - 1) // 10)


class Query(Ranked):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"subject": "an entity", "relation": "a relation"}]}
    )
    subject: Any = _field("Find tails for this entity.")
    relation: Any = _field("The relation, if the model has more than one.")
    object: Any = _field("Find heads for this entity.")
    kind: str | None = _field("Allow only the entities of this kind.")
    exclude_known: bool = _field("Whether to leave out the answers that the data holds.", False)
    known: list[str] | None = _field("Leave out only the answers of these splits.")
    candidates: list[Any] | None = _field("The only entities that may be answers.")


class Similar(Ranked):
    model_config = ConfigDict(json_schema_extra={"examples": [{"id": "an id"}]})
    id: Any = _field("The stored node, entity or item.", ...)
    kind: str | None = _field("With separate ids, user or item. In a knowledge graph, a kind.")


class Explain(Ranked):
    model_config = ConfigDict(json_schema_extra={"examples": [{"id": "an id"}]})
    id: Any = _field("The stored node, or the key of a stored entity.", ...)
    time: Any = _field("For a database, the moment of the prediction. Default: now.")


class Answer(BaseModel):
    model: str = _field("The version that answered, as name@3.", ...)
    data: str | None = _field(
        "Unless it scored its own data, the version whose data it scored, or the place of --data."
    )
    notes: list[str] = _field("What was dropped, guessed or sampled, if anything was.", [])


class Results(Answer):
    results: list[Row] = _field("The rows that the command of the same name gives.", ...)


class Explanation(Answer):
    features: list[Row] = _field("The columns that weigh most, each with name and weight.", ...)
    neighbors: list[Row] = _field("The neighbors that weigh most, each with id and weight.", ...)
