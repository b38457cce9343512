"""Graphormer and GT, as the blocks between attentions. A block sees each token alone.

    Graphormer   x = r x + Drop(W_o Attn(Norm(x)));   x = x + Drop(W_2 GELU(W_1 Norm(x)))
    GT           x = Norm(r x + W_o Drop(Attn(x)));   x = Norm(x + W_2 Drop(ReLU(W_1 x)))

r is the residual's weight. A block is a list of operations, so that one kernel runs either model.
"""

from dataclasses import dataclass
from typing import NamedTuple

from graphmill.engines.transformer.plan import Architecture

LINEAR, NORM, ADD, DROP, GELU, RELU = range(6)
X, ATTENDED = range(2)
"""A block's inputs. The value that its operation i makes is number i + 2."""


class Operation(NamedTuple):
    kind: int
    source: int
    weights: str = ""
    other: int = 0
    """ADD: the value that is added, times `amount`. DROP: what tells its masks from the others'."""
    amount: float = 0.0


@dataclass(frozen=True)
class TokenBlock:
    operations: list[Operation]
    outputs: tuple[int, ...]
    """x, then the query, key and value side by side. The last block has only the embedding."""


def block_before(shape: Architecture, layer: int, training: bool) -> TokenBlock:
    """Build the steps from the previous attention, or the input, to this attention, or the embedding."""
    operations: list[Operation] = []
    graphormer, previous = shape.model == "graphormer", f"layers.{layer - 1}"

    def apply(kind: int, source: int, weights: str = "", other: int = 0, amount: float = 0) -> int:
        operations.append(Operation(kind, source, weights, other, amount))
        return len(operations) + 1

    def drop(source: int, site: int) -> int:
        dropping = training and shape.dropout
        return apply(DROP, source, "", 2 * layer + site, shape.dropout) if dropping else source

    if layer == 0:
        x = drop(X, 1)
    elif graphormer:
        x = apply(ADD, drop(apply(LINEAR, ATTENDED, f"{previous}.out"), 0), "", X, shape.residual)
        wide = apply(LINEAR, apply(NORM, x, f"{previous}.feed_forward_norm"), f"{previous}.widen")
        x = apply(ADD, drop(apply(LINEAR, apply(GELU, wide), f"{previous}.narrow"), 1), "", x, 1)
    else:
        x = apply(ADD, apply(LINEAR, drop(ATTENDED, 0), f"{previous}.out"), "", X, shape.residual)
        x = apply(NORM, x, f"{previous}.attention_norm")
        wide = drop(apply(RELU, apply(LINEAR, x, f"{previous}.widen")), 1)
        x = apply(ADD, apply(LINEAR, wide, f"{previous}.narrow"), "", x, 1)
        x = apply(NORM, x, f"{previous}.feed_forward_norm")
    if layer == shape.layers:
        return TokenBlock(operations, (apply(NORM, x, "norm") if graphormer else x,))
    source = apply(NORM, x, f"layers.{layer}.attention_norm") if graphormer else x
    return TokenBlock(operations, (x, apply(LINEAR, source, f"layers.{layer}.qkv")))
