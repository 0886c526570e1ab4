"""Collects medium-quality episodes of `spread`, then trains cloning and ICQ on them."""

import marl_offline as mo

data = mo.collect("spread", "medium", episodes=4000)
print(f"Mean return on spread (higher is better)\n  the data  {data.mean_return:7.2f}", flush=True)
for label, algo in (("cloning", "bc"), ("ICQ", "icq")):
    run = mo.train(algo=algo, data=data, steps=6000)
    result = mo.evaluate(run.policy, "spread", episodes=2000)
    print(f"  {label:9} {result['mean_return']:7.2f} ± {result['standard_error']:.2f}", flush=True)
