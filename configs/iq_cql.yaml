# Independent Q-learning with CQL's penalty: OG-MARL's IQL+CQL, for discrete actions.
# Each agent learns the value of its own action on its own observations, with shared weights.
algo: cql
variant: H
critic: local
