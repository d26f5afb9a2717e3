"""The numbers with which a run sets up its pacer and its collectors' chunks."""

from offpolicy.collection.pacer import Schedule
from offpolicy.config.schema import Config

MIN_LEAD = 64  # steps; two blocks of updates, so that neither side waits for the other
LONGEST_CHUNK = 64
CHUNK_BYTES = 1 << 24


def schedule_for(
    config: Config, rows_held: int, env_steps: int, updates: int, before: Schedule | None
) -> Schedule:
    """Rows that only bring the replay up to `learning_starts` earn no updates."""
    ratio = config.train.updates_per_step
    missing = max(config.train.learning_starts - rows_held, 0)
    if before is None or missing or not rows_held or before.anchor_steps > env_steps:
        return Schedule(ratio, env_steps + missing, updates)
    if before.ratio == ratio:
        return before
    return Schedule(ratio, env_steps, before.updates_due(env_steps))


def lead_for(config: Config, num_envs: int) -> int | None:
    if config.collectors.max_lead == "auto":
        return max(MIN_LEAD, 4 * num_envs * max(config.collectors.count, 1))
    return config.collectors.max_lead


def chunk_length(config: Config, num_envs: int, row_bytes: int) -> int:
    lead = lead_for(config, num_envs)
    steps = min(config.replay.capacity, CHUNK_BYTES // row_bytes)
    if lead is not None:  # half of a collector's share, so that it works while the learner does
        steps = min(steps, lead // (2 * max(config.collectors.count, 1)))
    return min(max(steps // num_envs, 1), LONGEST_CHUNK)


def advice(config: Config, seconds: float, learner_waited: float, collectors_waited: float) -> str:
    """Which side waited, and which setting would help."""
    count = config.collectors.count
    learner = min(learner_waited / seconds, 1.0)
    if count:
        collectors = min(collectors_waited / count / seconds, 1.0)
        shares = f"the learner waited {learner:.0%} of the time, the collectors {collectors:.0%}"
    else:
        collectors = 1 - learner
        shares = f"collecting took {learner:.0%} of the time, while the learner waited"
    if count and min(learner, collectors) > 0.25:
        return f"{shares}: raise collectors.max_lead, so that both can work at once"
    if learner <= collectors:
        return f"{shares}: for speed, lower train.updates_per_step, algo.batch_size or algo.hidden"
    if config.env.single_instance:
        return f"{shares}: there is time to raise train.updates_per_step"
    return f"{shares}: for speed, raise collectors.count or env.num_envs"
