import numpy as np
import pytest
import torch
from steppers import ENTITIES, KEY, Setup, normal
from triples import clifford_score

from graphmill.engines.kge.kernels.clifford import algebra_of, drop, make_queries
from graphmill.engines.kge.kernels.row_updates import EPSILON
from graphmill.engines.kge.step import Stepper

ALGEBRAS = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 3), (2, 2)]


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
    setup = Setup(count=20, width=6, negatives=2, optimizer="adam", learning_rate=0.01)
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
        setup = Setup(width=6, group_size=8, entities=600, **regime)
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


@pytest.mark.parametrize("regime", [{"shared_negatives": 5}, {"negatives": 2}], ids=str)
def test_updating_unrepeated_rows_early_changes_nothing(regime):
    early, late = (
        Setup(count=21, width=38, group_size=18, entities=150, **regime) for _ in range(2)
    )
    late.stepper.early = False
    for step in (1, 2):
        loss = early.stepper.step(early.triples, KEY, step)
        assert loss == late.stepper.step(late.triples, KEY, step)
    waited = [(each.stepper.gradients.entity_ids >= 0).sum() for each in (early, late)]
    assert 0 < waited[0] < waited[1] - 10
    np.testing.assert_array_equal(early.weights.entities, late.weights.entities)
    np.testing.assert_array_equal(early.states.entities, late.states.entities)
