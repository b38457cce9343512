import numpy as np
import pytest
import torch
from triples import clifford_score

from graphmill import KgeConfig
from graphmill.kge.batch import Weights
from graphmill.kge.clifford import algebra_of, drop, make_queries
from graphmill.kge.plan import make_plan
from graphmill.kge.row_updates import EPSILON
from graphmill.kge.step import States, Stepper
from graphmill.runtime.jit import mix
from graphmill.runtime.memory import Budget

ENTITIES, RELATIONS, KEY = 90, 5, np.uint64(7)
ALGEBRAS = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 3), (2, 2)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / 2


def scores(h, r, t, gates, p):
    queries, biases = np.empty_like(h), np.empty(len(h), np.float32)
    make_queries(h, r, algebra_of(gates, p), queries, biases)
    return (queries * t).sum(1) + biases


@pytest.mark.parametrize(("p", "q"), ALGEBRAS)
@pytest.mark.parametrize("copies", [1, 19])
def test_scores_equal_a_direct_clifford_product(p, q, copies):
    (h, r, t), gates = normal(3, 6, copies * (p + q + 1)), normal(p + q) + 1
    expected = clifford_score(*map(torch.from_numpy, (h, r, t, gates)), p)
    np.testing.assert_allclose(scores(h, r, t, gates, p), expected, atol=1e-5)


def test_distmult_and_complex_are_special_cases():
    h, r, t = normal(3, 6, 20)
    np.testing.assert_allclose(scores(h, r, t, np.ones(0), 0), (h * r * t).sum(1), atol=1e-6)
    a, b, c = (each[:, :10] + 1j * each[:, 10:] for each in (h, r, t))
    np.testing.assert_allclose(
        scores(h, r, t, np.ones(1), 0), (a * b * c.conj()).sum(1).real, atol=1e-6
    )


class Setup:
    """A stepper over random tables, and a batch that repeats rows and has a self-loop."""

    def __init__(self, count=83, **settings):
        config = KgeConfig(**{"group_size": 40, "n3": 0.3, "learn_gates": True} | settings)
        plan = make_plan(config, ENTITIES, RELATIONS, count, 1, Budget(2**32, 0))
        self.layout, self.learning, width = plan.layout, plan.learning, plan.layout.width
        algebra = algebra_of(normal(self.layout.components - 1) + 1, self.layout.p)
        tables = normal(ENTITIES, width, seed=1), normal(2 * RELATIONS, width, seed=2)
        self.weights = Weights(*tables, algebra, 0, np.array([[0, ENTITIES]]))
        columns = 2 * width if config.optimizer == "adam" else 1
        states = (np.zeros((len(each), columns), np.float32) for each in tables)
        self.states = States(*states, np.zeros(algebra.shape[1], np.float32))
        self.stepper = Stepper(self.weights, self.states, self.layout, self.learning, None)
        sizes = [ENTITIES, RELATIONS, ENTITIES]
        self.triples = np.random.default_rng(3).integers(sizes, size=(count, 3), dtype=np.int32)
        self.triples[0, 2] = self.triples[0, 0]

    def gradients(self):
        """The kernel's loss, and its gradients as dense tables."""
        groups = self.stepper.differentiate(self.triples, KEY)
        out, dense = self.stepper.gradients, []
        for ids, rows, table in (
            (*out[:2], self.weights.entities),
            (*out[2:4], self.weights.relations),
        ):
            ids = ids.reshape(-1)
            dense.append(np.zeros(table.shape))
            np.add.at(dense[-1], ids[ids >= 0], rows[ids >= 0, : table.shape[1]])
        gates = (
            out.gates.sum(0).reshape(len(self.states.gates), -1).sum(1)
            if len(self.states.gates)
            else []
        )
        return out.losses[:groups].sum(), [*dense, gates]

    def plain(self):
        """The same from the formulas, given the negatives and directions that the kernel drew."""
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
                    rivals = [source] * (source != answer) + [
                        e for e in drawn if e not in (source, answer)
                    ]
                    offsets = torch.tensor(
                        [
                            np.log(ENTITIES / len(drawn)) * (e not in (source, answer))
                            for e in [answer, *rivals]
                        ]
                    )
                else:
                    rivals, offsets = [e for e in range(ENTITIES) if e != answer], 0
                number = member if learning.loss == "bce" else 2 * member + inverse
                mask = np.ones(self.layout.width, np.float32)
                drop(
                    mask,
                    self.layout.components,
                    self.layout.copies,
                    0,
                    learning.dropout,
                    np.uint64(mix(np.uint64(stream ^ mix(number)))),
                )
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


@pytest.mark.parametrize("regime", [{}, {"shared_negatives": 13}, {"negatives": 3}], ids=str)
@pytest.mark.parametrize(
    ("p", "q", "copies", "dropout"), [(0, 0, 5, 0), (0, 1, 35, 0.3), (2, 2, 3, 0)]
)
def test_loss_and_gradients_equal_autograd(regime, p, q, copies, dropout):
    setup = Setup(p=p, q=q, width=copies * (p + q + 1), dropout=dropout, **regime)
    (loss, gradients), (plain_loss, plain_gradients) = setup.gradients(), setup.plain()
    assert loss == pytest.approx(plain_loss, rel=1e-5)
    for ours, plain in zip(gradients, plain_gradients, strict=True):
        np.testing.assert_allclose(ours, plain, atol=2e-4, rtol=1e-4)


def test_dropout_drops_its_share_and_keeps_the_mean():
    row = np.ones(20_000, np.float32)
    drop(row, 2, 10_000, 0, 0.25, KEY)
    assert (row == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert row.mean() == pytest.approx(1, abs=0.02)


def test_adagrad_keeps_one_sum_for_each_row_and_leaves_other_rows_alone():
    setup = Setup(count=20, width=6, shared_negatives=5)
    expected, sums = setup.weights.entities.astype(float), np.zeros((ENTITIES, 1))
    for step in (1, 2, 3):
        gradient = setup.gradients()[1][0]
        sums += (gradient**2).mean(1, keepdims=True)
        expected -= 0.2 * gradient / (np.sqrt(sums) + EPSILON)
        setup.stepper.step(setup.triples, KEY, step)
    assert (sums == 0).any()
    np.testing.assert_allclose(setup.weights.entities, expected, atol=1e-5)


def test_adam_equals_torchs_sparse_adam():
    setup = Setup(count=20, width=6, negatives=2, optimizer="adam")
    table = torch.tensor(setup.weights.entities, requires_grad=True)
    optimizer = torch.optim.SparseAdam([table], 0.01, eps=EPSILON)
    for step in (1, 2, 3):
        setup.triples = np.roll(setup.triples, 1, 0)
        table.grad = torch.tensor(setup.gradients()[1][0]).float().to_sparse(1)
        optimizer.step()
        setup.stepper.step(setup.triples, KEY, step)
    np.testing.assert_allclose(setup.weights.entities, table.detach(), atol=1e-5)


@pytest.mark.parametrize("regime", [{}, {"shared_negatives": 13}, {"negatives": 3}], ids=str)
def test_a_step_is_the_same_on_any_number_of_threads(regime, monkeypatch):
    results = []
    for threads in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        setup = Setup(width=6, group_size=8, **regime)
        setup.stepper.step(setup.triples, KEY, 1)
        results.append(b"".join(each.tobytes() for each in setup.weights[:3]))
    assert results[0] == results[1]


@pytest.mark.parametrize("regime", [{"shared_negatives": 13}, {"negatives": 3}], ids=str)
def test_kernels_compiled_for_one_shape_equal_the_general_ones(regime):
    general, fixed = (Setup(p=1, q=1, width=57, **regime) for _ in range(2))
    weights = fixed.weights._replace(fixed=((0,) * 3, (0,) * 19))
    Stepper(weights, fixed.states, fixed.layout, fixed.learning, None).step(fixed.triples, KEY, 1)
    general.stepper.step(general.triples, KEY, 1)
    for ours, plain in zip(weights[:3], general.weights[:3], strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)
