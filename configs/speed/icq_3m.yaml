# The work on which ICQ's speed is compared: recurrent policy and critic, QMIX, one-step targets.
algo: icq
batch_size: 32
window: 20
burn_in: 0
hidden: [64]
recurrent: true
mixer: qmix
normaliser: batch
trace: 0
learning_rate: 3.0e-4
target_rate: 1
target_every: 200
