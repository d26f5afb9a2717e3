"""Envs to transitions. Nothing here imports torch unless it is handed a tensor or a device."""
