import pytest
import torch

from graphmill import InputError
from graphmill.training import checkpoint
from graphmill.training.adam import Adam
from graphmill.training.loop import Epoch, fit


def test_adam_equals_torchs():
    generator = torch.Generator().manual_seed(0)
    ours = {"w": torch.randn(5, 3, generator=generator)}
    theirs = ours["w"].clone().requires_grad_()
    adam = Adam(ours, 0.01, {"w": torch.tensor(0.1)}, warmup=5)
    reference = torch.optim.Adam([theirs], 0.01, weight_decay=0.1)
    for step in range(1, 21):
        reference.param_groups[0]["lr"] = 0.01 * min(1, step / 5)
        theirs.grad = torch.randn(5, 3, generator=generator)
        adam.step({"w": theirs.grad.clone()})
        reference.step()
    torch.testing.assert_close(ours["w"], theirs.detach(), atol=1e-6, rtol=0)


def scripted(work, scores, patience=0, fail_at=None, loss=1.0):
    """Fit a weight that counts epochs. Returns the best count, the epochs, and the first one run."""
    weights, firsts = {"w": torch.zeros(1)}, []

    def run(done, bar):
        firsts.append(len(done))
        for epoch in range(len(done), len(scores)):
            if epoch == fail_at:
                raise KeyboardInterrupt
            weights["w"] += 1
            yield Epoch(loss, scores[epoch], 1.0 + epoch)

    checkpoints = checkpoint.TensorCheckpoints(work, weights, {})
    epochs = fit(run, checkpoints, len(scores), patience)
    return int(checkpoints.best["w"]), len(epochs), firsts[0]


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    assert scripted(tmp_path, [0.1, 0.5, 0.4, 0.5, 0.3, 0.9], patience=3) == (2, 5, 0)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_checkpoint_is_resumed_unless_damaged(tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    scores = [0.1, 0.9, 0.2, 0.3, 0.4]
    with pytest.raises(KeyboardInterrupt):
        scripted(tmp_path, scores, fail_at=3)
    if damaged:
        path = tmp_path / "checkpoint.safetensors"
        path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    assert scripted(tmp_path, scores) == (2, 5, 0 if damaged else 3)


def test_divergence_names_the_remedy(tmp_path):
    with pytest.raises(InputError, match="--learning-rate"):
        scripted(tmp_path, [0.1], loss=float("nan"))
