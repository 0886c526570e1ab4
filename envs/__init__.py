"""Batched tasks for marl-offline, installed as `marl_offline_envs`."""
