"""What papers and other libraries call our settings. These names get an answer, and no effect."""

_KNOWN_AS = {
    "activation": "activation_fn act_fn nonlinearity",
    "algo": "algorithm method alg",
    "batch_size": "bs minibatch_size mini_batch_size train_batch_size",
    "behaviour": "behavior policy",
    "checkpoint_every": "save_freq save_interval save_every checkpoint_freq checkpoint_interval",
    "critic_learning_rate": "critic_lr q_lr qf_lr lr_critic",
    "critics": "n_critics num_critics ensemble_size",
    "data": "dataset dataset_path data_path dataset_name buffer replay_buffer",
    "discount": "gamma discount_factor",
    "env": "environment env_name env_id task scenario",
    "env_args": "env_kwargs env_config",
    "env_copies": "n_envs num_envs",
    "episodes": "n_episodes num_episodes n_eval_episodes eval_episodes n_trials",
    "eval_episodes": "n_episodes num_episodes n_eval_episodes num_eval_episodes test_nepisode",
    "eval_every": "eval_freq eval_frequency eval_interval test_interval",
    "hidden": "hidden_sizes hidden_size hidden_dims hidden_dim hidden_units net_arch layers",
    "learning_rate": "lr actor_lr policy_lr lr_actor actor_learning_rate step_size",
    "log_every": "log_interval log_freq",
    "max_gradient_norm": "max_grad_norm grad_norm_clip grad_clip clip_grad_norm",
    "optimiser": "optimizer optim",
    "out": "output output_dir out_dir log_dir logdir save_dir save_path",
    "recurrent": "rnn use_rnn gru",
    "seed": "random_seed random_state",
    "seeds": "num_seeds n_seeds n_runs",
    "sharing": "share_params share_parameters parameter_sharing share_policy",
    "standardise": "normalize normalise normalize_obs standardize",
    "steps": "epochs n_epochs num_epochs n_steps num_steps max_steps total_timesteps "
    "max_timesteps timesteps iterations updates num_updates gradient_steps training_steps t_max",
    "target_every": "target_update_interval target_update_period target_network_frequency",
    "target_rate": "tau polyak soft_target_update_rate target_update_rate",
    "expectile": "tau iql_tau",
    "time_limit": "episode_limit max_episode_length horizon",
    "trace": "lambda lambda_ lam lmbda td_lambda",
    "window": "sequence_length seq_len n_step",
    "workers": "n_jobs num_workers n_workers",
}
FOREIGN_NAMES = {
    name: [ours for ours, theirs in _KNOWN_AS.items() if name in theirs.split()]
    for name in " ".join(_KNOWN_AS.values()).split()
}
