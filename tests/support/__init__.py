"""Test doubles and data generators that the test packages share."""

from .fake_bench import FakeBench
from .interruption import acquire_until_interrupted, redirect_scene_check
from .planted_tree import PlantedTree, make_planted_tree

__all__ = ["FakeBench", "PlantedTree", "acquire_until_interrupted", "make_planted_tree", "redirect_scene_check"]
