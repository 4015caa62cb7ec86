"""Parse a `config.yaml` as plain data, without constructing any Python object that it names."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import yaml

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.location import File

_MAX_DEPTH = 100


class _Loader(yaml.SafeLoader):
    """Training scripts dump paths and tuples with Python tags. They read as plain data, and nothing is constructed."""

    def fetch_flow_collection_start(self, token: type[yaml.Token]) -> None:
        if self.flow_level >= _MAX_DEPTH:  # the scanner's time grows with the square of the depth
            raise RecursionError
        super().fetch_flow_collection_start(token)

    def construct_untagged(self, _: str, node: yaml.Node) -> object:
        return self.construct_sequence(node) if node.tag.endswith("python/tuple") else None  # type: ignore[arg-type]


_Loader.add_multi_constructor("", _Loader.construct_untagged)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@lru_cache(maxsize=256)  # A config takes about 3 ms to parse, and is read several times for each of its results.
def decode_yaml(data: bytes, file: File) -> dict[str, Any]:
    remedy = "Correct it, or record the frame with `pin`."
    try:
        values = yaml.load(data, _Loader)
    except RecursionError:
        raise Refusal(Cause.NESTED_TOO_DEEPLY, file, f"it has over {_MAX_DEPTH} levels", remedy) from None
    except Exception as error:  # its constructors raise whatever Python does, as for `!!float ""`
        # Not the error's own text, which quotes the file, and a config may hold tokens.
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            detail = f"line {error.problem_mark.line + 1}: {error.problem}"
        else:
            detail = f"a value is not of its tag's type ({type(error).__name__})"
        raise Refusal(Cause.MALFORMED_YAML, file, detail, remedy) from None
    if not isinstance(values, dict):
        raise Refusal(Cause.MALFORMED_YAML, file, "it is not a mapping", remedy)
    return values
