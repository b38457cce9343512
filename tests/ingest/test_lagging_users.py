"""A table of users that does not list the newest yet, against one that a log has stopped matching."""

import numpy as np
import polars as pl
import pytest
from exports import moments

from graphmill import InputError


@pytest.mark.parametrize("gradual", [True, False])
def test_only_a_sudden_loss_of_listed_users_is_broken_data(train_links, tmp_path, gradual):
    random, folder = np.random.default_rng(0), tmp_path / "log"
    days = np.sort(random.uniform(0, 200, 8000))
    chance = np.exp((days - 200) / 10) if gradual else days > 185
    users = random.integers(300, size=8000) + 1000 * (random.random(8000) < chance)
    folder.mkdir()
    pairs = {"user": users, "item": random.integers(200, size=8000), "time": moments(days)}
    pl.DataFrame(pairs).write_csv(folder / "ratings.csv")
    ages = random.integers(18, 80, 300)
    pl.DataFrame({"user": range(300), "age": ages}).write_csv(folder / "users.csv")
    out = tmp_path / "lists.csv"
    if gradual:
        assert "looks broken" not in train_links(folder, epochs=1)["verdict"]
    else:
        with pytest.raises(InputError, match="lead nowhere"):
            train_links(folder, epochs=1, predictions=out)
