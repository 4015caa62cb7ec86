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
    """A safe loader that accepts the Python tags that training scripts write, such as those of tuples and paths."""

    def fetch_flow_collection_start(self, token: type[yaml.Token]) -> None:
        """Refuse brackets that are nested too deeply."""
        if self.flow_level >= _MAX_DEPTH:  # The scanner's time grows with the square of the depth.
            raise RecursionError
        super().fetch_flow_collection_start(token)

    def construct_untagged(self, _: str, node: yaml.Node) -> object:
        """Return a tagged tuple as a list, and any other tagged value as None."""
        return self.construct_sequence(node) if node.tag.endswith("python/tuple") else None  # type: ignore[arg-type]


_Loader.add_multi_constructor("", _Loader.construct_untagged)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@lru_cache(maxsize=256)  # A config takes about 3 ms to parse, and is read several times for each of its results.
def decode_yaml(data: bytes, file: File) -> dict[str, Any]:
    """Return the mapping in a YAML config, or raise a refusal that names `file`."""
    remedy = "Correct it, or record the frame with `pin`."
    try:
        values = yaml.load(data, _Loader)
    except RecursionError:
        raise Refusal(Cause.NESTED_TOO_DEEPLY, file, f"it is nested over {_MAX_DEPTH} levels deep", remedy) from None
    except Exception as error:  # PyYAML lets any Python error through, as for `!!float ""`.
        # The error's own text is left out, because it quotes the file, which may hold secrets.
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            detail = f"line {error.problem_mark.line + 1}: {error.problem}"
        else:
            detail = f"a value does not fit its YAML tag ({type(error).__name__})"
        raise Refusal(Cause.MALFORMED_YAML, file, detail, remedy) from None
    if not isinstance(values, dict):
        raise Refusal(Cause.MALFORMED_YAML, file, "it is not a mapping", remedy)
    return values
