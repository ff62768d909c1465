import pytest


@pytest.fixture
def small_mixtures(monkeypatch):
    """Make `learn` fit its mixtures to few patches. At the default count, that takes most of its time."""
    monkeypatch.setattr("acquisition.learning.prior._MAX_PATCHES", 4000)
