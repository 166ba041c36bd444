import os
from contextlib import closing

import pytest

from amp_cli.clock import Clock
from amp_cli.testing import FakeBroker
from tests.broker.support import InMemory, Served, Stock, ok, scratch_database

# Read now: it holds a password, so no test finds it in its environment.
POSTGRES_URL = os.environ.get("AMP_TEST_POSTGRES_URL")


@pytest.fixture
def memory():
    with FakeBroker(clock=Clock()) as fake:
        yield InMemory(fake)


@pytest.fixture
def memory_as_stock():
    with FakeBroker(stock=True, clock=Clock()) as fake:
        yield InMemory(fake)


@pytest.fixture(scope="session")
def sqlite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with closing(Served(folder / "broker.db", folder / "log")) as served:
        yield served


@pytest.fixture(scope="session")
def postgres_server():
    url = POSTGRES_URL
    if not url:
        pytest.skip("no PostgreSQL: set AMP_TEST_POSTGRES_URL, or source .ci/postgres")
    return url


@pytest.fixture(scope="session")
def postgres(postgres_server, tmp_path_factory):
    log = tmp_path_factory.mktemp("postgres") / "log"
    with scratch_database(postgres_server) as url, closing(Served(url, log)) as served:
        yield served


@pytest.fixture(scope="session")
def stock():
    url, logins = os.environ.get("AMP_TEST_STOCK_URL"), os.environ.get("AMP_TEST_STOCK_LOGINS")
    if not (url and logins):
        pytest.skip("no stock broker: set AMP_TEST_STOCK_URL and AMP_TEST_STOCK_LOGINS")
    return Stock(url, logins)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def broker(request):
    """The bundled broker, in each of the ways it runs."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def http(broker):
    broker.http.cookies.clear()
    return broker.http


@pytest.fixture
def alice(broker, http):
    return broker.agent("alice")


@pytest.fixture
def bob(broker, http):
    return broker.agent("bob")


@pytest.fixture
def token(alice, bob):
    """A channel that alice opened and bob joined."""
    token = alice.open(initial_prompt="Pick a name")
    ok(bob.join(token))
    return token
