"""What a file's record takes from the listing of a storage backend."""

from datetime import UTC, datetime

import pytest

from vlm_rescore.storage.location import locate


@pytest.mark.parametrize("time", [86_400, 86_400.0, datetime(1970, 1, 2, tzinfo=UTC)])
def test_a_modification_time_is_read_in_any_type_that_backends_use(time):
    assert locate("memory://runs/a.json").file_from_info({"size": 1, "mtime": time}).modified == 86_400
