import numpy as np
import pytest
from toys import awkward, learner_for

import marl_offline as mo

SEEN = {"scout_0": np.zeros(4)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([(SEEN, {})], "dicts by agent name"),
        ([SEEN, None, np.ones(5)], "dicts by agent name"),
        ([SEEN, {"scout_0": np.ones(5)}], "Pass masks as legal="),
        ([SEEN, np.full((1, 3, 16), np.nan, "f")], "what act last returned"),
        ([SEEN, None, {"scout_0": [-np.inf, 0, 0, 0, 0]}], "mask of scout_0"),
        ([SEEN, None, {"scout_0": [1, 1]}], "mask of scout_0"),
        ([{"scout0": np.zeros(4)}], "Did you mean 'scout_0'"),
        ([{"scout_0": np.zeros(3)}], "observation of scout_0"),
        ([{"scout_0": np.full(4, np.nan)}], "NaN"),
    ],
)
def test_a_wrong_call_is_explained(arguments, message):
    policy = learner_for("bc", awkward("discrete"), recurrent=True).policy()
    with pytest.raises(mo.InputError, match=message):
        policy.act(*arguments)


def test_the_policy_of_an_unfinished_run_is_named_as_such(tmp_path, recwarn):
    mo.train(algo="bc", data=mo.collect("spread", episodes=1), steps=2, out=tmp_path)
    recwarn.clear()
    mo.load_policy(tmp_path)
    assert not recwarn
    (tmp_path / "result.json").unlink()
    with pytest.warns(mo.DataWarning, match="has not finished, so this is its policy of step 2"):
        mo.load_policy(tmp_path)


def test_something_that_is_no_policy_is_named():
    with pytest.raises(mo.InputError, match="not a dict"):
        mo.load_policy({})
