from hypothesis import given
from hypothesis import strategies as st

from offpolicy.collection.pacer import Pacer, Schedule
from offpolicy.config.loading import load
from offpolicy.replay.buffer import buffer_from_ring
from offpolicy.replay.layout import Layout
from offpolicy.replay.ring import Ring
from tests.helpers import numbered

RATIOS = st.sampled_from([0.1, 0.25, 1 / 3, 0.7, 1.0, 2.5, 20.0])


@given(RATIOS, st.integers(0, 999), st.integers(0, 999), st.integers(0, 99))
def test_collectors_may_always_earn_the_next_update_and_no_more_than_the_lead(
    ratio, anchor, updates, lead
):
    schedule = Schedule(ratio, anchor)
    covered = schedule.steps_covered(updates)
    assert schedule.updates_due(covered) <= updates < schedule.updates_due(covered + 1)
    assert schedule.step_limit(updates, lead, 10**9) == covered + max(lead, 1)


def test_ratios_are_exact():
    assert Schedule(0.29, 10).updates_due(110) == 29  # 0.29 * 100 is 28.999999999999996
    assert Schedule(1 / 3, 0).updates_due(3000) == 1000
    assert Schedule(1e-12, 0).steps_covered(0) > 10**11


def test_claims_count_until_they_are_released_and_prefilled_rows_never_do():
    ring = Ring.create(Layout(3, 2), 100)
    buffer, _ = buffer_from_ring(ring, 0, None)
    buffer.add(**numbered(range(30)))
    config = load(["collectors.count=2", "train.learning_starts=36", "train.total_steps=18"])
    pacer = Pacer(ring, config.train, config.collectors, num_envs=4)
    pacer.allow(updates=0)
    assert pacer.claim(0, 4, max_steps=9, ignore_limit=False) == (2, 0, True)
    assert pacer.claim(1, 4, max_steps=9, ignore_limit=False) == (3, 8, False)
    assert pacer.claim(0, 4, max_steps=9, ignore_limit=False).vector_steps == 0
    pacer.release(1)  # as for a dead collector
    assert pacer.claim(0, 4, max_steps=9, ignore_limit=False).vector_steps == 3
    buffer.add(**numbered(range(20)))
    assert (pacer.env_steps, pacer.collection_over) == (20, False)
    pacer.release(0)
    assert pacer.collection_over
