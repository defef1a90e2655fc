import pyarrow as pa
import pytest

from streamfraud.errors import UserError
from streamfraud.storage.lists import ListFolder
from streamfraud.storage.pair import Place
from streamfraud.storage.workspace import for_daemon
from tests.harness import payments
from tests.harness.pair import RULES


@pytest.mark.parametrize("role", ["standby", "deposed"])
def test_a_change_that_the_primary_would_write_over_is_refused(tmp_path, role):
    settings = payments.Settings.parse(payments.config() | {"rules": RULES})
    with for_daemon(tmp_path, settings, "secret"):
        lists = ListFolder(tmp_path, settings, "secret")
        lists.add("blocked", pa.chunked_array([["first"]]), None)
    place = Place().stored(tmp_path, role=role)
    with pytest.raises(UserError, match="Run this command on the primary"):
        lists.add("blocked", pa.chunked_array([["second"]]), None)
    place.stored(tmp_path, role="primary")
    assert lists.add("blocked", pa.chunked_array([["third"]]), None) == 2
