"""PettingZoo's parallel and turn-based environments."""

from collections.abc import Mapping
from typing import Any

from marl_offline.errors import InputError
from marl_offline.rollout.environments.adapters.base import Adapter, Moment, mask_in
from marl_offline.rollout.environments.spaces import team_of

ByAgent = Mapping[Any, Any]


class PettingZoo(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.team = team_of(env)
        self.ids = dict(zip(self.team.names, env.possible_agents, strict=True))

    def state(self) -> Any:
        try:
            return self.env.state()
        except NotImplementedError:
            return None
        except AttributeError as error:
            if error.name != "metadata":  # which PettingZoo reads to word its NotImplementedError
                raise
            return None

    def _moment(
        self, seen: ByAgent, infos: ByAgent, rewards: ByAgent, terminated: ByAgent, ended: bool
    ) -> Moment:
        """An end is terminal when all who were left are terminated. Otherwise it is a time-out."""
        observations = {str(agent): value for agent, value in seen.items()}
        if strangers := observations.keys() - self.ids.keys():
            raise InputError(f"{min(strangers)} is not among the environment's possible_agents.")
        gone = [str(agent) for agent, flag in terminated.items() if flag]
        return Moment(
            observations,
            masks={str(agent): mask_in(infos.get(agent)) for agent in seen},
            rewards={str(agent): reward for agent, reward in rewards.items()},
            terminated=self.team.names if ended and all(terminated.values()) else gone,
            ended=ended,
            infos={str(agent): info for agent, info in infos.items()},
        )


class Parallel(PettingZoo):
    def reset(self, seed: int) -> Moment:
        seen, infos = self.env.reset(seed=seed)
        return self._moment(
            {a: seen[a] for a in self.env.agents if a in seen}, infos, {}, {}, False
        )

    def step(self, actions: dict[str, Any]) -> Moment:
        joint = {self.ids[name]: action for name, action in actions.items()}
        seen, rewards, terminated, truncated, infos = self.env.step(joint)
        staying = [a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))]
        # Some environments go on reporting agents that have left, or have yet to come.
        flags = {agent: terminated.get(agent, False) for agent in joint}
        shown = {agent: seen[agent] for agent in staying or joint if agent in seen}
        return self._moment(shown, infos, rewards, flags, ended=not staying)


class TurnBased(PettingZoo):
    """A step is one agent's move, during which the others are absent."""

    def reset(self, seed: int) -> Moment:
        self.env.reset(seed=seed)
        return self._moment(self._movers_view(), self.env.infos, {}, {}, False)

    def step(self, actions: dict[str, Any]) -> Moment:
        env = self.env
        env.step(actions[str(env.agent_selection)])
        rewards, terminated = dict(env.rewards), dict(env.terminations)
        ended = all(map(self._is_done, env.agents))
        # An info stays until it is replaced, so it counts only when `last()` would hand it over.
        infos = {agent: env.infos.get(agent) for agent in env.agents if self._is_done(agent)}
        while not ended and self._is_done(env.agent_selection):
            env.step(None)  # retires the agent
        seen = self._movers_view()
        infos |= {agent: env.infos.get(agent) for agent in seen}
        return self._moment(seen, infos, rewards, terminated, ended)

    def _is_done(self, agent: Any) -> bool:
        return self.env.terminations[agent] or self.env.truncations[agent]

    def _movers_view(self) -> ByAgent:
        mover = self.env.agent_selection
        return {mover: self.env.observe(mover)} if mover in self.env.agents else {}
