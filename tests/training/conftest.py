import pytest

from tests.training.plain import train_plainly


@pytest.fixture(scope="session")
def plain(data):
    return train_plainly(data)
