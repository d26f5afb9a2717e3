import numpy as np

from offpolicy.replay.writing.writer import NEXT_STEP, OpenEpisodes


def test_envs_that_are_used_once_leave_no_entries():
    episodes = OpenEpisodes()
    (place,) = episodes.places(np.array([7]))
    episodes.table[place] = 40, 3, 42
    for env in range(100, 1100):
        episodes.places(np.array([env]))
    assert len(episodes.table) < 10
    assert episodes.table[episodes.find(None)].tolist() == [[40, 3, 42]]


def test_the_table_settles_when_a_simulators_envs_come_in_pieces_and_some_have_ended():
    episodes, tables = OpenEpisodes(), []
    for step in range(10):
        for envs in np.arange(1000).reshape(10, 100):
            places = episodes.places(envs)
            episodes.table[places, NEXT_STEP] = (envs + step) % 20
        tables.append(episodes.table)
    assert all(table is tables[2] for table in tables[2:])
    assert len(episodes.find(None)) == 950
