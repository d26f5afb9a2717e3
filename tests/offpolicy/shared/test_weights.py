import pickle

import numpy as np
import pytest

from offpolicy.shared.weights import WeightsBoard


@pytest.mark.usefixtures("each_kind_of_memory")
def test_weights_reach_a_handle_once_for_each_version():
    board = WeightsBoard(3)
    reader = pickle.loads(pickle.dumps(board))
    assert reader.newer_than(0) is None
    board.publish(np.ones(3), step=10)
    version, step, weights = reader.newer_than(0)
    assert reader.newer_than(version) is None
    for value in (2, 3):
        board.publish(np.full(3, value), step=10 * value)
    assert (step, weights.tolist()) == (10, [1, 1, 1])
    assert reader.newer_than(version)[1:][0] == 30
