"""A quick slice of the simulation. `make simulate` runs 10,000 chats."""

import pytest

from amp_cli.chat import conversation
from tests.simulation.trial import Trial


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_no_turn_is_lost_doubled_or_out_of_order(first):
    trials = [Trial(seed).run() for seed in range(first, first + 25)]
    met = {fault for trial in trials for fault in trial.tally}
    assert met >= {"crashes", "DelayedRequest", "LostResponse", "Status", "SwallowedPost"}


@pytest.mark.parametrize("stock", [True, False])
def test_a_crash_at_any_step_changes_nothing(stock):
    seed = next(seed for seed in range(100) if Trial(seed, stock=stock).length == 3)
    steps = Trial(seed, stock=stock, crash_at=0).run().steps
    for step in range(1, steps + 1):
        assert Trial(seed, stock=stock, crash_at=step).run().tally["crashes"] == 1


def test_a_seed_always_gives_the_same_run():
    assert Trial(7).run().tally == Trial(7).run().tally


def test_the_simulation_catches_a_client_that_resends_too_soon(monkeypatch):
    monkeypatch.setattr(conversation, "SETTLE_SECONDS", 0)
    with pytest.raises(AssertionError):
        for seed in range(100):
            Trial(seed, stock=True).run()
