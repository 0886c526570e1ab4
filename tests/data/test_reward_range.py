import numpy as np
import pytest

import marl_offline as mo
from marl_offline.data.batching.scaling import Scaling


@pytest.mark.parametrize(("team_reward", "units"), [(True, [0.002] * 2), (False, [0.004, 1])])
def test_returns_span_a_thousand_unless_they_are_all_equal(team_reward, units):
    rewards = np.array([[0, 1], [1, 3], [2, 3], [3, 1]])  # returns of 1 and 5, and of 4 twice
    nothing = np.zeros((4, 2, 1))
    data = mo.from_arrays(
        nothing, nothing, rewards, lengths=[2, 2], action_space={"low": -1, "high": 1}
    )
    scaling = Scaling(data.team, 0, standardise=False)
    scaling.fit_rewards(data, team_reward, "range", centre=False)
    assert scaling.reward.scale.tolist() == pytest.approx(units)
