"""Sequence parallelism: a worker holds some tokens with all heads, or all tokens with some heads."""

from collections.abc import Callable

import torch
import torch.distributed

from graphmill.workers.rank import WorkerRank


def shard_of(rank: int, workers: int, tokens: int) -> range:
    return range(tokens * rank // workers, tokens * (rank + 1) // workers)


class Exchange:
    """Moves values between shards of tokens and of heads. Each direction is the other's backward pass.

    Each move is an all-to-all, which every worker must join. Shards may differ in length, or be empty.
    """

    def __init__(
        self, worker: WorkerRank, tokens: int, take: Callable[[int, int], torch.Tensor]
    ) -> None:
        """`take(rows, width)` gives an empty matrix."""
        self._workers, self._tokens, self._take = worker.world_size, tokens, take
        shards = [shard_of(rank, self._workers, tokens) for rank in range(self._workers)]
        self.shard, self._lengths = shards[worker.rank], [len(shard) for shard in shards]

    def to_heads(self, by_token: torch.Tensor) -> torch.Tensor:
        """Exchange (own tokens, workers * width) values for (all tokens, width) ones."""
        if self._workers == 1:
            return by_token
        count, width = len(self.shard), by_token.shape[1] // self._workers
        sent, received = (self._take(rows, width) for rows in (self._workers * count, self._tokens))
        by_worker = by_token.view(count, self._workers, width).transpose(0, 1)
        sent.view(self._workers, count, width).copy_(by_worker)
        torch.distributed.all_to_all_single(received, sent, self._lengths, [count] * self._workers)
        return received

    def to_tokens(self, by_head: torch.Tensor) -> torch.Tensor:
        if self._workers == 1:
            return by_head
        count, width = len(self.shard), by_head.shape[1]
        received = self._take(self._workers * count, width)
        out = self._take(count, self._workers * width)
        torch.distributed.all_to_all_single(
            received, by_head.contiguous(), [count] * self._workers, self._lengths
        )
        by_token = received.view(self._workers, count, width).transpose(0, 1)
        out.view(count, self._workers, width).copy_(by_token)
        return out
