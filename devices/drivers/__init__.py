"""Mask and detector drivers. Each has an `Options` model, which is also its table in a rig file."""
