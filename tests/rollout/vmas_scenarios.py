"""A user's own VMAS scenario."""

import torch
from vmas.simulator.core import Agent, World
from vmas.simulator.scenario import BaseScenario


class Countdown(BaseScenario):
    """Each copy ends after a random number of steps. It sees those left, and some noise."""

    def make_world(self, batch_dim, device, **kwargs):
        self.offset = torch.rand(1)  # drawn before VMAS would use its seed
        world = World(batch_dim, device)
        world.add_agent(Agent("left"))
        world.add_agent(Agent("right"))
        return world

    def reset_world_at(self, env_index=None):
        self.left = torch.randint(1, 6, (self.world.batch_dim,))

    def post_step(self):
        self.left -= 1

    def observation(self, agent):
        noise = torch.rand(len(self.left), 2) + self.offset
        return {"noise": noise, "left": self.left[:, None].float()}

    def reward(self, agent):
        return torch.ones(len(self.left), 1)

    def done(self):
        return self.left == 0

    def info(self, agent):
        own = {"fuel": torch.full((len(self.left), 1), 2.0 if agent.name == "left" else 4.0)}
        return own | {"won": self.left == 0, "position": agent.state.pos}
