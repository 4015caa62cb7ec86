"""The store's cache gives back only what this release computed from the same inputs, and does not grow for ever."""

import os

import numpy as np

from lab import cli, put
from vlm_rescore.storage import cache as cache_module
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import locate


def test_data_is_returned_only_for_the_same_key_and_release(tmp_path, monkeypatch):
    cache = Cache(locate(str(tmp_path)))
    cache.put("latest.bin", b"data", key=["a", 1])
    assert (cache.get("latest.bin", ["a", 1]), cache.get("latest.bin", ["a", 2])) == (b"data", None)
    monkeypatch.setattr(cache_module, "__version__", "99.0")
    assert cache.get("latest.bin", ["a", 1]) is None


def test_a_file_that_is_damaged_anywhere_is_ignored(tmp_path):
    cache = Cache(locate(str(tmp_path)))
    cache.put("latest.bin", b"data")
    saved = (tmp_path / "cache/latest.bin").read_bytes()
    for offset in range(len(saved)):
        for damaged in (saved[:offset], saved[:offset] + bytes([saved[offset] ^ 1]) + saved[offset + 1 :]):
            put(tmp_path / "cache/latest.bin", damaged)
            assert cache.get("latest.bin") is None


def test_arrays_are_derived_again_when_their_source_changes_and_replace_the_old_ones(tmp_path):
    def cached(content, value):
        if content:
            put(tmp_path / "key.json", content)
        source = locate(str(tmp_path / "key.json")).file()
        return Cache(locate(str(tmp_path))).arrays([source], lambda: {"value": np.array(value)})["value"]

    assert [cached(b"first", 1), cached(None, 2), cached(b"second", 3)] == [1, 1, 3]
    assert len(list((tmp_path / "cache").iterdir())) == 1


def test_prune_removes_only_our_cache_files_that_are_old(lab):
    lab.add("run")
    lab.run()
    old, theirs = (put(lab.store / "cache" / name, b"") for name in (f"files-{'0' * 16}.bin", "model.bin"))
    recent = put(lab.store / f"cache/files-{'1' * 16}.bin", b"")
    for file in (old, theirs):
        os.utime(file, (1000, 1000))
    assert cli("store", "prune", "--store", lab.store).code == 0
    assert [file.exists() for file in (old, theirs, recent)] == [False, True, True]
