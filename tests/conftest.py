import os

# Tests run side by side, and spinning thread pools on a busy machine are many times slower.
os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", GLOO_SOCKET_IFNAME="lo")

import pytest
from hypothesis import settings

from tests.support import Data, Ranks, ds_config_file
from tests.training.plain import train_plainly

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    if config.option.markexpr != "gpu":  # the others start more ranks than a machine has cards
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """For the stores of tasks. Downloaded weights stay where they are."""
    from huggingface_hub.constants import HF_HOME

    os.environ.update(HF_HOME=HF_HOME, XDG_CACHE_HOME=str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """60 generated scenes, prepared: 57 to train on and 3 held out."""
    return Data.make(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def plain(data):
    return train_plainly(data)


@pytest.fixture(scope="session")
def finished_run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    monitor = {"enabled": True, "output_path": str(out.parent), "job_name": "csv"}
    config = ds_config_file(out.parent, "zero1_fp32", csv_monitor=monitor)
    Ranks(data.command(out, config=config)).succeed()
    return out
