"""Windows of consecutive rows, gathered and scaled on the training device."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from marl_offline.data.batch import Batch, Steps
from marl_offline.data.dataset import Dataset
from marl_offline.data.scaling import Scaling


@dataclass(frozen=True)
class Windows:
    count: int
    length: int
    burn_in: int
    discount: float
    team_reward: bool
    last_action: bool


class Sampler:
    """Every logged step is equally likely at every place in a window."""

    def __init__(self, data: Dataset, scaling: Scaling, windows: Windows) -> None:
        self.data, self.scaling, self.windows = data, scaling, windows
        self.device = scaling.slots.device
        arrays = data.arrays() | {"is_step": data.is_step}
        with warnings.catch_warnings():  # mapped arrays are read-only, and are only read
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            self.tensors = {k: torch.from_numpy(v).to(self.device) for k, v in arrays.items()}
        self.agents = torch.arange(len(data.team), device=self.device)
        self.offsets = torch.arange(-windows.burn_in, windows.length + 1, device=self.device)

    def draw(self) -> Batch:
        starts = torch.randint(self.data.rows, (self.windows.count, 1), device=self.device)
        return self.starting_at(starts)

    def starting_at(self, starts: Tensor) -> Batch:
        """The windows whose first steps are the rows `starts`, shaped `[count, 1]`."""
        rows = (starts + self.offsets) % self.data.rows
        steps = rows[:, self.windows.burn_in : -1]
        reward, terminal = self._take("rewards", steps), self._take("terminals", steps)
        if self.windows.team_reward and len(self.agents) > 1:
            reward = reward.mean(-1, keepdim=True)
            terminal = terminal.all(-1, keepdim=True).expand_as(terminal)
        return Batch(
            self._slots(rows),
            reward=self.scaling.reward(reward),
            discount=(~terminal).float() * self.windows.discount,
            rows=steps[..., None] * len(self.agents) + self.agents,
            team_reward=self.windows.team_reward,
        )

    def _take(self, name: str, rows: Tensor) -> Tensor:
        return self.tensors[name].index_select(0, rows.flatten()).unflatten(0, rows.shape)

    def _slots(self, rows: Tensor) -> Steps:
        scaling, earlier = self.scaling, (rows - 1) % self.data.rows
        present = self._take("present", rows).float()
        acted = present * self._take("is_step", rows)[..., None]
        continues = self._take("is_step", earlier)[..., None].float().expand_as(present)
        observations = scaling.observe(self._take("observations", rows))
        actions = self._take("actions", rows)
        if "state" in self.tensors:
            state = scaling.observe_state(self._take("state", rows))
        else:
            state = (observations * present[..., None]).flatten(-2)
        if "legal" in self.tensors:
            logged = (scaling.as_vector(actions) * acted[..., None]).bool()
            legal = scaling.usable(self._take("legal", rows)) | logged
        else:
            legal = scaling.slots.expand(*rows.shape, -1, -1)
        if self.windows.last_action:
            followed = continues * self._take("present", earlier)
            last = scaling.as_vector(self._take("actions", earlier)) * followed[..., None]
            observations = torch.cat([observations, last], -1)
        return Steps(observations, state, legal, scaling.encode(actions), present, acted, continues)
