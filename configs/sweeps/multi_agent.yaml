# Default ICQ against cloning, on four qualities of data.
title: Teams on spread
base: {env: spread, eval_episodes: 2000}
reference: {random: -26.33, expert: -8.34}
datasets:
  random: {behaviour: random, episodes: 4000}
  medium: {behaviour: medium, episodes: 4000}
  mixed: {behaviour: {random: 0.45, medium: 0.45, expert: 0.1}, episodes: 4000}
  expert: {behaviour: expert, episodes: 4000}
grid:
  algo: [bc, icq]
seeds: 3
