"""Sets up a knowledge graph's update on random tables, with its loss and gradients from the formulas."""

import numpy as np
import torch
from triples import clifford_score

from graphmill import KgeConfig
from graphmill.engines.kge.kernels.batch import Weights
from graphmill.engines.kge.kernels.clifford import algebra_of, drop
from graphmill.engines.kge.plan import make_plan
from graphmill.engines.kge.step import OptimizerStates, Stepper
from graphmill.runtime.kernels.jit import mix
from graphmill.runtime.memory import Budget

ENTITIES, RELATIONS, KEY = 90, 5, np.uint64(7)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / 2


class Setup:
    """A stepper over random tables, and a batch that repeats rows and has a self-loop."""

    def __init__(self, count=83, entities=ENTITIES, **settings):
        config = KgeConfig(**{"group_size": 40, "n3": 0.3, "learn_gates": True} | settings)
        plan = make_plan(config, entities, RELATIONS, count, 1, Budget(2**32, 0))
        self.layout, self.learning, width = plan.layout, plan.learning, plan.layout.width
        algebra = algebra_of(normal(self.layout.components - 1) + 1, self.layout.p)
        tables = normal(entities, width, seed=1), normal(2 * RELATIONS, width, seed=2)
        self.weights = Weights(*tables, algebra, 0, np.array([[0, entities]]))
        columns = 2 * width if config.optimizer == "adam" else 1
        states = (np.zeros((len(each), columns), np.float32) for each in tables)
        self.states = OptimizerStates(*states, np.zeros(algebra.shape[1], np.float32))
        self.stepper = Stepper(self.weights, self.states, self.layout, self.learning, None)
        sizes = [entities, RELATIONS, entities]
        self.triples = np.random.default_rng(3).integers(sizes, size=(count, 3), dtype=np.int32)
        self.triples[0, 2] = self.triples[0, 0]

    def gradients(self):
        """Return the kernel's loss, and its gradients as dense tables."""
        groups = self.stepper.differentiate(self.triples, KEY)
        out, dense = self.stepper.gradients, []
        for ids, rows, table in (
            (*out[:2], self.weights.entities),
            (*out[2:4], self.weights.relations),
        ):
            ids = ids.reshape(-1)
            dense.append(np.zeros(table.shape))
            np.add.at(dense[-1], ids[ids >= 0], rows[ids >= 0, : table.shape[1]])
        generators = len(self.states.gates)
        gates = out.gates.sum(0).reshape(generators, -1).sum(1) if generators else []
        return out.losses[:groups].sum(), [*dense, gates]

    def plain(self):
        """Return the same from the formulas, given the negatives and directions that the kernel drew."""
        learning, p, out = self.learning, self.layout.p, self.stepper.gradients
        leaves = [
            torch.tensor(each, dtype=torch.float64, requires_grad=True)
            for each in (*self.weights[:2], self.weights.algebra[0])
        ]
        entities, relations, gates = leaves
        loss = penalty = 0
        for i, (head, relation, tail) in enumerate(self.triples.tolist()):
            group, member = divmod(i, learning.group_size)
            ids, stream = out.entity_ids[group].tolist(), mix(KEY + np.uint64(group))
            for inverse, (source, answer) in enumerate([(head, tail), (tail, head)]):
                if learning.loss == "bce":
                    at, number = member * (learning.negatives + 2), member
                    if inverse != int(mix(np.uint64((int(stream) + at) % 2**64))) & 1:
                        continue
                    rivals, offsets = ids[at + 2 : at + 2 + learning.negatives], 0
                elif learning.negatives:
                    drawn = ids[2 * learning.group_size :][: learning.negatives]
                    sampled = [e for e in drawn if e not in (source, answer)]
                    rivals = sampled if source == answer else [source, *sampled]
                    offset = np.log(ENTITIES / len(drawn))
                    offsets = torch.tensor(
                        [offset if e in sampled else 0.0 for e in [answer, *rivals]]
                    )
                else:
                    rivals, offsets = [e for e in range(ENTITIES) if e != answer], 0
                number = member if learning.loss == "bce" else 2 * member + inverse
                mask = np.ones(self.layout.width, np.float32)
                key = np.uint64(mix(np.uint64(stream ^ mix(number))))
                drop(mask, self.layout.components, self.layout.copies, 0, learning.dropout, key)
                used = entities[source], relations[2 * relation + inverse], entities[answer]
                logits = clifford_score(
                    *used[:2], entities[[answer, *rivals]] * torch.tensor(mask), gates, p
                )
                if learning.loss == "bce":
                    loss += torch.nn.functional.softplus(torch.cat([-logits[:1], logits[1:]])).sum()
                else:
                    loss -= torch.log_softmax(logits + offsets, 0)[0]
                penalty += (
                    torch.stack(used).view(3, self.layout.components, -1).norm(dim=1).pow(3).sum()
                )
        return loss.item(), torch.autograd.grad(loss + learning.n3 * penalty, leaves)
